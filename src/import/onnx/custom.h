#pragma once

#include "import/onnx/converters.h"

namespace tenon::onnx {

/// A converter for a user-defined operator. Both arguments must outlive it.
Converter custom_converter(const NodeProto& node, const Definer& define);

}  // namespace tenon::onnx
