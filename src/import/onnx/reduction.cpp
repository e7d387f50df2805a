#include "ops/reduction.h"

#include "import/onnx/converters.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "support/error.h"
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

/// For each axis of a tensor of rank `rank`, whether `axes` names it.
Exprs named_axes(Builder& b, const Exprs& axes, int64_t rank) {
  Exprs is_named(rank, boolean(false));
  for (const Expr& axis : axes) {
    b.require(in_range(axis + rank, 2 * rank),
              Message("axis {} is out of range for rank {}", axis, rank));
    for (int64_t each = 0; each < rank; ++each) {
      const Expr is_this = equal(axis, each) | equal(axis, each - rank);
      b.require(!(is_named[each] & is_this), Message("axis {} is named twice", each));
      is_named[each] = is_named[each] | is_this;
    }
  }
  return is_named;
}

/// Reduces over axes that are known only at run time. Each axis is viewed as a kept axis and a
/// reduced axis, one of which has size 1.
Value reduce_chosen_axes(Call& call, Reduction reduction, const Exprs& axes) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const int64_t rank = b.rank(x);
  if (std::ssize(axes) > rank)
    model_error("{} axes are named, but the rank is {}", axes.size(), rank);
  const Exprs is_reduced = named_axes(b, axes, rank);
  const Shape from = b.shape(x);
  const Integers all = iota(0, rank);
  const Shape kept = map(all, [&](int64_t i) { return select(is_reduced[i], 1, from[i]); });
  const Shape extents = map(all, [&](int64_t i) { return select(is_reduced[i], from[i], 1); });
  const Value view = b.compute(concat(kept, extents), [&](const Exprs& at) {
    return b.load(x, map(all, [&](int64_t i) { return at[i] + at[rank + i]; }));
  });
  const Value reduced = b(ops::Reshape{kept}, {reduction(b, view, iota(rank, 2 * rank))});
  if (call.flag("keepdims", true)) return reduced;

  Shape shape(rank - axes.size(), 0);
  Expr place = 0;
  for (const int64_t i : all) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      shape[axis] = select(equal(place, axis) & !is_reduced[i], from[i], shape[axis]);
    }
    place = place + select(is_reduced[i], 0, 1);
  }
  return b(ops::Reshape{shape}, {reduced});
}

/// `since` is the opset from which the axes are an input.
Converter reduce_op(std::string_view op_type, Reduction reduction, int64_t since = 18) {
  return {op_type, 2, [=](Call& call) {
            const Value x = call.input(0);
            const int64_t rank = call.b.rank(x);
            const bool none_means_none = call.opset() >= since && call.flag("noop_with_empty_axes");
            if (call.opset() >= since && call.has_input(1)) {
              const Exprs given = call.indices(1);
              if (!to_integers(given)) return reduce_chosen_axes(call, reduction, given);
            }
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
