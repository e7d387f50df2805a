#pragma once

// Helpers for the quantised operators of ONNX and ONNX Runtime. An undefined scale or zero point
// passes through unchanged.

#include "import/onnx/call.h"

namespace tenon::onnx {

/// Returns an input, or an undefined value if it is omitted.
Value optional_input(const Call& call, size_t position);

/// Reshapes a scale or zero point of one element to a scalar.
Value per_tensor(Builder& b, Value parameter);
/// The inputs of QuantizeLinear or DequantizeLinear, made to broadcast.
Values linear_inputs(Call& call, bool allows_axis);
/// Computes DynamicQuantizeLinear, and returns the quantised values, the scale and the zero point.
Values quantize_dynamically(Builder& b, Value x);

/// Multiplies two 8-bit matrices, each less its zero point. The result is int32, or float32 if an
/// operand holds floats.
Value centered_product(Builder& b, const Values& factors, const Values& zeros, bool allows_floats);
/// The scale of the result of `centered_product`, from the scales of its operands.
Value product_scale(Builder& b, const Values& factors, const Values& scales);
/// A float32 product. Each operand is a list of its quantised values, its scale and its zero point.
Value product_as_floats(Builder& b, const Values& lhs, const Values& rhs);

}  // namespace tenon::onnx
