#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters contrib_converters() { return {}; }

}  // namespace tenon::onnx
