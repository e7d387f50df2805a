#include "ops/unpool.h"

#include "ops/checks.h"
#include "ops/indices.h"
#include "ops/interpolation.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "ops/scatter.h"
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
  Shape window_counts;
  // Without dilation, only every stride-th tap can reach a given pixel.
  Integers periods;
  Shape tries;
  for (size_t i = 0; i < image.size(); ++i) {
    const Expr slack =
        image[i] + window.before[i] + window.after[i] - (size[i] - 1) * window.dilations[i] - 1;
    b.require((size[i] > 0) & (slack >= 0), misfit);
    window_counts.push_back(floor_div(slack, window.strides[i]) + 1);
    periods.push_back(window.dilations[i] == 1 ? window.strides[i] : 1);
    tries.push_back(ceil_div(size[i], periods[i]));
  }
  const Expr taps = product(size);
  b.require(equal(floor_mod(input[1], taps), 0) & equal(product(window_counts), input[2]), misfit);
  const auto term = [&](const Exprs& at, const Exprs& over) {
    Expr inside = boolean(true);
    Exprs tap;
    Exprs window_at;
    for (size_t i = 0; i < image.size(); ++i) {
      const Expr place = at[i + 2] + window.before[i];
      tap.push_back(floor_mod(place, periods[i]) + over[i] * periods[i]);
      const Expr origin = place - tap[i] * window.dilations[i];
      window_at.push_back(floor_div(origin, window.strides[i]));
      inside = inside & (tap[i] < size[i]) & in_range(window_at[i], window_counts[i]) &
               equal(floor_mod(origin, window.strides[i]), 0);
    }
    return guarded(
        inside,
        b.load(x, {at[0], at[1] * taps + flatten(tap, size), flatten(window_at, window_counts)}),
        integer(type, 0));
  };
  return b.reduce(Reducer::Sum, concat({input[0], floor_div(input[1], taps)}, image), tries, term);
}

Value unpool(Builder& b, Value x, Value positions, const Shape& shape) {
  const Message misfit("the input has shape {}, but its indices have {}", b.shape(x),
                       b.shape(positions));
  require_same_shape(b, b.shape(x), b.shape(positions), misfit);
  if (b.dtype(positions) != DType::Int64) model_error("the indices are {}", b.type(positions));
  const Shape input = b.shape(x);
  const Expr count = product(shape);
  const auto wide = [](const Expr& index) { return cast(DType::Int64, index); };
  const auto is_valid = [&](const Exprs& at) {
    return (b.load(positions, at) >= 0) & (b.load(positions, at) < wide(count));
  };
  b.require_everywhere(input, is_valid, Message("an index is out of range for shape {}", shape));

  const Value zeros = zeros_of(b, b.dtype(x), {count, 1});
  const Value updates = b(Reshape{{product(input), 1}}, {x});
  return b(Reshape{shape}, {scatter_rows(b, zeros, to_vector(b, positions), updates)});
}

}  // namespace tenon::ops
