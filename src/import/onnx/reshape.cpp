// Operators that keep the elements and their order.

#include "import/onnx/converters.h"
#include "import/onnx/scope.h"
#include "ops/checks.h"
#include "ops/movement.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// A size of 0 in a target shape copies the input's size.
Expr copy_if_zero(Builder& b, const Expr& size, const Shape& from, size_t axis) {
  if (size.is_constant() && size != 0) return size;
  if (axis >= from.size()) {
    b.require(!equal(size, 0),
              Message("size {} is 0, but the input {} has no such axis to copy", axis, from));
    return size;
  }
  if (size == 0 || size == from[axis]) return from[axis];
  // Exporters pass sizes that they read from tensors, and never mean one as "copy". Choosing at run
  // time would hide every such size from the simplifier, so the rare case is checked instead.
  b.require(!equal(size, 0) | equal(from[axis], 0),
            Message("size {} of the new shape is 0 at run time, which is not supported without "
                    "allowzero; fix the sizes with shapes=",
                    axis));
  return size;
}

/// Resolves a target shape that comes from data, where any size may turn out to be 0 or -1.
Shape resolve_at_run_time(Builder& b, const Shape& from, Exprs sizes, bool allow_zero) {
  Expr inferred = 0;
  Expr rest = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    Expr& size = sizes[axis];
    if (!allow_zero && axis < from.size()) size = select(equal(size, 0), from[axis], size);
    inferred = inferred + select(equal(size, -1), 1, 0);
    rest = rest * select(equal(size, -1), 1, size);
  }
  b.require(equal(inferred, 0) | (equal(inferred, 1) & (rest > 0)),
            Message("cannot reshape {} to {}", from, sizes));
  for (Expr& size : sizes) {
    size = select(equal(size, -1), floor_div(product(from), max(rest, 1)), size);
    size = b.read_sizes(b.scalar(cast(DType::Int64, size)))[0];
  }
  return sizes;
}

Value reshape(Call& call) {
  Builder& b = call.b;
  const Shape from = b.shape(call.input(0));
  const bool allow_zero = call.flag("allowzero");
  Shape shape = call.indices(1);
  const auto may_be_a_code = [](const Expr& part) {
    return (part.is(Kind::Variable) || part.is(Kind::Select)) && part.bounds().low < 0;
  };
  if (std::ranges::any_of(subexpressions(shape), may_be_a_code)) {
    return b(ops::Reshape{resolve_at_run_time(b, from, shape, allow_zero)}, {call.input(0)});
  }
  for (size_t axis = 0; axis < shape.size() && !allow_zero; ++axis) {
    shape[axis] = copy_if_zero(b, shape[axis], from, axis);
  }
  return b(ops::Reshape{ops::complete_shape(b, call.input(0), shape)}, {call.input(0)});
}

Value flatten_op(Call& call) {
  const Shape from = call.b.shape(call.input(0));
  const int64_t axis =
      call.integer("axis", 1) == std::ssize(from) ? std::ssize(from) : call.axis(1);
  return call.b(ops::Reshape{{product(take(from, axis)), product(drop(from, axis))}},
                {call.input(0)});
}

Value squeeze(Call& call) {
  Builder& b = call.b;
  const Shape from = b.shape(call.input(0));
  const auto named = call.integers_or_input("axes", 13, 1);
  const Integers axes = ops::normalize_axes(named.value_or(Integers()), std::ssize(from));
  Shape shape;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    const Expr is_one = equal(from[axis], 1);
    if (contains(axes, axis) || (!named && call.scope().decide(is_one).value_or(false))) {
      b.require(is_one, Message("cannot squeeze axis {} of shape {}", axis, from));
      continue;
    }
    if (!named) {
      b.require(!is_one, Message("axis {} has size 1 at run time, which would change the rank; fix "
                                 "the sizes with shapes=",
                                 axis));
    }
    shape.push_back(from[axis]);
  }
  return b(ops::Reshape{shape}, {call.input(0)});
}

Value unsqueeze(Call& call) {
  Shape shape = call.b.shape(call.input(0));
  const auto named = call.integers_or_input("axes", 13, 1);
  if (!named) model_error("it has no axes");
  Integers axes = ops::normalize_axes(*named, std::ssize(shape) + std::ssize(*named));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return call.b(ops::Reshape{shape}, {call.input(0)});
}

}  // namespace

Converters reshape_converters() {
  const Converters converters{
      {"Flatten", 1, flatten_op},
      {"Reshape", 2, reshape},
      {"Squeeze", 2, squeeze},
      {"Unsqueeze", 2, unsqueeze},
  };
  return map(converters, moving);
}

}  // namespace tenon::onnx
