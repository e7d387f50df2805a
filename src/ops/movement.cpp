#include "ops/movement.h"

#include <array>

#include "ops/broadcast.h"
#include "ops/checks.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

void require_one_for_each_axis(const Builder& b, Value x, size_t count, std::string_view what) {
  if (std::cmp_not_equal(count, b.rank(x))) {
    model_error("{} has {} entries, but the input has {} dimensions", what, count, b.rank(x));
  }
}

/// Maps position `at` in shape `to` to its position in `from`. Groups of axes with equal element
/// counts are mapped separately, which keeps the indices simple.
Exprs reshaped_indices(const Shape& from, const Shape& to, const Exprs& at) {
  for (size_t left = 1; left < from.size(); ++left) {
    for (size_t right = 0; right <= to.size(); ++right) {
      if (product(take(from, left)) != product(take(to, right))) continue;
      return concat(unflatten(flatten(take(at, right), take(to, right)), take(from, left)),
                    reshaped_indices(drop(from, left), drop(to, right), drop(at, right)));
    }
  }
  return unflatten(flatten(at, to), from);
}

/// A slice's start or end, counted from the front and clamped to `[low, high]`.
Expr slice_bound(const Expr& given, const Expr& size, const Expr& low, const Expr& high) {
  if (given.bounds().low >= kLargestSize) return high;
  if (given.bounds().high <= -kLargestSize) return min(low, high);
  return clamp(select(given < 0, given + size, given), low, high);
}

Expr pad_index(PadMode mode, const Expr& index, const Expr& size) {
  switch (mode) {
    case PadMode::Edge: return clamp(index, 0, size - 1);
    case PadMode::Wrap: return floor_mod(index, size);
    case PadMode::Reflect: {
      const Expr period = max(2 * size - 2, 1);
      const Expr phase = floor_mod(index, period);
      return min(phase, period - phase);
    }
    default: return index;
  }
}

}  // namespace

Value Reshape::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  if (b.shape(x) == b.resolve(shape)) return x;
  b.require(equal(product(b.shape(x)), product(b.resolve(shape))),
            Message("cannot reshape {} to {}", b.shape(x), shape));
  const Shape from = b.shape(x);
  const Shape to = b.resolve(shape);
  return b.compute(to, [&](const Exprs& at) {
    return product(to) == 0 ? integer(b.dtype(x), 0) : b.load(x, reshaped_indices(from, to, at));
  });
}

Value Transpose::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  if (!std::ranges::is_permutation(order, iota(0, b.rank(x)))) {
    model_error("[{}] is not an order of {} axes", join(order, ","), b.rank(x));
  }
  if (std::ranges::is_sorted(order)) return x;
  return b.compute(permute(b.shape(x), order), [&](const Exprs& at) {
    Exprs indices(at.size());
    for (size_t axis = 0; axis < at.size(); ++axis) indices[order[axis]] = at[axis];
    return b.load(x, indices);
  });
}

Value Expand::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  const Shape result = broadcast_shapes(b, b.shape(x), shape);
  if (result == b.shape(x)) return x;
  return b.compute(result, [&](const Exprs& at) {
    return b.load(x, broadcast_indices(b.shape(x), result, at));
  });
}

Value Slice::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  if (b.resolve(shape) == b.shape(x) && steps == Exprs(steps.size(), 1)) return x;
  return b.compute(shape, [&](Exprs at) {
    for (size_t axis = 0; axis < at.size(); ++axis)
      at[axis] = starts[axis] + at[axis] * steps[axis];
    return b.load(x, at);
  });
}

Value Concat::define(Builder& b, const Values& inputs) const {
  common_type(b, inputs);
  Shape shape = b.shape(inputs[0]);
  Values parts;
  Exprs starts{0};
  for (const Value input : inputs) {
    const Shape other = b.shape(input);
    const Message misfit("shapes {} and {} do not join along axis {}", shape, other, axis);
    b.require(boolean(other.size() == shape.size()), misfit);
    for (int64_t each = 0; each < std::ssize(shape); ++each) {
      if (each != axis) b.require(equal(shape[each], other[each]), misfit);
    }
    if (other[axis] == 0) continue;
    parts.push_back(input);
    starts.push_back(starts.back() + other[axis]);
  }
  if (parts.size() <= 1) return parts.empty() ? inputs[0] : parts[0];
  shape[axis] = starts.back();
  return b.compute(shape, [&](const Exprs& at) {
    const auto choose = [&](const auto& self, size_t begin, size_t end) -> Expr {
      if (end - begin == 1) {
        Exprs indices = at;
        indices[axis] = at[axis] - starts[begin];
        return b.load(parts[begin], indices);
      }
      const size_t middle = (begin + end) / 2;
      return guarded(at[axis] < starts[middle], self(self, begin, middle), self(self, middle, end));
    };
    return choose(choose, 0, parts.size());
  });
}

Attributes Pad::attributes() const {
  constexpr auto kModes = std::to_array<std::string_view>({"constant", "edge", "reflect", "wrap"});
  return {{"before", before}, {"after", after}, {"mode", kModes[static_cast<size_t>(mode)]}};
}

Value Pad::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  common_type(b, inputs);
  require_one_for_each_axis(b, x, before.size(), "the padding");
  const Exprs none(before.size(), 0);
  if (before == none && after == none) return x;

  // Cropping comes first, so that edges and reflections are those of what is left.
  const Shape from = b.shape(x);
  Shape kept;
  Shape shape;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    kept.push_back(from[axis] + min(before[axis], 0) + min(after[axis], 0));
    shape.push_back(from[axis] + before[axis] + after[axis]);
    if (mode == PadMode::Constant) continue;
    b.require((kept[axis] > 0) | equal(shape[axis], 0),
              Message("axis {} has nothing to repeat", axis));
  }
  return b.compute(shape, [&](Exprs at) {
    Expr inside = boolean(true);
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const Expr index = at[axis] - max(before[axis], 0);
      const Expr is_kept = in_range(index, kept[axis]);
      inside = inside & is_kept;
      const Expr outside = is_kept.is_true() ? index : pad_index(mode, index, kept[axis]);
      at[axis] = select(is_kept, index, outside) - min(before[axis], 0);
    }
    return mode == PadMode::Constant ? guarded(inside, b.load(x, at), b.load(inputs[1], {}))
                                     : b.load(x, at);
  });
}

Value Tile::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  require_one_for_each_axis(b, x, repeats.size(), "repeats");
  const Shape from = b.shape(x);
  Shape shape;
  for (size_t axis = 0; axis < from.size(); ++axis) shape.push_back(from[axis] * repeats[axis]);
  return b.compute(shape, [&](Exprs at) {
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = floor_mod(at[axis], from[axis]);
    return b.load(x, at);
  });
}

Value Range::define(Builder& b, const Values& inputs) const {
  const DType type = common_type(b, inputs, Domain::Number);
  return b.compute({count}, [&](const Exprs& at) {
    return b.load(inputs[0], {}) + cast(type, at[0]) * b.load(inputs[1], {});
  });
}

void narrow_slice(Slice& slice, int64_t axis, const Expr& start, const Expr& end,
                  const Expr& step) {
  const Expr size = slice.shape[axis];
  const Expr backward = select(step < 0, 1, 0);
  const Expr first = slice_bound(start, size, 0, size - backward);
  const Expr last = slice_bound(end, size, -backward, size - backward);
  slice.starts[axis] = first;
  slice.steps[axis] = step;
  slice.shape[axis] = max(ceil_div(select(step < 0, first - last, last - first), abs(step)), 0);
}

Shape complete_shape(Builder& b, Value x, Shape shape) {
  if (std::ranges::count(shape, Expr(-1)) > 1) model_error("the new shape has more than one -1");
  if (const auto inferred = std::ranges::find(shape, Expr(-1)); inferred != shape.end()) {
    const Expr rest = -product(shape);
    b.require(rest > 0, Message("cannot reshape {} to {}", b.shape(x), shape));
    *inferred = floor_div(product(b.shape(x)), rest);
  }
  return shape;
}

Value slice_axis(Builder& b, Value x, int64_t axis, const Expr& start, const Expr& count) {
  Slice slice{Exprs(b.rank(x), 0), Exprs(b.rank(x), 1), b.shape(x)};
  slice.starts[axis] = start;
  slice.shape[axis] = count;
  return b(slice, {x});
}

Value move_axis(Builder& b, Value x, int64_t from, int64_t to) {
  Integers order = iota(0, b.rank(x));
  order.erase(order.begin() + normalize_axis(from, b.rank(x)));
  order.insert(order.begin() + normalize_axis(to, b.rank(x)), normalize_axis(from, b.rank(x)));
  return b(Transpose{order}, {x});
}

Value along_axis(Builder& b, Value vector, int64_t axis, int64_t rank) {
  Shape shape(rank - axis, 1);
  shape[0] = product(b.shape(vector));
  return b(Reshape{shape}, {vector});
}

}  // namespace tenon::ops
