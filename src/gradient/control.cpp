// Gradients of If and Loop, by recomputation. The forward pass keeps only the results of a body's
// calls, so the body runs again just before its own backward pass.

#include "ops/control.h"

#include "gradient/tape.h"
#include "ops/movement.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::gradient {
namespace {

bool mentions(const Graph& graph, const Exprs& symbols) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    Exprs used;
    if (const auto* formula = node.as<Formula>()) used = formula->symbols();
    if (const auto* branch = node.as<If>()) used = {branch->condition};
    if (const auto* loop = node.as<Loop>()) used = {loop->limit};
    for (const Value output : node.outputs) used = concat(used, graph.type(output).shape);
    return std::ranges::any_of(used,
                               [&](const Expr& expr) { return depends_on_any(expr, symbols); }) ||
           std::ranges::any_of(node.bodies,
                               [&](const auto& body) { return mentions(*body, symbols); });
  });
}

/// Differentiates a loop. The loop runs again to record its state at each iteration, and a second
/// loop then visits the iterations in reverse.
class LoopReverser {
 public:
  LoopReverser(Builder& b, const Step& step, const Loop& loop)
      : b_(b), step_(step), loop_(loop), body_(*step.node.bodies[0]) {
    const Uses uses(body_);
    Exprs inner = concat(step.node.binds, {loop.counter});
    for (const Node& node : body_.nodes) inner = concat(inner, node.binds);
    bool has_fixed_sizes = !mentions(body_, step.node.binds);
    for (int64_t i = 0; i < std::ssize(step.inputs); ++i) {
      const bool is_carried = i < std::ssize(loop.appends);
      const Shape& shape =
          (is_carried && loop.appends[i] ? body_.outputs[i] : body_.inputs[i]).type.shape;
      has_fixed_sizes &= std::ranges::none_of(
          shape, [&](const Expr& size) { return depends_on_any(size, inner); });
      if (is_carried && !loop.appends[i]) {
        states_.push_back(i);
      } else if (is_carried && shape[0] != 0) {
        has_fixed_sizes &=
            uses.readers(body_.inputs[i].value).empty() && !uses.is_output(body_.inputs[i].value);
        stacks_.push_back(i);
      } else if (step.wanted[i]) {
        constants_.push_back(i);
      }
    }
    if (!has_fixed_sizes)
      unsupported("a loop has a gradient only if its sizes are the same in every iteration");
  }

  Values run() {
    const Values history =
        ops::build_loop(
            b_, loop_.limit, permute(step_.inputs, states_),
            [&](Builder& b, const Expr& iteration, const Values& states) {
              return ops::LoopValues{permute(replay(b, iteration, states).outputs(), states_),
                                     states};
            },
            loop_.is_conditional)
            .stacked;
    const Expr iterations = history.empty() ? max(loop_.limit, 0) : b_.shape(history[0])[0];

    const Integers followed =
        concat(filter(states_, [&](int64_t i) { return is_float(b_.dtype(step_.inputs[i])); }),
               constants_);
    const Values last =
        map(followed, [&](int64_t i) { return or_zeros(b_, adjoint_of(i), step_.inputs[i]); });
    const Values first =
        ops::build_loop(b_, iterations, last,
                        [&](Builder& b, const Expr& iteration, const Values& adjoints) {
                          return ops::LoopValues{reverse_iteration(b, iterations - 1 - iteration,
                                                                   history, followed, adjoints)};
                        })
            .carried;

    Values result = step_.spread(followed, first);
    for (const int64_t i : stacks_) {
      if (adjoint_of(i).defined())
        result[i] = ops::slice_axis(b_, adjoint_of(i), 0, 0, b_.shape(step_.inputs[i])[0]);
    }
    return result;
  }

 private:
  Value adjoint_of(int64_t position) const {
    return position < std::ssize(step_.adjoints) ? step_.adjoints[position] : Value{};
  }

  Tape replay(Builder& b, const Expr& iteration, const Values& states) const {
    b.control({.action = Read{},
               .inputs = {b.scalar(cast(DType::Int64, iteration))},
               .binds = {loop_.counter}});
    Values inputs = captured(b, step_.inputs);
    for (size_t i = 0; i < states.size(); ++i) inputs[states_[i]] = states[i];
    return {b, step_.callees, body_, inputs};
  }

  /// Computes the adjoints before an iteration from the adjoints after it.
  Values reverse_iteration(Builder& b, const Expr& iteration, const Values& history,
                           const Integers& followed, const Values& adjoints) const {
    const Values states = map(captured(b, history), [&](Value stack) {
      return b.compute(drop(b.shape(stack), 1),
                       [&](const Exprs& at) { return b.load(stack, concat({iteration}, at)); });
    });
    Tape tape = replay(b, iteration, states);
    Values seeds(loop_.appends.size());
    std::vector<bool> wanted(step_.inputs.size());
    for (size_t i = 0; i < followed.size(); ++i) {
      wanted[followed[i]] = true;
      if (contains(states_, followed[i])) seeds[followed[i]] = adjoints[i];
    }
    for (const int64_t i : stacks_) {
      if (!adjoint_of(i).defined()) continue;
      const Expr& rows = body_.outputs[i].type.shape[0];
      seeds[i] = ops::slice_axis(b, b.capture(adjoint_of(i)), 0,
                                 b_.shape(step_.inputs[i])[0] + iteration * rows, rows);
    }
    std::vector<bool> finite = step_.finite;
    for (const int64_t i : concat(states_, stacks_)) finite[i] = false;
    const Values found = tape.backward(wanted, seeds, finite);
    return map(iota(0, std::ssize(followed)), [&](int64_t i) {
      const Value own = found[followed[i]];
      return contains(states_, followed[i])
                 ? shaped_like(b, or_zeros(b, own, adjoints[i]), adjoints[i])
                 : add_adjoints(b, adjoints[i], own);
    });
  }

  Builder& b_;
  const Step& step_;
  const Loop& loop_;
  const Graph& body_;
  // The positions of the inputs that each iteration replaces, of those that it appends rows to, and
  // of the loop-invariant inputs whose adjoints are wanted.
  Integers states_;
  Integers stacks_;
  Integers constants_;
};

}  // namespace

Values through_if(Builder& b, const Step& step, const If& branch) {
  // A value that both branches take is given one adjoint, at its first position.
  const auto first_position = [&](int64_t i) {
    return std::ranges::find(step.node.inputs, step.node.inputs[i]) - step.node.inputs.begin();
  };
  const Integers wanted =
      filter(step.wanted_positions(), [&](int64_t i) { return first_position(i) == i; });
  const auto back_through = [&](const Graph& body, size_t first) {
    return [&, first](Builder& inner) {
      const size_t end = first + body.inputs.size();
      Tape tape(inner, step.callees, body, captured(inner, slice(step.inputs, first, end)),
                captured(inner, {step.log})[0]);
      Values seeds = captured(inner, step.adjoints);
      for (size_t i = 0; i < seeds.size(); ++i)
        seeds[i] = shaped_like(inner, seeds[i], tape.outputs()[i]);
      const Values own =
          tape.backward(slice(step.wanted, first, end), seeds, slice(step.finite, first, end));
      Values all(step.inputs.size());
      for (size_t i = first; i < end; ++i) {
        Value& sum = all[first_position(static_cast<int64_t>(i))];
        sum = add_adjoints(inner, sum, own[i - first]);
      }
      return map(wanted, [&](int64_t i) {
        const Value input = inner.capture(step.inputs[i]);
        return shaped_like(inner, or_zeros(inner, all[i], input), input);
      });
    };
  };
  const auto& bodies = step.node.bodies;
  const Values found = ops::build_if(b, branch.condition, back_through(*bodies[0], 0),
                                     back_through(*bodies[1], bodies[0]->inputs.size()));
  Values result = step.spread(wanted, found);
  for (const int64_t i : wanted) result[i] = shaped_like(b, result[i], step.inputs[i]);
  return result;
}

Values through_loop(Builder& b, const Step& step, const Loop& loop) {
  return LoopReverser(b, step, loop).run();
}

}  // namespace tenon::gradient
