#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters cast_converters() { return {}; }

}  // namespace tenon::onnx
