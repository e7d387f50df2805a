// Matrix products and determinants.

#include <cmath>

#include "import/onnx/converters.h"
#include "ops/broadcast.h"
#include "ops/determinant.h"
#include "ops/einsum.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// A float32 attribute represents every integer up to this limit.
constexpr double kLargestFactor = 1 << 24;

Value gemm(Call& call) {
  Builder& b = call.b;
  const auto matrix = [&](size_t position, std::string_view transposed) {
    const Value x = call.input(position);
    const int64_t rank = b.rank(x);
    if (rank != 2 && (position > 0 || call.opset() < 29)) {
      model_error("it takes matrices, not {}", b.type(x));
    }
    if (!call.flag(transposed) || rank < 2) return x;
    return b(ops::Transpose{concat(iota(0, rank - 2), {rank - 1, rank - 2})}, {x});
  };
  const auto scaled = [&](Value x, double factor) {
    if (factor == 1) return x;
    if (is_float(b.dtype(x))) return ops::mul(b, x, ops::number(b, x, factor));
    if (factor != std::floor(factor) || std::abs(factor) > kLargestFactor) {
      unsupported("integers can be scaled only by a small whole alpha or beta");
    }
    return ops::mul(b, x, b.scalar(integer(b.dtype(x), static_cast<int64_t>(factor))));
  };
  const Value lhs = matrix(0, "transA");
  const Value result = scaled(b(ops::MatMul{}, {lhs, matrix(1, "transB")}), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  if (!call.has_input(2) || beta == 0) return result;
  ops::require_broadcast_to(b, call.input(2), b.shape(result));
  return ops::add(b, result, scaled(call.input(2), beta));
}

Value einsum(Call& call) {
  return call.b(ops::Einsum{std::string(call.string("equation"))}, call.inputs());
}

}  // namespace

Converters linear_converters() {
  return {
      {"Det", 1, [](Call& call) { return ops::determinant(call.b, call.input(0)); }},
      multiplying({"Einsum", kAnyNumber, einsum}),
      multiplying({"Gemm", 3, gemm}),
      multiplying(
          {"MatMul", 2,
           [](Call& call) { return call.b(ops::MatMul{}, {call.input(0), call.input(1)}); }}),
  };
}

}  // namespace tenon::onnx
