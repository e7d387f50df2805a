#pragma once

// Operators on floats of under 32 bits compute in float32. A float16 result then stays float32
// ("unrounded") until it reaches an output of the model, and a Cast rounds only values in float16's
// range. That range ends at 65,504, which a square or a sum soon exceeds. Results of bfloat16,
// which has float32's range, and of floats of 8 bits or fewer are rounded at once.

#include "import/onnx/converters.h"

namespace tenon::onnx {

/// The type that the model gives the item's elements.
DType declared_type(const Builder& b, const Item& item);
/// Converts an unrounded item to its declared type, float16.
Item rounded(Builder& b, const Item& item);
/// Widens a float16 item to an unrounded float32, and returns any other item unchanged.
Item unrounded(Builder& b, const Item& item);

/// Runs a converter on the inputs that its `NarrowFloats` asks for.
Items convert_with_narrow_floats(const Converter& converter, Call& call);

}  // namespace tenon::onnx
