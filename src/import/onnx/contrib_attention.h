#pragma once

#include "import/onnx/converters.h"

namespace tenon::onnx {

/// The attention operators of the domain `com.microsoft`.
Converters contrib_attention_converters();

}  // namespace tenon::onnx
