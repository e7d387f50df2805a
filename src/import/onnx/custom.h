#pragma once

#include "import/onnx/converters.h"

namespace tenon::onnx {

/// For a node that the user has defined. Both arguments must outlive it.
Converter custom_converter(const NodeProto& node, const Definer& define);

}  // namespace tenon::onnx
