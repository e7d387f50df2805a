#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters control_converters() { return {}; }

}  // namespace tenon::onnx
