#pragma once

// What ONNX's quantised operators share with ONNX Runtime's. A scale or zero point that is
// undefined stays so.

#include "import/onnx/call.h"

namespace tenon::onnx {

/// Undefined if it is left out.
Value optional_input(const Call& call, size_t position);

/// A scale or zero point that has one element, as a scalar.
Value per_tensor(Builder& b, Value parameter);
/// The inputs of QuantizeLinear or DequantizeLinear, made to broadcast.
Values linear_inputs(Call& call, bool allows_axis);
/// As DynamicQuantizeLinear: the codes, the scale and the zero point.
Values quantize_dynamically(Builder& b, Value x);

/// The matrix product of the bytes' differences from their zero points. Gives int32, or float32 if
/// a factor has floats.
Value centered_product(Builder& b, const Values& factors, const Values& zeros, bool allows_floats);
/// The scale of that product's result, from those of its factors.
Value product_scale(Builder& b, const Values& factors, const Values& scales);

}  // namespace tenon::onnx
