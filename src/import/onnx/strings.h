#pragma once

// Generated code never sees text. Each string in the model has a number, its code, and a tensor of
// strings is an int64 tensor of codes. The artefact lists the strings, so that a caller can convert
// them. For a string that is not listed, the caller picks a higher code.
//
// So strings can be moved, compared for equality and looked up, and nothing else.

#include "import/onnx/converters.h"

namespace tenon::onnx {

Item text_constant(Call& call, const std::vector<std::string_view>& strings, const Integers& shape);

/// Whether the item holds strings or maps, which cannot pass through a branch or a loop.
inline bool is_encoded(const Item& item) { return item.is_text || !item.keys.empty(); }

/// Converts a node that has such an input, if that can be done on the codes.
Items convert_encoded(const Converter& converter, Call& call);

}  // namespace tenon::onnx
