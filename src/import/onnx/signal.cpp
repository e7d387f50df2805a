#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters signal_converters() { return {}; }

}  // namespace tenon::onnx
