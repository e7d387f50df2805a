#include "ops/operands.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "support/error.h"

namespace tenon::ops {

Shape shape_of_rank(const Builder& b, Value x, int64_t rank, std::string_view what) {
  if (b.rank(x) != rank) model_error("{} must have rank {}, but is {}", what, rank, b.type(x));
  return b.shape(x);
}

void expect_shape(Builder& b, Value x, const Shape& shape, std::string_view what) {
  const Shape found = shape_of_rank(b, x, std::ssize(shape), what);
  require_same_shape(b, found, shape,
                     Message("{} must have shape {}, but has {}", what, shape, found));
}

void require_same_shape(Builder& b, const Shape& found, const Shape& wanted,
                        const Message& misfit) {
  b.require(boolean(found.size() == wanted.size()), misfit);
  for (size_t axis = 0; axis < found.size(); ++axis)
    b.require(equal(found[axis], wanted[axis]), misfit);
}

Value zeros_of(Builder& b, DType dtype, const Shape& shape) {
  return b.compute(shape, [&](const Exprs&) { return integer(dtype, 0); });
}

Value computable(Builder& b, Value x) {
  return info(b.dtype(x)).category == Category::NarrowFloat ? b(Cast{DType::Float32}, {x}) : x;
}

Value cast_like(Builder& b, Value x, Value like) { return b(Cast{b.dtype(like)}, {x}); }

void expect_between(Builder& b, Value x, const Expr& low, const Expr& high, std::string_view what) {
  common_type(b, {x}, Domain::Integer);
  b.require_everywhere(
      b.shape(x),
      [&](const Exprs& at) {
        const Expr element = cast(DType::Int64, b.load(x, at));
        return (cast(DType::Int64, low) <= element) & (element <= cast(DType::Int64, high));
      },
      Message("{} is out of range: it must be from {} to {}", what, low, high));
}

Expr clamped_index(const Expr& element, const Expr& low, const Expr& high) {
  const Expr bounded = clamp(cast(DType::Int64, element), -kLargestSize, kLargestSize);
  return clamp(cast(DType::Index, bounded), low, high);
}

Value look_up_rows(Builder& b, Value table, Value indices, std::string_view what) {
  expect_between(b, indices, 0, shape_of_rank(b, table, 2, "a table")[0] - 1, what);
  return b(Gather{0}, {table, indices});
}

}  // namespace tenon::ops
