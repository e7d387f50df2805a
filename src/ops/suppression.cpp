#include "ops/suppression.h"

#include "ops/checks.h"
#include "ops/indices.h"
#include "ops/selection.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

/// A box's fields: its low corner, its high corner, and its area.
constexpr int64_t kLow = 0;
constexpr int64_t kHigh = 2;
constexpr int64_t kArea = 4;
constexpr int64_t kFields = 5;

// Unlike `min` and `max`, these two need not propagate NaN, so each takes one instruction.
Expr lesser(const Expr& a, const Expr& b) { return select(a < b, a, b); }
Expr greater(const Expr& a, const Expr& b) { return select(a > b, a, b); }

Expr one_of(const Exprs& options, const Expr& position) {
  Expr result = options[0];
  for (size_t i = 1; i < options.size(); ++i)
    result = select(equal(position, i), options[i], result);
  return result;
}

Value box_fields(Builder& b, Value boxes, bool is_centered) {
  return b.compute({b.shape(boxes)[0], kFields, b.shape(boxes)[1]}, [&](const Exprs& at) {
    Exprs fields(kFields);
    for (const int64_t side : {0, 1}) {
      const Expr first = b.load(boxes, {at[0], at[2], side});
      const Expr second = b.load(boxes, {at[0], at[2], side + 2});
      fields[kLow + side] = is_centered ? first - second / 2 : min(first, second);
      fields[kHigh + side] = is_centered ? first + second / 2 : max(first, second);
    }
    fields[kArea] = (fields[kHigh] - fields[kLow]) * (fields[kHigh + 1] - fields[kLow + 1]);
    return one_of(fields, at[1]);
  });
}

Primitive suppress_overlaps(const Shape& shape, const Expr& threshold) {
  const auto new_box = [&](const std::string& name) {
    return map(iota(0, kFields), [&](int64_t) { return variable(name, threshold.type()); });
  };
  const Exprs kept = new_box("kept");
  const Exprs next = new_box("next");
  const Exprs sides = map(iota(0, 2), [&](int64_t side) {
    return lesser(kept[kHigh + side], next[kHigh + side]) -
           greater(kept[kLow + side], next[kLow + side]);
  });
  const Expr shared = sides[0] * sides[1];
  const Expr overlap = shared / (kept[kArea] + next[kArea] - shared);
  return {Primitive::Algorithm::Suppress,
          {DType::Bool, shape},
          concat(kept, next),
          (sides[0] > 0) & (sides[1] > 0) & (overlap > threshold)};
}

void require_fit(Builder& b, Value boxes, Value scores) {
  const Shape of_boxes = b.shape(boxes);
  const Shape of_scores = b.shape(scores);
  const Message misfit("boxes of shape {} do not fit scores of shape {}", of_boxes, of_scores);
  b.require(boolean(of_boxes.size() == 3 && of_scores.size() == 3), misfit);
  b.require(
      equal(of_boxes[0], of_scores[0]) & equal(of_boxes[1], of_scores[2]) & equal(of_boxes[2], 4),
      misfit);
}

/// Returns how many scores of each row pass the threshold, and their positions, best first. Most
/// boxes usually fail, so only as many positions are sorted as the fullest row needs.
std::pair<Value, Value> rank_candidates(Builder& b, Value scores, Value threshold) {
  const Shape shape = b.shape(scores);
  const auto passes = [&](const Exprs& at) {
    return threshold.defined() ? b.load(scores, at) > b.load(threshold, {}) : boolean(true);
  };
  const Shape rows = take(shape, 2);
  const Value counts =
      b.reduce(Reducer::Sum, rows, {shape[2]}, [&](const Exprs& at, const Exprs& over) {
        return cast(DType::Int64, passes(concat(at, over)));
      });
  Expr longest = shape[2];
  if (threshold.defined()) {
    const Value most = b.reduce(Reducer::Max, {}, rows, [&](const Exprs&, const Exprs& over) {
      return b.load(counts, over);
    });
    longest =
        b.read_sizes(b.compute({}, [&](const Exprs&) { return max(b.load(most, {}), 0); }))[0];
  }
  const Value keys = b.compute(shape, [&](const Exprs& at) {
    const Expr key = !sort_key(b.load(scores, at));
    return select(passes(at), key, identity(Reducer::Min, key.type()));
  });
  return {counts, sorted_positions(b, keys, longest)};
}

}  // namespace

Value non_max_suppression(Builder& b, Value boxes, Value scores, const Suppression& options) {
  common_type(b, {boxes, scores}, Domain::Float);
  require_fit(b, boxes, scores);
  const auto [counts, order] = rank_candidates(b, scores, options.score_threshold);
  const Shape shape = b.shape(order);
  const Value is_kept =
      b.primitive(suppress_overlaps(shape, options.overlap_threshold),
                  {box_fields(b, boxes, options.is_centered), order, counts, options.quota});

  const Value kept = true_positions(b, to_vector(b, is_kept));
  return b.compute({b.shape(kept)[0], 3}, [&](const Exprs& at) {
    const Exprs place = unflatten(cast(DType::Index, b.load(kept, {at[0]})), shape);
    return one_of(
        {cast(DType::Int64, place[0]), cast(DType::Int64, place[1]), guarded_load(b, order, place)},
        at[1]);
  });
}

}  // namespace tenon::ops
