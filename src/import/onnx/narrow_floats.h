#pragma once

// Operators on floats of under 32 bits compute in float32. A float16 result then stays float32, or
// "unrounded", until an output of the model, and a Cast rounds only what fits: float16 ends at
// 65,504, which a square or a sum soon passes. The results of bfloat16, which has float32's range,
// and of the floats of 8 bits or fewer are rounded at once.

#include "import/onnx/converters.h"

namespace tenon::onnx {

/// The type that the model gives the item's elements.
DType declared_type(const Builder& b, const Item& item);
/// The item in that type.
Item rounded(Builder& b, const Item& item);
/// A float16 item as float32, and any other as it is.
Item unrounded(Builder& b, const Item& item);

/// Runs a converter on the inputs that its `NarrowFloats` asks for.
Items convert_with_narrow_floats(const Converter& converter, Call& call);

}  // namespace tenon::onnx
