// The operators of the domain `com.microsoft` that ONNX Runtime's quantisers write.

#include <bit>

#include "import/onnx/converters.h"
#include "import/onnx/quantization.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/indices.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/operands.h"
#include "ops/quantization.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

constexpr DType kReal = DType::Float32;

/// Lists `x`, the scale at input `position`, and the optional zero point after it.
Values with_scale_and_zero(const Call& call, Value x, size_t position) {
  Values inputs{x, per_tensor(call.b, call.input(position))};
  if (call.has_input(position + 1)) inputs.push_back(per_tensor(call.b, call.input(position + 1)));
  return inputs;
}

Value dequantized(const Call& call, size_t position) {
  ops::common_type(call.b, {call.input(position)}, ops::Domain::Integer);
  return call.b(ops::Dequantize{kReal},
                with_scale_and_zero(call, call.input(position), position + 1));
}

Converter qlinear_binary(std::string_view op_type, ops::BinaryFunction function) {
  return {op_type, 8, [=](Call& call) {
            const Value lhs = dequantized(call, 0);
            const Value result = apply(call.b, function, lhs, dequantized(call, 3));
            return call.b(ops::Quantize{call.b.dtype(call.input(0))},
                          with_scale_and_zero(call, result, 6));
          }};
}

Converter qlinear_unary(std::string_view op_type,
                        const std::function<Value(Call&, Value)>& compute) {
  return {op_type, 5, [=](Call& call) {
            const ops::Quantize quantize{call.b.dtype(call.input(0))};
            return call.b(quantize,
                          with_scale_and_zero(call, compute(call, dequantized(call, 0)), 3));
          }};
}

Value as_standard(std::string_view op_type, Call& call, Value x) {
  call.replace_input(0, x);
  return convert_as(op_type, call);
}

Converter qlinear_pool(std::string_view op_type, std::string_view standard) {
  return qlinear_unary(op_type, [=](Call& call, Value x) {
    Builder& b = call.b;
    // ONNX Runtime counts the last window's overhang here, but not in its AveragePool.
    if (standard == "AveragePool" && call.flag("ceil_mode") && call.flag("count_include_pad"))
      unsupported("ceil_mode with count_include_pad has no agreed meaning");
    if (!call.flag("channels_last")) return as_standard(standard, call, x);
    ops::require_rank_at_least(b, x, 3);
    const int64_t rank = b.rank(x);
    const Value first = b(ops::Transpose{concat({0, rank - 1}, iota(1, rank - 1))}, {x});
    return b(ops::Transpose{concat(concat({0}, iota(2, rank)), {1})},
             {as_standard(standard, call, first)});
  });
}

Value softmax(Call& call, Value x) {
  const int64_t axis = call.axis(-1);
  return call.b(ops::Softmax{iota(axis, call.integer("opset") < 13 ? call.b.rank(x) : axis + 1)},
                {x});
}

Value qlinear_concat(Call& call) {
  Builder& b = call.b;
  Values parts;
  for (size_t i = 2; i < std::max<size_t>(call.input_count(), 3); i += 3)
    parts.push_back(dequantized(call, i));
  const Value joined =
      b(ops::Concat{ops::normalize_axis(call.integer("axis"), b.rank(parts[0]))}, parts);
  return b(ops::Quantize{b.dtype(call.input(2))}, with_scale_and_zero(call, joined, 0));
}

Value qlinear_where(Call& call) {
  const Values inputs{call.input(0), dequantized(call, 1), dequantized(call, 4)};
  const Value chosen = call.b(ops::Where{}, inputs);
  return call.b(ops::Quantize{call.b.dtype(call.input(1))}, with_scale_and_zero(call, chosen, 7));
}

Value with_bias(const Call& call, Value x, size_t position) {
  if (!call.has_input(position)) return x;
  ops::require_broadcast_to(call.b, call.input(position), call.b.shape(x));
  return ops::add(call.b, x, call.input(position));
}

Value qgemm(Call& call) {
  Builder& b = call.b;
  const auto matrix = [&](size_t position, std::string_view transposed) {
    ops::shape_of_rank(b, call.input(position), 2, "a factor");
    return call.flag(transposed) ? b(ops::Transpose{{1, 0}}, {call.input(position)})
                                 : call.input(position);
  };
  const Values factors{matrix(0, "transA"), matrix(3, "transB")};
  const Value sums =
      with_bias(call, centered_product(b, factors, {call.input(2), call.input(5)}, false), 6);
  const Value scale = product_scale(b, factors, {call.input(1), call.input(4)});
  const Value result = b(ops::Dequantize{kReal},
                         {sums, ops::mul(b, scale, ops::number(b, scale, call.real("alpha", 1)))});
  if (!call.has_input(7)) return result;
  return b(ops::Quantize{b.dtype(call.input(call.has_input(8) ? 8 : 0))},
           with_scale_and_zero(call, result, 7));
}

Value matmul_integer_to_float(Call& call) {
  const auto factor = [&](size_t i) {
    return Values{call.input(i), call.input(i + 2), optional_input(call, i + 4)};
  };
  return with_bias(call, product_as_floats(call.b, factor(0), factor(1)), 6);
}

Value dynamic_quantize_matmul(Call& call) {
  const Values rhs{call.input(1), call.input(2), optional_input(call, 3)};
  return with_bias(call,
                   product_as_floats(call.b, quantize_dynamically(call.b, call.input(0)), rhs), 4);
}

Value matmul_integer16(Call& call) {
  Builder& b = call.b;
  bool has_sign = false;
  const Values factors = map(Values{call.input(0), call.input(1)}, [&](Value factor) {
    const DType type = b.dtype(factor);
    if (type != DType::Int16 && type != DType::UInt16) model_error("it cannot multiply {}", type);
    has_sign |= is_signed(type);
    return b(ops::Cast{DType::Int32}, {factor});
  });
  return b(ops::Cast{has_sign ? DType::Int32 : DType::UInt32}, {b(ops::MatMul{}, factors)});
}

Value matmul_nbits(Call& call) {
  constexpr int64_t kMostOfEach = 1 << 28;
  Builder& b = call.b;
  const int64_t depth = call.integer("K");
  const int64_t columns = call.integer("N");
  const int64_t bits = call.integer("bits", 4);
  const int64_t block = call.integer("block_size");
  call.integer("accuracy_level", 0);  // It only allows less precision.
  if (call.has_input(4)) unsupported("g_idx is not supported");
  if (bits != 2 && bits != 4 && bits != 8)
    unsupported("bits is {}, but only 2, 4 and 8 are supported", bits);
  if (std::min(depth, columns) < 0 || std::max({depth, columns, block}) > kMostOfEach ||
      block < 16 || !std::has_single_bit(static_cast<uint64_t>(block))) {
    model_error("K is {}, N is {} and block_size is {}, which must be a power of two from 16",
                depth, columns, block);
  }
  const int64_t blocks = ceil_div(depth, block);
  const auto in_rows = [&](size_t position, int64_t length, std::string_view what) {
    const Shape shape = b.shape(call.input(position));
    b.require(equal(product(shape), columns * length),
              Message("{} have shape {}, but must hold {} rows of {}", std::string(what), shape,
                      Expr(columns), Expr(length)));
    return b(ops::Reshape{{columns, length}}, {call.input(position)});
  };
  // The lowest bits come first.
  const auto unpacked = [&](size_t position, int64_t count, std::string_view what) {
    if (b.dtype(call.input(position)) != DType::UInt8) model_error("{} must be uint8", what);
    const Value bytes = in_rows(position, ceil_div(count * bits, 8), what);
    return b.compute({columns, count}, [&](const Exprs& at) {
      const Expr shift = cast(DType::UInt8, floor_mod(at[1], 8 / bits) * bits);
      return binary(Kind::ShiftRight, b.load(bytes, {at[0], floor_div(at[1], 8 / bits)}), shift) &
             ((1 << bits) - 1);
    });
  };
  const DType type = ops::common_type(b, {call.input(0), call.input(2)}, ops::Domain::Float);
  const Value codes = unpacked(1, blocks * block, "the weights");
  const Value scales = in_rows(2, blocks, "the scales");
  Value zeros;
  if (call.has_input(3)) {
    zeros = is_float(b.dtype(call.input(3))) ? in_rows(3, blocks, "the zero points")
                                             : unpacked(3, blocks, "the zero points");
  }
  const Value weights = b.compute({columns, depth}, [&](const Exprs& at) {
    const Exprs own{at[0], floor_div(at[1], block)};
    const Expr zero = zeros.defined() ? b.load(zeros, own) : 1 << (bits - 1);
    return QuantizedView{b.load(codes, at), cast(type, zero), b.load(scales, own)}.decoded(type);
  });
  return with_bias(call, b(ops::MatMul{}, {call.input(0), b(ops::Transpose{{1, 0}}, {weights})}),
                   5);
}

/// Looks up rows of a table that is quantised in blocks. A table of uint8 may pack several codes in
/// each element of its last axis, with the lowest bits first, and so may its zero points.
Value gather_block_quantized(Call& call) {
  Builder& b = call.b;
  const Value data = call.input(0);
  const DType stored = b.dtype(data);
  if (stored != DType::UInt8 && stored != DType::UInt4 && stored != DType::Int4)
    model_error("the table cannot be {}", stored);
  const int64_t bits = call.integer("bits", 4);
  if (bits != 4 && (stored != DType::UInt8 || (bits != 2 && bits != 8)))
    unsupported("bits is {}, for a table of {}", bits, stored);
  const int64_t packed = stored == DType::UInt8 ? 8 / bits : 1;
  const int64_t rank = b.rank(data);
  const int64_t gathered = ops::normalize_axis(call.integer("gather_axis", 0), rank);
  const int64_t blocked = ops::normalize_axis(call.integer("quantize_axis", 1), rank);
  const int64_t block = call.integer("block_size", 128);
  if (block < 16 || block > kLargestSize || !std::has_single_bit(static_cast<uint64_t>(block)))
    model_error("block_size is {}, but must be a power of two from 16", block);
  if (packed > 1 && blocked != rank - 1)
    model_error("a packed table's blocks must run along its last axis");
  Shape shape = b.shape(data);
  shape.back() = shape.back() * packed;
  Shape blocks = shape;
  blocks[blocked] = ceil_div(shape[blocked], block);
  const DType type = ops::common_type(b, {call.input(2)}, ops::Domain::Float);
  ops::expect_shape(b, call.input(2), blocks, "the scales");
  if (call.has_input(3)) {
    ops::common_type(b, {data, call.input(3)});
    ops::expect_shape(b, call.input(3),
                      concat(take(blocks, rank - 1), {ceil_div(blocks.back(), packed)}),
                      "the zero points");
  }
  const auto code = [&](Value tensor, Exprs at) {
    const Expr shift = cast(DType::Int32, floor_mod(at.back(), packed) * bits);
    at.back() = floor_div(at.back(), packed);
    const Expr element = cast(DType::Int32, b.load(tensor, at));
    return cast(
        type, packed > 1 ? binary(Kind::ShiftRight, element, shift) & ((1 << bits) - 1) : element);
  };
  const Value indices = call.input(1);
  const Shape points = b.shape(indices);
  ops::require_index_type(b, indices);
  ops::require_in_range(
      b, points, [&](const Exprs& at) { return b.load(indices, at); }, shape[gathered]);
  return b.compute(
      concat(concat(take(shape, gathered), points), drop(shape, gathered + 1)),
      [&](const Exprs& at) {
        const Expr row = ops::wrap_index(
            b.load(indices, slice(at, gathered, gathered + points.size())), shape[gathered]);
        const Exprs element =
            concat(concat(take(at, gathered), {row}), drop(at, gathered + points.size()));
        Exprs own = element;
        own[blocked] = floor_div(own[blocked], block);
        const Expr zero = call.has_input(3)
                              ? code(call.input(3), own)
                              : real(type, stored == DType::UInt8 ? 1 << (bits - 1) : 0);
        return guarded(in_range(row, shape[gathered]),
                       (code(data, element) - zero) * b.load(call.input(2), own), real(type, 0));
      });
}

Value quantize_linear(Call& call) {
  const DType to = call.has_input(2) ? call.b.dtype(call.input(2)) : DType::UInt8;
  return call.b(ops::Quantize{to}, linear_inputs(call, true));
}

Value dequantize_linear(Call& call) {
  return call.b(ops::Dequantize{call.b.dtype(call.input(1))}, linear_inputs(call, true));
}

}  // namespace

Converters contrib_quantization_converters() {
  return {
      {"com.microsoft.DequantizeLinear", 3, dequantize_linear},
      {"com.microsoft.DynamicQuantizeMatMul", 5, dynamic_quantize_matmul},
      {"com.microsoft.GatherBlockQuantized", 4, gather_block_quantized},
      {"com.microsoft.MatMulInteger16", 2, matmul_integer16},
      {"com.microsoft.MatMulIntegerToFloat", 7, matmul_integer_to_float},
      {"com.microsoft.MatMulNBits", 6, matmul_nbits},
      {"com.microsoft.QGemm", 9, qgemm},
      qlinear_binary("com.microsoft.QLinearAdd", ops::BinaryFunction::Add),
      qlinear_pool("com.microsoft.QLinearAveragePool", "AveragePool"),
      {"com.microsoft.QLinearConcat", kAnyNumber, qlinear_concat},
      qlinear_pool("com.microsoft.QLinearGlobalAveragePool", "GlobalAveragePool"),
      qlinear_unary("com.microsoft.QLinearLeakyRelu", std::bind_front(as_standard, "LeakyRelu")),
      qlinear_binary("com.microsoft.QLinearMul", ops::BinaryFunction::Mul),
      qlinear_unary("com.microsoft.QLinearSigmoid", std::bind_front(as_standard, "Sigmoid")),
      qlinear_unary("com.microsoft.QLinearSoftmax", softmax),
      {"com.microsoft.QLinearWhere", 9, qlinear_where},
      {"com.microsoft.QuantizeLinear", 3, quantize_linear},
  };
}

}  // namespace tenon::onnx
