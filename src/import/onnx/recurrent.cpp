#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters recurrent_converters() { return {}; }

}  // namespace tenon::onnx
