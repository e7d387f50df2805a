// Makes a session's caches grow in place:
//
//   present = concat(past[length], tail)    becomes    store[room][length : new length] = tail
//
// Readers of `past` and of `present` then both read the store. Where data decides what is kept, as
// in GroupQueryAttention, a run checks that it is all of the past.

#include "expr/arithmetic.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "passes/sessions/stores.h"
#include "support/ranges.h"

namespace tenon::sessions {
namespace {

/// A cache: an output that is an input with more joined to the end of one axis.
struct Cache {
  Value present;
  int64_t axis;
  /// The formula of the part that is joined.
  Formula tail;
  /// The condition, at each point of the past, under which the output has the past's element.
  Formula kept;
};

/// What a symbol stands for, if a node binds it to a size that the graph already knows.
Expr meaning_of(const Uses& uses, const Expr& symbol) {
  for (const Node& node : uses.graph().nodes) {
    if (node.as<Read>() == nullptr || !contains(node.binds, symbol)) continue;
    const Node* producer = uses.producer(node.inputs[0]);
    const Formula* sizes = producer != nullptr ? producer->as<Formula>() : nullptr;
    if (sizes == nullptr || sizes->is_reduction()) break;
    const Expr position = std::ranges::find(node.binds, symbol) - node.binds.begin();
    const Expr size =
        substitute(sizes->body, sizes->axes, unflatten(position, extents_of(sizes->axes)));
    if (size.is(Kind::Cast) && size.operand(0).type() == DType::Index) return size.operand(0);
  }
  return symbol;
}

/// An output whose size depends on data is a copy that has a plain symbol for that size. This gives
/// the original.
Value before_renaming(const Uses& uses, Value output) {
  const Node* node = uses.producer(output);
  const Formula* copy = node != nullptr ? node->as<Formula>() : nullptr;
  if (copy == nullptr || copy->is_reduction() || !copy->body.is(Kind::Load) ||
      (copy->body.operands() != positions_of(copy->axes) && copy->body.operands() != copy->axes))
    return output;
  const Value source{copy->body.source()};
  const auto is_same = [&](const Expr& own, const Expr& size) {
    return own == size || meaning_of(uses, own) == size;
  };
  const bool is_whole =
      std::ranges::equal(extents_of(copy->axes), uses.graph().type(source).shape, is_same);
  return is_whole && !uses.is_output(source) ? before_renaming(uses, source) : output;
}

std::optional<Cache> find_cache(const Graph& graph, const State& state) {
  const Uses uses(graph);
  const Port& past = graph.inputs[state.input];
  const Value present = before_renaming(uses, graph.outputs[state.output].value);
  const Node* producer = uses.producer(present);
  const Formula* formula = producer != nullptr ? producer->as<Formula>() : nullptr;
  const auto is_formula = [](const Node* node) { return node->as<Formula>() != nullptr; };
  if (formula == nullptr || formula->is_reduction() ||
      formula->axes.size() != past.type.shape.size() ||
      !std::ranges::all_of(concat(uses.readers(past.value), uses.readers(present)), is_formula)) {
    return std::nullopt;
  }
  const Shape shape = extents_of(formula->axes);
  const Integers grown = filter(iota(0, std::ssize(shape)), [&](int64_t i) {
    return shape[i] != graph.type(past.value).shape[i];
  });
  if (grown.size() != 1) return std::nullopt;
  const int64_t along = grown[0];
  const Expr& known = past.type.shape[along];
  if (known.is_constant() || !(known <= shape[along]).is_true()) return std::nullopt;

  Exprs axes = formula->axes;
  axes[along] = axis("old", known);
  const Formula kept{axes, keeps(substitute(formula->body, formula->axes, axes),
                                 load(past.type.dtype, past.value.id, positions_of(axes)))};
  // A test of each element would cost as much as the copy.
  if (!kept.body.is_true() && axes_of(kept.body, axes) == moving_axes(axes)) return std::nullopt;
  if (kept.body.is_false()) return std::nullopt;
  axes[along] = axis("new", shape[along] - known);
  return Cache{present,
               along,
               {axes, substitute(formula->body, {{formula->axes[along], known + axes[along]}})},
               kept};
}

std::optional<Formula> move_scale_after_matmul(Editor& editor, const Formula& formula,
                                               const Values& caches) {
  const auto product = split_weights(editor, formula);
  if (!product) return std::nullopt;
  for (const Expr& factor : {product->weights, product->data}) {
    const Formula* scaled = factor.is(Kind::Load) ? editor.producer(factor) : nullptr;
    if (scaled == nullptr || scaled->is_reduction() || !scaled->body.is(Kind::Mul)) continue;
    const Expr& keys = scaled->body.operand(0);
    const Expr& scale = scaled->body.operand(1);
    if (!keys.is(Kind::Load) || !contains(caches, Value{keys.source()}) ||
        depends_on_any(scale, scaled->axes))
      continue;
    const Expr term =
        substitute(formula.body, {{factor, substitute(keys, scaled->axes, factor.operands())}});
    return Formula{formula.axes, editor.add({formula.axes, term, formula.reduce_axes}) * scale};
  }
  return std::nullopt;
}

}  // namespace

/// The cache's input becomes a store, and its output the new length. The store's readers keep their
/// formulas, which read only the positions in use.
std::optional<int64_t> append_in_place(Graph& graph, const State& state, Substitution& rooms) {
  const auto cache = find_cache(graph, state);
  if (!cache) return std::nullopt;
  const int64_t along = cache->axis;
  const Port past = graph.inputs[state.input];
  const Value present = cache->present;
  const Expr known = past.type.shape[along];
  const Expr length = graph.type(present).shape[along];
  const Expr room = rooms.try_emplace(known, size_symbol("room")).first->second;
  TensorType store = graph.type(past.value);
  graph.inputs[state.input].type.shape[along] = store.shape[along] = room;
  graph.types[past.value.id] = graph.types[present.id] = store;
  graph.requirements.push_back({length <= room, Message("the cache is full")});
  const TensorType length_type{DType::Bool, {known, 0}};
  graph.inputs.push_back({past.name, graph.add_value(length_type), length_type});

  insert_check(graph, present, cache->kept.axes, cache->kept.body);
  // A row is all that the tail has from the cache's axis on.
  const Exprs outer = make_axes("i", take(store.shape, along));
  const Expr start = flatten(concat(outer, {known}), take(store.shape, along + 1)) *
                     product(drop(store.shape, along + 1));
  const Value targets = insert_before(graph, present, {outer, cast(DType::Int64, start)});
  const Value tail = insert_before(graph, present, cache->tail);
  replace_with_update(graph, present, {past.value, targets, tail}, graph.outputs[state.output],
                      {length, 0}, true);
  return along;
}

Graph move_scales_after_products(Graph graph, const Values& caches) {
  ConstantCache none;
  return remove_dead_code(
      Editor::run(std::move(graph), none, [&](Editor& editor, const Formula& formula) {
        return move_scale_after_matmul(editor, formula, caches);
      }));
}

}  // namespace tenon::sessions
