#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters attention_converters() { return {}; }

}  // namespace tenon::onnx
