#include "import/onnx/quantization.h"

#include "expr/narrow.h"
#include "import/onnx/converters.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/gguf.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "ops/packing.h"
#include "ops/quantization.h"
#include "ops/reduction.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// Reads an attribute that names a type. If it is 0 or absent, the type is `otherwise`.
DType read_type(Call& call, std::string_view attribute, DType otherwise) {
  const int64_t code = call.integer(attribute, 0);
  return code == 0 ? otherwise : to_dtype(code);
}

/// Reshapes a per-tensor or per-axis scale or zero point to broadcast against `shape`.
Value per_axis(Builder& b, Value parameter, const Shape& shape, int64_t axis) {
  if (!parameter.defined() || b.rank(parameter) != 1) return per_tensor(b, parameter);
  const int64_t rank = std::ssize(shape);
  if (b.shape(parameter)[0] == 1 || axis < -rank || axis >= rank) return per_tensor(b, parameter);
  const Value spread = ops::along_axis(b, parameter, ops::normalize_axis(axis, rank), rank);
  ops::require_broadcast_to(b, spread, shape);
  return spread;
}

/// Expands a blockwise scale or zero point, with one element for each `block` along `axis`, to
/// `shape`.
Value per_block(Builder& b, Value parameter, const Shape& shape, int64_t axis, int64_t block) {
  Shape wanted = shape;
  wanted[axis] = ceil_div(shape[axis], block);
  const Shape given = b.shape(parameter);
  const Message misfit("a scale or zero point has shape {}, but must have {}", given, wanted);
  ops::require_same_shape(b, given, wanted, misfit);
  return b.compute(shape, [&](Exprs at) {
    at[axis] = floor_div(at[axis], block);
    return b.load(parameter, at);
  });
}

Value quantize_linear(Call& call) {
  Builder& b = call.b;
  const DType to =
      read_type(call, "output_dtype", call.has_input(2) ? b.dtype(call.input(2)) : DType::UInt8);
  DType precision = b.dtype(call.input(1));
  // Neither of these two types can hold a quotient.
  if (precision == DType::Int32) precision = DType::Float64;
  if (precision == DType::Float8E8M0) precision = DType::Float32;
  return b(ops::Quantize{to, read_type(call, "precision", precision), call.flag("saturate", true)},
           linear_inputs(call, call.opset() >= 13));
}

Value dequantize_linear(Call& call) {
  const DType to = read_type(call, "output_dtype", call.b.dtype(call.input(1)));
  if (to == DType::Float8E8M0) model_error("a scale of {} needs an output_dtype", to);
  return call.b(ops::Dequantize{to}, linear_inputs(call, call.opset() >= 13));
}

/// Requires an 8-bit type, and returns whether it is an integer rather than a float.
bool has_integer_bytes(const Builder& b, Value x, bool allows_floats) {
  const DType type = b.dtype(x);
  if (info(type).bits != 8 || !(allows_floats || is_integer(type))) {
    model_error("it cannot multiply {}", type);
  }
  return is_integer(type);
}

/// Reshapes the scale or zero point of a matmul's operand to broadcast against it. It is constant
/// along K, whose axis is -1 in the lhs and -2 in the rhs.
Value per_row_or_column(Builder& b, Value parameter, Value factor, int64_t k_axis) {
  Shape shape = b.shape(factor);
  if (!parameter.defined() || shape.size() < 2) return per_tensor(b, parameter);
  if (b.rank(parameter) < 2) return per_axis(b, parameter, shape, -3 - k_axis);
  shape[shape.size() + k_axis] = 1;
  ops::require_broadcast_to(b, parameter, shape);
  return parameter;
}

/// The int32 convolution of `factors` less their zero points. It overwrites the call's inputs 0 to
/// 2.
Value centered_convolution(Call& call, const Values& factors, const Values& zeros) {
  Builder& b = call.b;
  for (const Value factor : factors) {
    has_integer_bytes(b, factor, false);
    ops::require_rank_at_least(b, factor, 3);
  }
  const Shape weights = b.shape(factors[1]);
  const DType type = DType::Int32;
  call.replace_input(0, ops::centered(b, factors[0], per_tensor(b, zeros[0]), type));
  call.replace_input(1, ops::centered(b, factors[1], per_axis(b, zeros[1], weights, 0), type));
  if (call.has_input(2)) call.replace_input(2, {});
  return find_converter("", "Conv")->convert(call).at(0).tensor;
}

/// Requantises sums that have `scale`. Inputs 6 and 7 are the result's scale and zero point.
Value requantize(Call& call, Value sums, Value scale) {
  Builder& b = call.b;
  const Value ratio =
      ops::div(b, scale, b(ops::Cast{DType::Float32}, {per_tensor(b, call.input(6))}));
  const Value scaled = b(ops::Dequantize{DType::Float32}, {sums, ratio});
  const Value zero = per_tensor(b, call.input(7));
  return b(ops::Quantize{b.dtype(zero)}, {scaled, ops::number(b, scaled, 1), zero});
}

Value matmul_integer(Call& call) {
  return centered_product(call.b, {call.input(0), call.input(1)},
                          {optional_input(call, 2), optional_input(call, 3)}, false);
}

Value qlinear_matmul(Call& call) {
  Builder& b = call.b;
  const Value lhs = call.input(0);
  const Value rhs = call.input(3);
  const Value sums = centered_product(b, {lhs, rhs}, {call.input(2), call.input(5)}, true);
  return requantize(call, sums, product_scale(b, {lhs, rhs}, {call.input(1), call.input(4)}));
}

Value conv_integer(Call& call) {
  return centered_convolution(call, {call.input(0), call.input(1)},
                              {optional_input(call, 2), optional_input(call, 3)});
}

Value qlinear_conv(Call& call) {
  Builder& b = call.b;
  const Value input_scale = per_tensor(b, call.input(1));
  Value sums =
      centered_convolution(call, {call.input(0), call.input(3)}, {call.input(2), call.input(5)});
  const Shape shape = b.shape(sums);
  if (call.has_input(8)) sums = ops::add(b, sums, per_axis(b, call.input(8), shape, 1));
  return requantize(call, sums, ops::mul(b, input_scale, per_axis(b, call.input(4), shape, 1)));
}

ops::Packing read_packing(Call& call) {
  const int64_t axis = call.axis(-1);
  if (!call.has("bits")) return {axis, call.integer("radix"), call.integer("group_size")};
  if (call.has("radix") || call.has("group_size")) {
    model_error("it takes either bits, or radix and group_size");
  }
  const int64_t bits = call.integer("bits");
  if (bits < 1 || bits > 8) model_error("bits is {}, but must be from 1 to 8", bits);
  return {axis, int64_t{1} << bits, 1};
}

Value pack(Call& call) {
  return call.b(ops::Pack{read_packing(call), read_type(call, "output_type", DType::UInt8)},
                {call.input(0)});
}

Value unpack(Call& call) {
  if (call.b.rank(call.input(1)) != 0) model_error("the count must be a scalar");
  return call.b(ops::Unpack{read_packing(call), call.indices(1)[0]}, {call.input(0)});
}

Value dequantize_packed(Call& call) {
  const DType to = read_type(call, "output_dtype", DType::Float32);
  if (!is_float(wide_type(to))) model_error("it makes floats, not {}", to);
  const ops::DecodeBlocks decode{std::string(call.string("format")), call.integers("shape")};
  return call.b(ops::Cast{to}, {call.b(decode, {call.input(0)})});
}

}  // namespace

Value optional_input(const Call& call, size_t position) {
  return call.has_input(position) ? call.input(position) : Value{};
}

Value per_tensor(Builder& b, Value parameter) {
  if (!parameter.defined()) return parameter;
  b.require(
      equal(product(b.shape(parameter)), 1),
      Message("a scale or zero point has shape {}, but must have one element", b.shape(parameter)));
  return b(ops::Reshape{{}}, {parameter});
}

Values linear_inputs(Call& call, bool allows_axis) {
  Builder& b = call.b;
  const Shape shape = b.shape(call.input(0));
  const int64_t axis = call.integer("axis", 1);
  const int64_t block = call.integer("block_size", 0);
  if (block < 0) model_error("block_size is {}", block);
  const auto spread = [&](Value parameter) {
    if (!allows_axis || product(b.shape(parameter)) == 1) return per_tensor(b, parameter);
    if (block == 0) return per_axis(b, parameter, shape, axis);
    return per_block(b, parameter, shape, call.axis(1), std::min(block, kLargestSize));
  };
  Values inputs{call.input(0), spread(call.input(1))};
  if (call.has_input(2)) inputs.push_back(spread(call.input(2)));
  return inputs;
}

Values quantize_dynamically(Builder& b, Value x) {
  if (b.dtype(x) != DType::Float32) model_error("it takes float32, not {}", b.dtype(x));
  const auto extreme = [&](Reducer reducer) {
    // Rows are reduced first, since threads can split those, and they may still be in cache.
    const Value rows = b.rank(x) > 1 ? b(ops::Reduce{reducer, {b.rank(x) - 1}}, {x}) : x;
    return b(ops::Reshape{{}}, {b(ops::Reduce{reducer, iota(0, b.rank(x))}, {rows})});
  };
  const Value lowest = extreme(Reducer::Min);
  const Value scale = ops::map_elements(b, {lowest, extreme(Reducer::Max)}, [](const Exprs& ends) {
    const Expr span = max(ends[1], 0) - min(ends[0], 0);
    return select(equal(span, 0), 1, span / 255);
  });
  const Value zero =
      b(ops::Quantize{DType::UInt8}, {apply(b, ops::UnaryFunction::Neg, lowest), scale});
  return {b(ops::Quantize{DType::UInt8}, {x, scale, zero}), scale, zero};
}

Value centered_product(Builder& b, const Values& factors, const Values& zeros, bool allows_floats) {
  ops::require_rank_at_least(b, factors[0], 1);
  const bool lhs_is_integer = has_integer_bytes(b, factors[0], allows_floats);
  const bool are_integers = has_integer_bytes(b, factors[1], allows_floats) && lhs_is_integer;
  const DType type = are_integers ? DType::Int32 : DType::Float32;
  const Value lhs =
      ops::centered(b, factors[0], per_row_or_column(b, zeros[0], factors[0], -1), type);
  const Value rhs =
      ops::centered(b, factors[1], per_row_or_column(b, zeros[1], factors[1], -2), type);
  return b(ops::MatMul{}, {lhs, rhs});
}

Value product_scale(Builder& b, const Values& factors, const Values& scales) {
  // If the other operand is a vector, the result lacks an axis, so the scale drops its K axis.
  const auto scale = [&](size_t own, int64_t k_axis) {
    const Value spread = per_row_or_column(b, scales[own], factors[own], k_axis);
    Shape shape = b.shape(spread);
    if (b.rank(factors[1 - own]) > 1 || shape.size() < 2) return spread;
    shape.erase(shape.end() + k_axis);
    return b(ops::Reshape{shape}, {spread});
  };
  const Value lhs = b(ops::Cast{DType::Float32}, {scale(0, -1)});
  return ops::mul(b, lhs, b(ops::Cast{DType::Float32}, {scale(1, -2)}));
}

Value product_as_floats(Builder& b, const Values& lhs, const Values& rhs) {
  const Values factors{lhs[0], rhs[0]};
  const Value sums = centered_product(b, factors, {lhs[2], rhs[2]}, false);
  return b(ops::Dequantize{DType::Float32}, {sums, product_scale(b, factors, {lhs[1], rhs[1]})});
}

Converters quantization_converters() {
  return map(
      Converters{
          {"ConvInteger", 4, conv_integer},
          {"DequantizeLinear", 3, dequantize_linear},
          {"DequantizePacked", 1, dequantize_packed},
          {"DynamicQuantizeLinear", 1,
           [](Call& call) { return quantize_dynamically(call.b, call.input(0)); }},
          {"MatMulInteger", 4, matmul_integer},
          {"Pack", 1, pack},
          {"QLinearConv", 9, qlinear_conv},
          {"QLinearMatMul", 8, qlinear_matmul},
          {"QuantizeLinear", 3, quantize_linear},
          {"Unpack", 2, unpack},
      },
      taking_narrow);
}

}  // namespace tenon::onnx
