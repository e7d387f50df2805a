#include "ops/scatter.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/indices.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

Attribute to_attribute(ScatterReduction reduction) {
  return {"reduction", scatter_reduction_names()[static_cast<size_t>(reduction)]};
}

Expr combine(ScatterReduction reduction, const Expr& old, const Expr& update) {
  const bool is_boolean = old.type() == DType::Bool;
  switch (reduction) {
    case ScatterReduction::Add: return is_boolean ? old | update : old + update;
    case ScatterReduction::Mul: return is_boolean ? old & update : old * update;
    case ScatterReduction::Max: return is_boolean ? old | update : max(old, update);
    case ScatterReduction::Min: return is_boolean ? old & update : min(old, update);
    default: return update;
  }
}

/// Computes each mean without overflow, even where the sum would exceed the type's range.
Value scatter_mean(Builder& b, Value base, Value targets, Value updates) {
  const DType type = common_type(b, {base}, Domain::Number);
  const DType wide_integer = is_signed(type) ? DType::Int64 : DType::UInt64;
  const DType wide = is_float(type) ? DType::Float64 : wide_integer;
  const auto ones_for = [&](Value rows) {
    return b.compute({b.shape(rows)[0], 1}, [&](const Exprs&) { return integer(wide, 1); });
  };
  const Value first_counts = ones_for(base);
  const Value counts =
      scatter_rows(b, first_counts, targets, ones_for(updates), ScatterReduction::Add);

  // Sums a function of each element and of the size of its group.
  const auto total = [&](const std::function<Expr(const Expr&, const Expr&)>& term) {
    const Value first = b.compute(b.shape(base), [&](const Exprs& at) {
      return term(cast(wide, b.load(base, at)), b.load(counts, {at[0], 0}));
    });
    const Value rest = b.compute(b.shape(updates), [&](const Exprs& at) {
      const Expr row = cast(DType::Index, b.load(targets, {at[0]}));
      return term(cast(wide, b.load(updates, at)), guarded_load(b, counts, {row, 0}));
    });
    return scatter_rows(b, first, targets, rest, ScatterReduction::Add);
  };

  if (!is_float(type)) {
    const Value quotients = total(floor_div);
    const Value remainders = total(floor_mod);
    return b.compute(b.shape(base), [&](const Exprs& at) {
      const Expr carried = floor_div(b.load(remainders, at), b.load(counts, {at[0], 0}));
      return cast(type, b.load(quotients, at) + carried);
    });
  }
  const Expr scale = real(wide, 0x1p-64);
  const Value sums = total([](const Expr& x, const Expr&) { return x; });
  const Value scaled_sums =
      type == wide ? total([&](const Expr& x, const Expr&) { return x * scale; }) : Value();
  return b.compute(b.shape(base), [&](const Exprs& at) {
    const Expr count = b.load(counts, {at[0], 0});
    const Expr mean = b.load(sums, at) / count;
    if (!scaled_sums.defined()) return cast(type, mean);
    return select(abs(mean) < real(wide, HUGE_VAL), mean, b.load(scaled_sums, at) / count / scale);
  });
}

/// Scatters to the first `depth` axes of the data. `coordinates` gives them for each of `points`.
Value scatter_to(Builder& b, const Values& inputs, ScatterReduction reduction, const Shape& points,
                 int64_t depth, const std::function<Exprs(const Exprs&)>& coordinates) {
  const Shape shape = b.shape(inputs[0]);
  const Shape indexed = take(shape, depth);
  const Expr width = product(drop(shape, depth));
  const Value targets = b.compute(points, [&](const Exprs& at) {
    // This may run before the indices are checked, so it uses int64, which wraps, and not `Index`.
    Expr target = integer(DType::Int64, 0);
    const Exprs position = coordinates(at);
    for (int64_t axis = 0; axis < depth; ++axis)
      target = target * cast(DType::Int64, indexed[axis]) + cast(DType::Int64, position[axis]);
    return target;
  });
  const Value base = b(Reshape{{product(indexed), width}}, {inputs[0]});
  const Value updates = b(Reshape{{product(points), width}}, {inputs[2]});
  return b(Reshape{shape}, {scatter_rows(b, base, to_vector(b, targets), updates, reduction)});
}

}  // namespace

const std::vector<std::string_view>& scatter_reduction_names() {
  static const std::vector<std::string_view> kNames{"none", "add", "mul", "max", "min", "mean"};
  return kNames;
}

Attributes ScatterElements::attributes() const { return {{"axis", axis}, to_attribute(reduction)}; }

Value ScatterElements::define(Builder& b, const Values& inputs) const {
  const Value indices = inputs[1];
  require_index_type(b, indices);
  const Shape shape = b.shape(inputs[0]);
  const Shape points = b.shape(indices);
  const Message misfit("indices of shape {} and updates of shape {} do not fit data of shape {}",
                       points, b.shape(inputs[2]), shape);
  b.require(boolean(points.size() == shape.size()), misfit);
  require_same_shape(b, b.shape(inputs[2]), points, misfit);
  for (int64_t each = 0; each < std::ssize(shape); ++each) {
    if (each != axis) b.require(points[each] <= shape[each], misfit);
  }
  require_in_range(b, points, [&](const Exprs& at) { return b.load(indices, at); }, shape[axis]);
  return scatter_to(b, inputs, reduction, points, std::ssize(shape), [&](Exprs at) {
    at[axis] = wrap_index(b.load(indices, at), shape[axis]);
    return at;
  });
}

Attributes ScatterNd::attributes() const { return {to_attribute(reduction)}; }

Value ScatterNd::define(Builder& b, const Values& inputs) const {
  const Value indices = inputs[1];
  require_index_type(b, indices);
  require_rank_at_least(b, indices, 1);
  const Shape shape = b.shape(inputs[0]);
  const Shape points = take(b.shape(indices), b.rank(indices) - 1);
  // The ranks give the number of coordinates, even where the indices' last size is symbolic.
  const int64_t depth = std::ssize(points) + std::ssize(shape) - b.rank(inputs[2]);
  const Message misfit("indices of shape {} and updates of shape {} do not fit data of shape {}",
                       b.shape(indices), b.shape(inputs[2]), shape);
  b.require(boolean(depth >= 0 && depth <= std::ssize(shape)), misfit);
  b.require(equal(b.shape(indices).back(), depth), misfit);
  require_same_shape(b, b.shape(inputs[2]), concat(points, drop(shape, depth)), misfit);
  const auto index_at = [&](const Exprs& at, int64_t axis) {
    return b.load(indices, concat(at, {axis}));
  };
  for (int64_t axis = 0; axis < depth; ++axis)
    require_in_range(b, points, [&](const Exprs& at) { return index_at(at, axis); }, shape[axis]);
  return scatter_to(b, inputs, reduction, points, depth, [&](const Exprs& at) {
    return map(iota(0, depth),
               [&](int64_t axis) { return wrap_index(index_at(at, axis), shape[axis]); });
  });
}

Value scatter_rows(Builder& b, Value base, Value targets, Value updates,
                   ScatterReduction reduction) {
  const DType type = common_type(b, {base, updates});
  if (reduction != ScatterReduction::None && is_narrow(type))
    unsupported("a scatter cannot reduce elements of type {}", type);
  if (reduction == ScatterReduction::Mean) return scatter_mean(b, base, targets, updates);
  const Expr old = variable("old", type);
  const Expr update = variable("update", type);
  return b.primitive(
      {Primitive::Algorithm::Scatter, b.type(base), {old, update}, combine(reduction, old, update)},
      {base, targets, updates});
}

}  // namespace tenon::ops
