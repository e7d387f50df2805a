#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters spatial_converters() { return {}; }

}  // namespace tenon::onnx
