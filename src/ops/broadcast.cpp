#include "ops/broadcast.h"

#include "support/ranges.h"

namespace tenon::ops {
namespace {

Expr either_size(const Expr& a, const Expr& b) { return select(equal(a, 1), b, a); }

/// Whether `size` may have to broadcast to `other`: that is, it may be 1 while `other` is not.
bool may_stretch(const Expr& size, const Expr& other) {
  if (equal(size, 1).is_false()) return false;
  if (size.is(Kind::Select) && size == either_size(size.operand(2), size.operand(1)) &&
      contains(size.operands(), other)) {
    return false;
  }
  if (size.is(Kind::Variable)) return substitute(other, {{size, 1}}) != 1;
  if (!other.is(Kind::Variable)) return true;
  const Expr several = variable("several", DType::Index, {2, kLargestSize});
  return std::ranges::any_of(Exprs{0, several}, [&](const Expr& value) {
    return !equal(substitute(size, {{other, value}}), 1).is_false();
  });
}

}  // namespace

Shape broadcast_shapes(Builder& b, const Shape& first, const Shape& second) {
  const size_t rank = std::max(first.size(), second.size());
  const Shape left = concat(Shape(rank - first.size(), 1), first);
  const Shape right = concat(Shape(rank - second.size(), 1), second);
  Shape result;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Expr x = b.resolve(left[axis]);
    const Expr y = b.resolve(right[axis]);
    if (x == y || x == 1 || y == 1) {
      result.push_back(x == 1 ? y : x);
      continue;
    }
    const bool x_stretches = may_stretch(x, y);
    const bool y_stretches = may_stretch(y, x);
    b.require(
        equal(x, y) | (boolean(x_stretches) & equal(x, 1)) | (boolean(y_stretches) & equal(y, 1)),
        Message("shapes {} and {} do not broadcast", first, second));
    if (x_stretches && y_stretches) {
      result.push_back(either_size(x, y));
    } else {
      result.push_back(x_stretches ? y : x);
    }
  }
  return b.resolve(result);
}

void require_broadcast_to(Builder& b, Value x, const Shape& shape) {
  const Shape from = b.shape(x);
  const Message misfit("shape {} does not broadcast to {}", from, shape);
  b.require(boolean(from.size() <= shape.size()), misfit);
  for (size_t back = 1; back <= from.size(); ++back) {
    const Expr& size = from[from.size() - back];
    b.require(equal(size, 1) | equal(size, shape[shape.size() - back]), misfit);
  }
}

Exprs broadcast_indices(const Shape& from, const Shape& to, const Exprs& at) {
  const size_t missing = to.size() - from.size();
  Exprs indices;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const bool is_same_size = from[axis] == to[missing + axis];
    indices.push_back(at[missing + axis] * (is_same_size ? 1 : select(equal(from[axis], 1), 0, 1)));
  }
  return indices;
}

Value map_elements(Builder& b, const Values& inputs,
                   const std::function<Expr(const Exprs&)>& function) {
  Shape shape;
  for (const Value input : inputs) shape = broadcast_shapes(b, shape, b.shape(input));
  return b.compute(shape, [&](const Exprs& at) {
    return function(map(inputs, [&](Value input) {
      return b.load(input, broadcast_indices(b.shape(input), shape, at));
    }));
  });
}

}  // namespace tenon::ops
