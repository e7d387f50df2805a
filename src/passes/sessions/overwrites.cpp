// Makes a run write just the rows that it replaces in a session's state. There are two forms:
//
//   present = guarded(start <= position < start + count, fresh, past)     as TensorScatter gives
//   present = reshape(scatter(reshape(past), targets, rows))              as ScatterND gives
//
// Nothing else may read `past`, whose old elements are gone once the update has run.

#include "expr/arithmetic.h"
#include "passes/editor.h"
#include "passes/sessions/stores.h"
#include "support/ranges.h"

namespace tenon::sessions {
namespace {

/// An update that has yet to replace the node that makes `result`.
struct Overwrite {
  Value result;
  Formula targets;
  Expr width;
  Value rows;
};

/// What `value` is a reshaped copy of, or else `value` itself.
Value before_reshape(const Uses& uses, Value value) {
  const Node* node = uses.producer(value);
  const Formula* copy = node != nullptr ? node->as<Formula>() : nullptr;
  if (copy == nullptr || copy->is_reduction() || !copy->body.is(Kind::Load)) return value;
  const Shape& shape = uses.graph().types[copy->body.source()].shape;
  const Shape own = extents_of(copy->axes);
  const bool is_reshape =
      product(shape) == product(own) &&
      flatten(copy->body.operands(), shape) == flatten(positions_of(copy->axes), own);
  return is_reshape ? Value{copy->body.source()} : value;
}

std::optional<Overwrite> as_scatter(const Uses& uses, Value past, Value present) {
  const Value result = before_reshape(uses, present);
  const Node* node = uses.producer(result);
  const Primitive* scatter = node != nullptr ? node->as<Primitive>() : nullptr;
  if (scatter == nullptr || scatter->algorithm != Primitive::Algorithm::Scatter ||
      scatter->combine != scatter->operands[1])
    return std::nullopt;
  const Value base = node->inputs[0];
  if (before_reshape(uses, base) != past || uses.readers(base).size() != 1 ||
      uses.is_output(base) || std::ranges::count(node->inputs, base) != 1)
    return std::nullopt;
  const Shape& shape = scatter->result.shape;
  const Expr update = axis("i", uses.graph().type(node->inputs[1]).shape[0]);
  const Expr row = clamp(load(DType::Int64, node->inputs[1].id, {update}),
                         integer(DType::Int64, -1), cast(DType::Int64, shape[0]));
  return Overwrite{
      result, {{update}, row * cast(DType::Int64, shape[1])}, shape[1], node->inputs[2]};
}

/// The range of `position` in which `test` holds, if that is all that the test is.
std::optional<std::pair<Expr, Expr>> range_in(const Expr& test, const Expr& position) {
  Expr first;
  Expr end;
  for (const Expr& part : conjuncts(test)) {
    if ((!part.is(Kind::Less) && !part.is(Kind::LessEqual)) ||
        part.operand(0).type() != DType::Index)
      return std::nullopt;
    const Expr excess = part.operand(0) - part.operand(1) + (part.is(Kind::Less) ? 1 : 0);
    const auto stride = stride_along(excess, position);
    const Expr rest = substitute(excess, {{position, 0}});
    if (stride == Expr(-1) && !first.defined()) {
      first = rest;
    } else if (stride == Expr(1) && !end.defined()) {
      end = 1 - rest;
    } else {
      return std::nullopt;
    }
  }
  return first.defined() && end.defined() ? std::optional(std::pair(first, end)) : std::nullopt;
}

std::optional<Overwrite> as_slice(Graph& graph, const Formula& formula, Value past, Value present) {
  const TensorType type = graph.type(past);
  const Expr& body = formula.body;
  if (formula.is_reduction() || formula.type() != type || !body.is(Kind::Guarded) ||
      body.operand(2) != load(type.dtype, past.id, positions_of(formula.axes)))
    return std::nullopt;
  for (size_t along = 0; along < formula.axes.size(); ++along) {
    const Expr& position = formula.axes[along];
    const auto range = range_in(body.operand(0), position);
    if (!range) continue;
    const auto& [first, end] = *range;
    const Expr count = end - first;
    if (count.has_loads() || count.bounds().low < 0 || depends_on_any(count, formula.axes) ||
        depends_on_any(first, drop(formula.axes, along)))
      continue;
    const Exprs outer = take(formula.axes, along);
    const Expr is_inside = (0 <= first) & (end <= position.extent());
    insert_check(graph, present, outer, is_inside);
    Exprs axes = formula.axes;
    axes[along] = axis("new", count);
    const Expr fresh = substitute(body.operand(1), {{position, first + axes[along]}});
    // Fusion may run the loads before the check.
    const Value rows =
        insert_before(graph, present, {axes, guarded(is_inside, fresh, integer(type.dtype, 0))});
    const Expr inner = product(drop(type.shape, along + 1));
    const Expr start = flatten(concat(outer, {first}), take(type.shape, along + 1)) * inner;
    return Overwrite{present, {outer, cast(DType::Int64, start)}, count * inner, rows};
  }
  return std::nullopt;
}

/// Whether `value` follows from the inputs by formulas that sum nothing, and so is cheap to compute
/// twice.
bool is_cheap(const Uses& uses, Value value, std::vector<bool>& is_seen) {
  const Node* node = uses.producer(value);
  if (node == nullptr || is_seen[value.id] || node->as<Tensor>() != nullptr) return true;
  is_seen[value.id] = true;
  const auto* formula = node->as<Formula>();
  return formula != nullptr && !formula->contraction() &&
         std::ranges::all_of(node->inputs,
                             [&](Value input) { return is_cheap(uses, input, is_seen); });
}

}  // namespace

std::optional<Value> overwrite_in_place(Graph& graph, const State& state) {
  const Value past = graph.inputs[state.input].value;
  const Value present = graph.outputs[state.output].value;
  const Uses uses(graph);
  if (uses.readers(past).size() != 1 || uses.is_output(past) ||
      graph.type(past) != graph.type(present))
    return std::nullopt;
  Graph changed = graph;
  const Formula* formula =
      uses.producer(present) != nullptr ? uses.producer(present)->as<Formula>() : nullptr;
  auto overwrite = as_scatter(uses, past, present);
  const bool is_slice = !overwrite;
  if (is_slice && formula != nullptr) overwrite = as_slice(changed, *formula, past, present);
  if (!overwrite || uses.is_output(overwrite->result) != (overwrite->result == present))
    return std::nullopt;
  std::vector<bool> is_seen(graph.types.size());
  for (const Value source : overwrite->targets.sources()) {
    if (!is_cheap(uses, source, is_seen)) return std::nullopt;
  }
  const auto& [result, targets, width, rows] = *overwrite;
  const Expr side = axis("side", 2);
  const Value spans =
      insert_before(changed, result,
                    {concat(targets.axes, {side}),
                     select(equal(side, 0), targets.body, cast(DType::Int64, width))});
  replace_with_update(changed, result, {past, insert_before(changed, result, targets), rows},
                      changed.outputs[state.output], {0}, is_slice);
  graph = std::move(changed);
  return spans;
}

}  // namespace tenon::sessions
