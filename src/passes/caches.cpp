// Makes the appending variant of an entry, in which a session's caches grow in place:
//
//   present = concat(past[length], tail)    becomes    store[room][length : new length] = tail
//
// Readers of `past` and of `present` then both read the store. `runtime/session/session.h` gives
// the variant's interface, which stored artefacts rely on, and the session that calls it.

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// A cache: an output that is an input with more joined to the end of one axis.
struct Cache {
  size_t input;
  size_t output;
  int64_t axis;
  /// The formula of the part that is joined.
  Formula tail;
};

std::optional<Cache> find_cache(const Graph& graph, const Uses& uses, size_t input, size_t output) {
  const Port& past = graph.inputs[input];
  const Value present = graph.outputs[output].value;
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
  if (substitute(formula->body, formula->axes, axes) != load(past.type.dtype, past.value.id, axes))
    return std::nullopt;
  axes[along] = axis("new", shape[along] - known);
  return Cache{input,
               output,
               along,
               {axes, substitute(formula->body, {{formula->axes[along], known + axes[along]}})}};
}

std::optional<size_t> find_port(const std::vector<Port>& ports, const std::string& name) {
  const auto is_named = [&](const Port& port) { return port.name == name; };
  if (std::ranges::count_if(ports, is_named) != 1) return std::nullopt;
  return std::ranges::find_if(ports, is_named) - ports.begin();
}

/// Turns the cache's input into a store of size `room` along its axis, and its output into the new
/// length. The store's readers keep their formulas, which read only the positions in use.
void append_to(Graph& graph, const Cache& cache, const Expr& room) {
  const Port past = graph.inputs[cache.input];
  const Value present = graph.outputs[cache.output].value;
  const Expr known = past.type.shape[cache.axis];
  const Expr length = graph.type(present).shape[cache.axis];
  TensorType store = graph.type(past.value);
  graph.inputs[cache.input].type.shape[cache.axis] = store.shape[cache.axis] = room;
  graph.types[past.value.id] = graph.types[present.id] = store;
  graph.requirements.push_back({length <= room, Message("the cache is full")});

  const TensorType length_type{DType::Bool, {known, 0}};
  graph.inputs.push_back({past.name, graph.add_value(length_type), length_type});
  const Formula new_length{make_axes("i", {length, 0}), integer(store.dtype, 0)};
  Port& output = graph.outputs[cache.output];
  output = {output.name, graph.add_value(new_length.type()), new_length.type()};

  const auto node = std::ranges::find(graph.nodes, Values{present}, &Node::outputs);
  const Value tail = graph.add_value(cache.tail.type());
  const Origin origin = node->origin;
  // A row is all that the tail has from the cache's axis on.
  const Exprs outer = make_axes("i", take(store.shape, cache.axis));
  const Expr start = flatten(concat(outer, {known}), take(store.shape, cache.axis + 1)) *
                     product(drop(store.shape, cache.axis + 1));
  const Formula starts{outer, cast(DType::Int64, start)};
  const Value targets = graph.add_value(starts.type());
  *node = {Primitive{.algorithm = Primitive::Algorithm::Update, .result = store},
           {past.value, targets, tail},
           {present},
           origin};
  graph.nodes.insert(node, {{cache.tail, cache.tail.sources(), {tail}, origin},
                            {starts, {}, {targets}, origin},
                            {new_length, {}, {output.value}, origin}});
}

/// Rewrites `q @ (keys * scale)` as `(q @ keys) * scale`. Exporters write the first form, which
/// would copy the whole cache for each token.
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

std::optional<Entry> append_in_place(const Entry& entry,
                                     const std::map<std::string, std::string>& state) {
  Entry result = entry;
  const Uses uses(entry.graph);
  Values stores;
  // Caches of one length have the same room, so that their layers share kernels.
  Substitution rooms;
  for (const auto& [past, present] : state) {
    const auto input = find_port(entry.graph.inputs, past);
    const auto output = find_port(entry.graph.outputs, present);
    const auto cache =
        input && output ? find_cache(entry.graph, uses, *input, *output) : std::nullopt;
    if (!cache ||
        std::ranges::count(map(state, [](const auto& pair) { return pair.second; }), present) > 1)
      continue;
    const Expr& known = entry.graph.inputs[cache->input].type.shape[cache->axis];
    append_to(result.graph, *cache, rooms.try_emplace(known, size_symbol("room")).first->second);
    result.caches[past] = cache->axis;
    stores.push_back(entry.graph.outputs[cache->output].value);
  }
  if (stores.empty()) return std::nullopt;
  ConstantCache none;
  result.graph = remove_dead_code(
      Editor::run(std::move(result.graph), none, [&](Editor& editor, const Formula& formula) {
        return move_scale_after_matmul(editor, formula, stores);
      }));
  return result;
}

}  // namespace tenon
