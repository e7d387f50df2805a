#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters sequence_converters() { return {}; }

}  // namespace tenon::onnx
