#pragma once

#include "import/onnx/converters.h"

namespace tenon::onnx {

/// Finds a converter in the private domain `tenon`, which the other front ends use for what ONNX
/// cannot express. Returns null if there is no such operator.
const Converter* find_internal_converter(std::string_view op_type);

}  // namespace tenon::onnx
