#include "ops/selection.h"

#include "expr/reducer.h"
#include "ops/checks.h"
#include "ops/control.h"
#include "ops/gather.h"
#include "ops/indices.h"
#include "ops/interpolation.h"
#include "ops/movement.h"
#include "ops/scan.h"
#include "ops/scatter.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

Expr to_int64(const Expr& x) { return cast(DType::Int64, x); }

Value counting(Builder& b, const Expr& count) {
  return b.compute({count}, [](const Exprs& at) { return to_int64(at[0]); });
}

/// Gathers `values[positions[i]]` from a vector.
Value picked(Builder& b, Value values, Value positions) {
  return b.compute(b.shape(positions),
                   [&](const Exprs& at) { return look_up(b, values, b.load(positions, at)); });
}

/// Inverts a mapping: returns a vector of `size` elements that holds `i` at `targets[i]`.
Value inverted(Builder& b, Value targets, const Expr& size) {
  const Value zeros = b.compute({size, 1}, [](const Exprs&) { return to_int64(0); });
  const Value sources =
      b.compute({b.shape(targets)[0], 1}, [](const Exprs& at) { return to_int64(at[0]); });
  return to_vector(b, scatter_rows(b, zeros, targets, sources));
}

Value true_positions(Builder& b, Value mask, Value running) {
  const Expr length = b.shape(mask)[0];
  const Value total = b.compute({}, [&](const Exprs&) {
    return guarded(length > 0, b.load(running, {length - 1}), to_int64(0));
  });
  const Expr count = b.read_sizes(total)[0];
  // A false element has the target of the next true one, which overwrites it. Skipping it would
  // take a branch that cannot be predicted.
  const Value targets = b.compute(
      {length}, [&](const Exprs& at) { return b.load(running, at) - to_int64(b.load(mask, at)); });
  return inverted(b, targets, count);
}

/// The argsort of a vector of keys, in ascending order.
Value order_of(Builder& b, Value keys) { return sorted_positions(b, keys, b.shape(keys)[0]); }

/// The argsort of a matrix's columns, by LSD radix sort: a stable sort by each row, from the last.
Value lexicographic_order(Builder& b, Value keys) {
  const Shape shape = b.shape(keys);
  if (shape[0] == 1) return to_vector(b, sorted_positions(b, keys, shape[1]));
  const auto sort_by_row = [&](Builder& body, const Expr& iteration, const Values& carried) {
    const Value order = carried[0];
    const Value all_keys = body.capture(keys);
    const Value row = body.compute(body.shape(order), [&](const Exprs& at) {
      const Expr column = cast(DType::Index, body.load(order, at));
      return guarded_load(body, all_keys, {shape[0] - 1 - iteration, column});
    });
    return LoopValues{{picked(body, order, order_of(body, row))}};
  };
  return build_loop(b, shape[0], {counting(b, shape[1])}, sort_by_row).carried[0];
}

/// Marks the columns of `keys`, taken in `order`, that differ from the column before.
Value starts_of_groups(Builder& b, Value keys, Value order) {
  const Shape shape = b.shape(keys);
  const Value sorted = b.compute(shape, [&](const Exprs& at) {
    return b.load(keys, {at[0], nearest_index(b.load(order, {at[1]}), shape[1])});
  });
  const Value differs =
      b.reduce(Reducer::Max, {shape[1]}, {shape[0]}, [&](const Exprs& at, const Exprs& over) {
        const auto key = [&](const Expr& i) { return b.load(sorted, {over[0], i}); };
        return guarded(at[0] > 0, !equal(key(at[0]), key(at[0] - 1)), boolean(false));
      });
  return b.compute({shape[1]},
                   [&](const Exprs& at) { return equal(at[0], 0) | b.load(differs, at); });
}

}  // namespace

Expr sort_key(const Expr& x) {
  if (x.type() == DType::UInt64) return binary(Kind::Xor, to_int64(x), Interval::kLowest);
  const bool is_short = byte_size(x.type()) <= 4 && x.type() != DType::UInt32;
  const DType type = is_short ? DType::Int32 : DType::Int64;
  if (!is_float(x.type())) return cast(type, x);
  const Expr highest = identity(Reducer::Min, type);
  const Expr bits = bitcast(type, x);
  return select(is_nan(x), highest, select(bits < 0, -(bits & highest), bits));
}

Value sorted_positions(Builder& b, Value x, const Expr& count, bool descends) {
  Shape shape = b.shape(x);
  shape.back() = count;
  const Expr element = variable("element", b.dtype(x));
  const Expr key = descends ? !sort_key(element) : sort_key(element);
  return b.primitive({Primitive::Algorithm::Sort, {DType::Int64, shape}, {element}, key}, {x});
}

Values TopK::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  common_type(b, inputs, Domain::Number);
  Shape shape = b.shape(x);
  b.require((0 <= count) & (count <= shape[axis]),
            Message("cannot take {} elements from an axis of size {}", count, shape[axis]));
  shape[axis] = count;
  const bool is_last = axis + 1 == b.rank(x);
  const Value order = sorted_positions(b, is_last ? x : to_rows(b, x, axis), count, largest);
  const auto position = [&](const Exprs& at) {
    return b.load(order, is_last ? at : position_in_rows(at, shape, axis));
  };
  const Value values = b.compute(shape, [&](Exprs at) {
    at[axis] = cast(DType::Index, position(at));
    return guarded_load(b, x, at);
  });
  return {values, is_last ? order : b.compute(shape, position)};
}

Value true_positions(Builder& b, Value mask) {
  const Tensor* known = b.as_constant(mask);
  if (known == nullptr) return true_positions(b, mask, running_count(b, mask));
  const Integers positions =
      filter(iota(0, known->size()), [&](int64_t i) { return known->bytes()[i] != std::byte{0}; });
  return b.elements(DType::Int64, {std::ssize(positions)}, to_exprs(positions));
}

Value nonzero(Builder& b, Value x) {
  const Value mask =
      b.compute(b.shape(x), [&](const Exprs& at) { return cast(DType::Bool, b.load(x, at)); });
  const Value positions = true_positions(b, to_vector(b, mask));
  return b.compute({b.rank(x), b.shape(positions)[0]}, [&](const Exprs& at) {
    const Exprs coordinates = unflatten(cast(DType::Index, b.load(positions, {at[1]})), b.shape(x));
    Expr coordinate = 0;
    for (size_t axis = 0; axis < coordinates.size(); ++axis)
      coordinate = select(equal(at[0], axis), coordinates[axis], coordinate);
    return to_int64(coordinate);
  });
}

Values unique(Builder& b, Value x, int64_t axis, bool sorted) {
  const Expr length = b.shape(x)[axis];
  const Value keys = to_rows(
      b, b.compute(b.shape(x), [&](const Exprs& at) { return sort_key(b.load(x, at)); }), axis);
  const Value order = lexicographic_order(b, keys);
  const Value is_start = starts_of_groups(b, keys, order);
  const Value groups_begun = running_count(b, is_start);
  const Value starts = true_positions(b, is_start, groups_begun);
  const Expr count = b.shape(starts)[0];

  // The sort is stable, so a group starts with its first occurrence.
  Value firsts = picked(b, order, starts);
  Value counts = b.compute({count}, [&](const Exprs& at) {
    const Expr next = at[0] + 1;
    return guarded(next < count, b.load(starts, {next}), to_int64(length)) - b.load(starts, at);
  });
  const Value groups =
      b.compute({length, 1}, [&](const Exprs& at) { return b.load(groups_begun, {at[0]}) - 1; });
  Value inverse = to_vector(b, scatter_rows(b, groups, order, groups));
  if (!sorted) {
    const Value by_occurrence = order_of(b, firsts);
    firsts = picked(b, firsts, by_occurrence);
    counts = picked(b, counts, by_occurrence);
    inverse = picked(b, inverted(b, by_occurrence, count), inverse);
  }
  return {b(Gather{axis}, {x, firsts}), firsts, inverse, counts};
}

}  // namespace tenon::ops
