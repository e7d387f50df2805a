#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters selection_converters() { return {}; }

}  // namespace tenon::onnx
