#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters loss_converters() { return {}; }

}  // namespace tenon::onnx
