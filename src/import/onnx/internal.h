#pragma once

#include "import/onnx/converters.h"

namespace tenon::onnx {

/// For the domain `tenon`, in which the other front ends say what ONNX cannot. It is no part of the
/// manual. Null if there is no such operator.
const Converter* find_internal_converter(std::string_view op_type);

}  // namespace tenon::onnx
