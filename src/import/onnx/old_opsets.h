#pragma once

#include "import/onnx/call.h"

namespace tenon::onnx {

/// Prepares a node of opset 6 or earlier for the converter of its later versions.
void upgrade_old_node(Call& call);

}  // namespace tenon::onnx
