#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters sampling_converters() { return {}; }

}  // namespace tenon::onnx
