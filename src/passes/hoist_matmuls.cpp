#include <unordered_map>

#include "expr/estimate.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// A product is hoisted if it has at least this many weights for each element of its result.
constexpr int64_t kLeastWeightsPerResult = 16;

/// What a value of a loop's body depends on.
enum class Variation : uint8_t { None, Iteration, EarlierIterations };

/// The variation of each value of the body, by its id.
std::vector<Variation> variations_of(const Node& node, const Graph& body) {
  const Loop& loop = *node.as<Loop>();
  std::vector<Variation> variations(body.types.size(), Variation::EarlierIterations);
  for (const Port& port : drop(body.inputs, loop.appends.size()))
    variations[port.value.id] = Variation::None;
  Exprs inner = node.binds;
  for (const Node& step : body.nodes) {
    inner = concat(std::move(inner), step.binds);
    Exprs parts;
    if (const auto* formula = step.as<Formula>()) {
      parts = formula->symbols();
    } else if (const auto* op = step.as<Op>()) {
      parts = op->expressions();
    } else if (step.as<Tensor>() == nullptr) {
      continue;
    }
    const auto uses = [](const Exprs& exprs, const Exprs& symbols) {
      return std::ranges::any_of(exprs, [&](const Expr& x) { return depends_on_any(x, symbols); });
    };
    Exprs sizes =
        step.as<Formula>() != nullptr ? extents_of(step.as<Formula>()->reduce_axes) : Exprs();
    for (const Value output : step.outputs) sizes = concat(sizes, body.type(output).shape);
    // A size must make sense before the body's requirements are checked.
    const bool is_sound =
        std::ranges::all_of(sizes, [](const Expr& size) { return size.bounds().low >= 0; });
    if (!is_sound || uses(concat(parts, sizes), inner) || uses(sizes, {loop.counter})) continue;
    Variation variation = uses(parts, {loop.counter}) ? Variation::Iteration : Variation::None;
    for (const Value input : step.inputs) variation = std::max(variation, variations[input.id]);
    for (const Value output : step.outputs) variations[output.id] = variation;
  }
  return variations;
}

/// A recurrent cell often multiplies its input and its state, concatenated, by one matrix. This
/// splits such a product, so that the input's part can be hoisted.
Graph split_joined_products(const Node& loop, const Graph& body) {
  const auto variations = variations_of(loop, body);
  const auto varies = [&](Value value, Variation how) { return variations[value.id] == how; };
  return Rewriter::run(body, [&](Rewriter& rewriter, const Node& node) -> std::optional<Values> {
    if (node.as<ops::MatMul>() == nullptr || !varies(node.inputs[1], Variation::None)) return {};
    const Node* join = rewriter.old_uses().producer(node.inputs[0]);
    Builder& b = rewriter.builder();
    const Value weights = rewriter[node.inputs[1]];
    const auto last = [&](Value value) { return b.shape(rewriter[value]).back(); };
    if (join == nullptr || join->as<ops::Concat>() == nullptr || b.rank(weights) != 2 ||
        b.dtype(weights) != DType::Float32 ||
        !varies(node.inputs[0], Variation::EarlierIterations) ||
        join->as<ops::Concat>()->axis != b.rank(rewriter[node.inputs[0]]) - 1 ||
        !to_integers(map(join->inputs, last)) || std::ranges::none_of(join->inputs, [&](Value x) {
          return varies(x, Variation::Iteration);
        }))
      return {};
    Value sum;
    Expr start = 0;
    for (const Value part : join->inputs) {
      const Value rows = ops::slice_axis(b, weights, 0, start, last(part));
      const Value term = b(ops::MatMul{}, {rewriter[part], rows});
      sum = sum.defined() ? ops::add(b, sum, term) : term;
      start = start + last(part);
    }
    return Values{sum};
  });
}

/// Computes values of a loop's body before the loop. A value that depends on the iteration gains a
/// first axis.
class Hoister {
 public:
  Hoister(Builder& b, const Node& node, const Graph& body)
      : b_(b), loop_(*node.as<Loop>()), body_(body), variations_(variations_of(node, body)) {
    for (size_t i = loop_.appends.size(); i < body.inputs.size(); ++i)
      outer_.emplace(body.inputs[i].value.id, node.inputs[i]);
  }

  /// Whether `node` is a product whose weights each iteration would fetch for only a few rows.
  bool is_worthwhile(const Node& node) const {
    const auto* formula = node.as<Formula>();
    if (formula == nullptr || !formula->is_reduction() || !varies(node.outputs[0])) return false;
    const auto count = [&](Value value) { return estimate_size(product(body_.type(value).shape)); };
    return std::ranges::any_of(node.inputs, [&](Value input) {
      return !varies(input) && count(input) / kLeastWeightsPerResult >= count(node.outputs[0]);
    });
  }

  /// Adds a node for all iterations, if it can be. Unused ones are left for `remove_dead_code`.
  void add(const Node& node) {
    if (node.outputs.size() != 1 || variations_[node.outputs[0].id] > Variation::Iteration) return;
    b_.set_origin(node.origin);
    const auto* tensor = node.as<Tensor>();
    outer_.emplace(node.outputs[0].id, tensor != nullptr ? b_.constant(*tensor) : repeat(node));
  }

  Value operator[](Value inner) const { return outer_.at(inner.id); }

 private:
  bool varies(Value value) const { return variations_[value.id] == Variation::Iteration; }

  Value repeat(const Node& node) {
    const Formula& formula = *node.as<Formula>();
    const Exprs iteration = varies(node.outputs[0]) ? Exprs{loop_.counter} : Exprs();
    const Shape shape =
        concat(Shape(iteration.size(), max(loop_.limit, 0)), extents_of(formula.axes));
    const auto term = [&](const Exprs& at, const Exprs& over) {
      const Exprs axes = concat(concat(iteration, formula.axes), formula.reduce_axes);
      return rewrite_loads(
          substitute(formula.body, axes, concat(at, over)), [&](const Expr& access) {
            const Value source{access.source()};
            const Exprs indices = concat(take(at, varies(source) ? 1 : 0), access.operands());
            // What the body requires of an index has not been checked yet.
            Expr safe = boolean(true);
            for (size_t axis = 0; axis < indices.size(); ++axis)
              safe = safe & in_range(indices[axis], b_.shape((*this)[source])[axis]);
            return guarded(safe, b_.load((*this)[source], indices), integer(access.type(), 0));
          });
    };
    return b_.reduce(formula.reducer, shape, extents_of(formula.reduce_axes), term);
  }

  Builder& b_;
  const Loop& loop_;
  const Graph& body_;
  std::vector<Variation> variations_;
  std::unordered_map<int, Value> outer_;
};

/// Whether the loop runs all its iterations, and has no more of them than some input has rows. That
/// bounds the memory for the hoisted results.
bool walks_a_tensor(const Builder& b, const Node& node) {
  const Loop& loop = *node.as<Loop>();
  return !loop.is_conditional &&
         std::ranges::any_of(drop(node.inputs, loop.appends.size()), [&](Value input) {
           return std::ranges::any_of(b.shape(input), [&](const Expr& size) {
             return (b.resolve(loop.limit) <= size).is_true();
           });
         });
}

}  // namespace

Graph hoist_matmuls(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& rewriter, const Node& old) -> std::optional<Values> {
    if (old.as<Loop>() == nullptr) return {};
    Builder& b = rewriter.builder();
    Node node = old;
    node.inputs = rewriter[old.inputs];
    if (!walks_a_tensor(b, node)) return {};
    const Graph before =
        remove_dead_code(expand_operators(split_joined_products(node, *node.bodies[0])));
    Hoister hoisted(b, node, before);
    if (std::ranges::none_of(before.nodes, [&](const Node& x) { return hoisted.is_worthwhile(x); }))
      return {};

    Graph body = before;
    for (Node& step : body.nodes) {
      hoisted.add(step);
      if (!hoisted.is_worthwhile(step)) continue;
      node.inputs.push_back(hoisted[step.outputs[0]]);
      const TensorType type = b.type(node.inputs.back());
      const Value all = body.add_value(type);
      body.inputs.push_back({"", all, type});
      const Exprs axes = step.as<Formula>()->axes;
      const Exprs at = concat({old.as<Loop>()->counter}, positions_of(axes));
      step.action = Formula{axes, load(type.dtype, all.id, at)};
      step.inputs = {all};
    }
    node.bodies = {std::make_shared<Graph>(std::move(body))};
    return b.copy(node, node.inputs);
  });
}

}  // namespace tenon
