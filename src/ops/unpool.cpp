#include "ops/unpool.h"

#include "ops/checks.h"
#include "ops/interpolation.h"
#include "ops/movement.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {

Attributes FoldWindows::attributes() const {
  return concat(window.attributes(), {{"image", image}, {"size", size}});
}

Value FoldWindows::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  const DType type = common_type(b, inputs, Domain::Number);
  const Shape input = b.shape(x);
  if (input.size() != 3) model_error("the input must have 3 axes, but is {}", b.type(x));
  const Message misfit("windows of {} over an image of {} do not have shape {}", size, image,
                       input);
  Shape stops;
  // Without dilation, only every stride-th tap can reach a given pixel.
  Integers periods;
  Shape tries;
  for (size_t i = 0; i < image.size(); ++i) {
    const Expr slack =
        image[i] + window.before[i] + window.after[i] - (size[i] - 1) * window.dilations[i] - 1;
    b.require((size[i] > 0) & (slack >= 0), misfit);
    stops.push_back(floor_div(slack, window.strides[i]) + 1);
    periods.push_back(window.dilations[i] == 1 ? window.strides[i] : 1);
    tries.push_back(ceil_div(size[i], periods[i]));
  }
  const Expr taps = product(size);
  b.require(equal(floor_mod(input[1], taps), 0) & equal(product(stops), input[2]), misfit);
  const auto term = [&](const Exprs& at, const Exprs& over) {
    Expr inside = boolean(true);
    Exprs tap;
    Exprs stop;
    for (size_t i = 0; i < image.size(); ++i) {
      const Expr place = at[i + 2] + window.before[i];
      tap.push_back(floor_mod(place, periods[i]) + over[i] * periods[i]);
      const Expr origin = place - tap[i] * window.dilations[i];
      stop.push_back(floor_div(origin, window.strides[i]));
      inside = inside & (tap[i] < size[i]) & in_range(stop[i], stops[i]) &
               equal(floor_mod(origin, window.strides[i]), 0);
    }
    return guarded(inside,
                   b.load(x, {at[0], at[1] * taps + flatten(tap, size), flatten(stop, stops)}),
                   integer(type, 0));
  };
  return b.reduce(Reducer::Sum, concat({input[0], floor_div(input[1], taps)}, image), tries, term);
}

// Each element of the result searches around the window that starts last before it, as far as any
// element of the input has strayed from its own.
Value unpool(Builder& b, Value x, Value positions, const Shape& shape, const Integers& strides,
             const Exprs& before) {
  const Message misfit("the input has shape {}, but its indices have {}", b.shape(x),
                       b.shape(positions));
  b.require(boolean(b.rank(x) == b.rank(positions)), misfit);
  for (int64_t axis = 0; axis < b.rank(x); ++axis) {
    b.require(equal(b.shape(x)[axis], b.shape(positions)[axis]), misfit);
  }
  if (b.dtype(positions) != DType::Int64) model_error("the indices are {}", b.type(positions));
  const Shape input = b.shape(x);
  const Expr count = product(shape);
  const auto wide = [](const Expr& index) { return cast(DType::Int64, index); };
  const auto is_valid = [&](const Exprs& at) {
    return (b.load(positions, at) >= 0) & (b.load(positions, at) < wide(count));
  };
  b.require_everywhere(input, is_valid, Message("an index is out of range for shape {}", shape));

  const auto home = [&](const Exprs& at, size_t axis) {
    return min(floor_div(at[axis] + before[axis], strides[axis]), input[axis] - 1);
  };
  const Values strays = map(iota(0, b.rank(x)), [&](int64_t axis) {
    return b.reduce(Reducer::Max, {1}, input, [&](const Exprs&, const Exprs& at) {
      const Exprs target = unflatten(clamped_index(b.load(positions, at), count), shape);
      return abs(wide(home(target, axis) - at[axis]));
    });
  });
  const Value joined = b(Concat{0}, strays);
  const Shape reach = b.read_sizes(
      b.compute({b.rank(x)}, [&](const Exprs& at) { return max(b.load(joined, at), wide(0)); }));

  const Shape spans = map(reach, [](const Expr& one) { return 2 * one + 1; });
  const Value sources = b.reduce(Reducer::Max, shape, spans, [&](const Exprs& at, Exprs from) {
    Expr inside = boolean(true);
    for (size_t axis = 0; axis < at.size(); ++axis) {
      from[axis] = home(at, axis) + from[axis] - reach[axis];
      inside = inside & in_range(from[axis], input[axis]);
    }
    const Expr target = guarded(inside, b.load(positions, from), wide(-1));
    return select(equal(target, wide(flatten(at, shape))), wide(flatten(from, input)), wide(-1));
  });
  const Value flat = b(Reshape{{product(input)}}, {x});
  return b.compute(shape, [&](const Exprs& at) {
    const Expr source = b.load(sources, at);
    return guarded(source >= 0, b.load(flat, {cast(DType::Index, source)}), integer(b.dtype(x), 0));
  });
}

}  // namespace tenon::ops
