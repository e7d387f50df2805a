#include "import/onnx/converters.h"

namespace tenon::onnx {

Converters indexing_converters() { return {}; }

}  // namespace tenon::onnx
