#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters random_converters() { return {}; }

}  // namespace tenon::onnx
