#include "ops/reduction.h"

#include "import/onnx/converters.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

using ops::UnaryFunction;
using Reduction = Value (*)(Builder& b, Value x, const Integers& axes);

Value apply_keepdims(Call& call, Value reduced, const Integers& axes) {
  if (call.flag("keepdims", true)) return reduced;
  const Integers kept =
      filter(iota(0, call.b.rank(reduced)), [&](int64_t axis) { return !contains(axes, axis); });
  return call.b(ops::Reshape{permute(call.b.shape(reduced), kept)}, {reduced});
}

/// `since` is the opset from which the axes are an input.
Converter reduce_op(std::string_view op_type, Reduction reduction, int64_t since = 18) {
  return {op_type, 2, [=](Call& call) {
            const Value x = call.input(0);
            const int64_t rank = call.b.rank(x);
            const bool none_means_none = call.opset() >= since && call.flag("noop_with_empty_axes");
            Integers axes = call.integers_or_input("axes", since, 1).value_or(Integers());
            axes =
                axes.empty() && !none_means_none ? iota(0, rank) : ops::normalize_axes(axes, rank);
            std::ranges::sort(axes);
            return apply_keepdims(call, reduction(call.b, x, axes), axes);
          }};
}

Converter arg_op(std::string_view op_type, Reducer reducer) {
  return {op_type, 1, [=](Call& call) {
            const ops::ArgReduce op{reducer, call.axis(0), call.flag("select_last_index")};
            return apply_keepdims(call, call.b(op, {call.input(0)}), {op.axis});
          }};
}

template <Reducer reducer>
Value plain(Builder& b, Value x, const Integers& axes) {
  return b(ops::Reduce{reducer, axes}, {x});
}

constexpr Reduction sum = plain<Reducer::Sum>;

Value mean(Builder& b, Value x, const Integers& axes) { return b(ops::Mean{axes}, {x}); }

Value sum_of_squares(Builder& b, Value x, const Integers& axes) {
  return sum(b, ops::mul(b, x, x), axes);
}

Value l1_norm(Builder& b, Value x, const Integers& axes) {
  return sum(b, apply(b, UnaryFunction::Abs, x), axes);
}

/// Does a reduction of integers in doubles.
template <Reduction reduction>
Value in_floats(Builder& b, Value x, const Integers& axes) {
  const DType type = b.dtype(x);
  if (!is_integer(type)) return reduction(b, x, axes);
  return b(ops::Cast{type}, {reduction(b, b(ops::Cast{DType::Float64}, {x}), axes)});
}

Value l2_norm(Builder& b, Value x, const Integers& axes) {
  return apply(b, UnaryFunction::Sqrt, sum_of_squares(b, x, axes));
}

Value log_sum(Builder& b, Value x, const Integers& axes) {
  return apply(b, UnaryFunction::Log, sum(b, x, axes));
}

Value log_sum_exp(Builder& b, Value x, const Integers& axes) {
  // An infinite maximum must not be subtracted from itself.
  const Value largest = plain<Reducer::Max>(b, x, axes);
  const Value is_infinite = apply(b, UnaryFunction::IsNan, ops::sub(b, largest, largest));
  const Value shift = b(ops::Where{}, {is_infinite, ops::number(b, x, 0), largest});
  return ops::add(b, log_sum(b, apply(b, UnaryFunction::Exp, ops::sub(b, x, shift)), axes), shift);
}

Converter global_pool(std::string_view op_type, Reduction reduction) {
  return {op_type, 1, [=](Call& call) {
            ops::require_rank_at_least(call.b, call.input(0), 2);
            return reduction(call.b, call.input(0), iota(2, call.b.rank(call.input(0))));
          }};
}

}  // namespace

Converters reduction_converters() {
  return {
      arg_op("ArgMax", Reducer::Max),
      arg_op("ArgMin", Reducer::Min),
      global_pool("GlobalAveragePool", mean),
      global_pool("GlobalMaxPool", plain<Reducer::Max>),
      reduce_op("ReduceL1", l1_norm),
      reduce_op("ReduceL2", in_floats<l2_norm>),
      reduce_op("ReduceLogSum", in_floats<log_sum>),
      reduce_op("ReduceLogSumExp", in_floats<log_sum_exp>),
      reduce_op("ReduceMax", plain<Reducer::Max>),
      reduce_op("ReduceMean", mean),
      reduce_op("ReduceMin", plain<Reducer::Min>),
      reduce_op("ReduceProd", plain<Reducer::Product>),
      reduce_op("ReduceSum", sum, 13),
      reduce_op("ReduceSumSquare", sum_of_squares),
  };
}

}  // namespace tenon::onnx
