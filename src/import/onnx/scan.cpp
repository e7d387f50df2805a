#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters scan_converters() { return {}; }

}  // namespace tenon::onnx
