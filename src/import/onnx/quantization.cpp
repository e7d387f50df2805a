#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters quantization_converters() { return {}; }

}  // namespace tenon::onnx
