#include "import/onnx/sequences.h"

#include "import/onnx/narrow_floats.h"
#include "ops/checks.h"
#include "ops/indices.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// The width of a list's table, which is undefined if the list is known to be empty.
Expr table_width(const Builder& b, const Sequence& list) {
  if (!list.known) return b.shape(list.table)[1];
  return list.known->empty() ? Expr() : b.rank(list.known->front()) + 1;
}

void require_width(Builder& b, const Expr& found, const Expr& wanted) {
  if (equal(found, wanted).is_false()) unsupported("a sequence holds tensors of different ranks");
  b.require(equal(found, wanted), Message("a sequence holds tensors of different ranks"));
}

/// The common shape of a list's tensors, if it is known to have one and is not known to be empty.
std::optional<Shape> uniform_shape(const Builder& b, const Sequence& list) {
  if (!list.known) return list.uniform ? std::optional(b.resolve(*list.uniform)) : std::nullopt;
  const auto shapes = map(*list.known, [&](Value tensor) { return b.shape(tensor); });
  if (shapes.empty() || std::ranges::count(shapes, shapes[0]) < std::ssize(shapes)) return {};
  return shapes[0];
}

/// Converts a list that is known at compile time to a heap and a table.
Sequence stored(Builder& b, const Sequence& list, const Expr& width) {
  if (!list.known) return list;
  if (list.known->empty()) return {list.heap, ops::zeros_of(b, DType::Int64, {0, width})};
  Exprs rows;
  Expr start = 0;
  for (const Value tensor : *list.known) {
    require_width(b, b.rank(tensor) + 1, width);
    rows = concat(concat(std::move(rows), {start}), b.shape(tensor));
    start = start + product(b.shape(tensor));
  }
  const int64_t count = std::ssize(*list.known);
  return {
      b(ops::Concat{0}, map(*list.known, [&](Value tensor) { return ops::to_vector(b, tensor); })),
      b.elements(DType::Int64, {count, std::ssize(rows) / count}, rows)};
}

/// Checks a position and counts it from the front. A `slack` of 1 also allows the end.
Expr checked_position(Builder& b, const Sequence& list, const Expr& position, int slack) {
  const Expr length = length_of(b, list);
  b.require((-length <= position) & (position < length + slack),
            Message("position {} is out of range for a sequence of {}", position, length));
  return select(position < 0, position + length, position);
}

/// The table with `count` rows from `position` replaced by `rows`.
Value splice(Builder& b, Value table, const Expr& position, int count, const Values& rows) {
  const Expr rest = b.shape(table)[0] - position - count;
  Values pieces = concat({ops::slice_axis(b, table, 0, 0, position)}, rows);
  if (rest != 0) pieces.push_back(ops::slice_axis(b, table, 0, position + count, rest));
  return b(ops::Concat{0}, pieces);
}

}  // namespace

Sequence known_sequence(Builder& b, DType dtype, Values tensors) {
  const Value heap = b.elements(dtype, {0}, {});
  ops::common_type(b, concat({heap}, tensors));
  return {heap, {}, std::move(tensors)};
}

Expr length_of(const Builder& b, const Sequence& list) {
  return list.known ? list.known->size() : b.shape(list.table)[0];
}

Value element_at(Builder& b, const Sequence& list, const Expr& position) {
  const Expr place = checked_position(b, list, position, 0);
  if (list.known && place.is_constant()) return list.known->at(place.bounds().low);
  if (length_of(b, list) == 0) model_error("the sequence is empty");
  const Expr width = table_width(b, list);
  if (!width.is_constant()) unsupported("the rank of the sequence's tensors is not declared");
  const Sequence held = stored(b, list, width);
  if (const auto shape = uniform_shape(b, list)) {
    const Expr count = product(*shape);
    return b(ops::Reshape{*shape}, {ops::slice_axis(b, held.heap, 0, place * count, count)});
  }
  const Shape row = b.read_sizes(ops::slice_axis(b, held.table, 0, place, 1));

  const Shape shape = drop(row, 1);
  b.require(row[0] + product(shape) <= b.shape(held.heap)[0],
            Message("a sequence's table does not fit its heap"));
  return b(ops::Reshape{shape}, {ops::slice_axis(b, held.heap, 0, row[0], product(shape))});
}

Sequence with_inserted(Builder& b, const Sequence& list, const Expr& position, Value tensor) {
  ops::common_type(b, {list.heap, tensor});
  const Expr place = checked_position(b, list, position, 1);
  if (list.known && place.is_constant()) {
    Sequence longer = list;
    longer.known->insert(longer.known->begin() + place.bounds().low, tensor);
    return longer;
  }
  const int64_t width = b.rank(tensor) + 1;
  const Sequence held = stored(b, list, width);
  require_width(b, b.shape(held.table)[1], width);
  const Value row =
      b.elements(DType::Int64, {1, width}, concat(b.shape(held.heap), b.shape(tensor)));
  const bool is_uniform =
      place == length_of(b, list) &&
      ((list.known && list.known->empty()) || uniform_shape(b, list) == b.shape(tensor));
  return {b(ops::Concat{0}, {held.heap, ops::to_vector(b, tensor)}),
          splice(b, held.table, place, 0, {row}), std::nullopt,
          is_uniform ? std::optional(b.shape(tensor)) : std::nullopt};
}

Value stacked(Builder& b, const Sequence& list) {
  const Shape shape = concat({length_of(b, list)}, list.uniform.value());
  return b(ops::Reshape{shape}, {ops::slice_axis(b, list.heap, 0, 0, product(shape))});
}

Sequence without(Builder& b, const Sequence& list, const Expr& position) {
  const Expr place = checked_position(b, list, position, 0);
  if (list.known && place.is_constant()) {
    Sequence shorter = list;
    shorter.known->erase(shorter.known->begin() + place.bounds().low);
    return shorter;
  }
  if (length_of(b, list) == 0) model_error("the sequence is empty");
  const Sequence held = stored(b, list, table_width(b, list));
  return {held.heap, splice(b, held.table, place, 1, {})};
}

Item unwrapped(Builder& b, Item item) {
  if (const Value presence = std::exchange(item.presence, {}); presence.defined()) {
    b.require_everywhere(
        {}, [&](const Exprs&) { return b.load(presence, {}); }, Message("the optional is empty"));
  }
  return item;
}

Item map_values(Item item, const std::function<Value(Value)>& change) {
  const auto apply = [&](Value& value) {
    if (value.defined()) value = change(value);
  };
  apply(item.tensor);
  apply(item.presence);
  if (item.sequence) {
    apply(item.sequence->heap);
    apply(item.sequence->table);
    if (item.sequence->known) std::ranges::for_each(*item.sequence->known, apply);
  }
  return item;
}

bool ItemLayout::admit(const Builder& b, const Item& item, bool leaves_body) {
  if (is_used_ && is_sequence_ != item.sequence.has_value())
    model_error("a value is a sequence in one case and a tensor in another");
  is_sequence_ = item.sequence.has_value();
  bool has_changed = item.presence.defined() && !std::exchange(is_optional_, true);
  has_changed |= item.is_unrounded && !std::exchange(is_unrounded_, true);
  if (item.sequence && table_width(b, *item.sequence).defined()) {
    auto shape = uniform_shape(b, *item.sequence);
    const auto is_outer = [&](const Expr& size) { return b.is_known_outside(size); };
    if (shape && leaves_body && !std::ranges::all_of(*shape, is_outer)) shape.reset();
    if (!width_.defined()) {
      width_ = table_width(b, *item.sequence);
      uniform_ = shape;
      has_changed = true;
    } else if (uniform_ && shape != b.resolve(*uniform_)) {
      uniform_.reset();
      has_changed = true;
    }
  }
  return std::exchange(is_used_, true) && has_changed;
}

std::vector<Part> ItemLayout::parts() const {
  return concat(std::vector(is_optional_ ? 1 : 0, Part::Presence),
                is_sequence_ ? std::vector{Part::Heap, Part::Table} : std::vector{Part::Tensor});
}

Values ItemLayout::to_values(Builder& b, Item item) const {
  if (is_unrounded_) item = unrounded(b, item);
  Values values;
  if (is_optional_)
    values.push_back(item.presence.defined() ? item.presence : b.scalar(boolean(true)));
  if (!item.sequence) return concat(values, {item.tensor});
  const Sequence held = stored(b, *item.sequence, width_.defined() ? width_ : 1);
  return concat(values, {held.heap, held.table});
}

Item ItemLayout::take_item(std::span<const Value>& values) const {
  const auto next = [&] { return std::exchange(values, values.subspan(1)).front(); };
  const Value presence = is_optional_ ? next() : Value();
  Item item = next();
  // If no rank has been seen, the list is still known to be empty.
  if (is_sequence_)
    item = Sequence{item.tensor, next(), width_.defined() ? std::nullopt : std::optional(Values()),
                    uniform_};
  item.presence = presence;
  item.is_unrounded = is_unrounded_;
  return item;
}

}  // namespace tenon::onnx
