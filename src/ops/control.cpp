#include "ops/control.h"

#include "ops/indices.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

void require_alike(const TensorType& a, const TensorType& b, std::string_view what) {
  if (a.dtype != b.dtype) model_error("{} is {} in one case and {} in another", what, a, b);
  if (a.shape.size() != b.shape.size()) {
    unsupported("{} is {} in one case and {} in another, but ranks must be fixed", what, a, b);
  }
}

/// Finishes a body, adds it to `node`, and appends its captured values to the node's inputs.
void attach(Node& node, Builder&& body, const Values& results) {
  for (const Value result : results) body.output("", result);
  node.inputs = concat(node.inputs, body.captured());
  node.bodies.push_back(std::make_shared<Graph>(std::move(body).finish()));
}

/// Exchanges `axis` and axis 0.
Value swap_with_first(Builder& b, Value x, int64_t axis) {
  Integers order = iota(0, b.rank(x));
  if (axis > 0) std::swap(order[0], order[axis]);
  return b(Transpose{order}, {x});
}

/// How a loop stores one carried value.
struct CarriedLayout {
  /// For each axis, whether its size may change.
  std::vector<bool> changes;
  /// The axis that is stored first, so that the value can grow along it.
  int64_t first_axis = 0;
};

/// One attempt at building a loop, with the layouts that earlier attempts have found.
class LoopAttempt {
 public:
  LoopAttempt(Builder& b, const Expr& limit, bool is_conditional)
      : b_(b),
        body_(Builder::inside(b)),
        loop_{size_symbol("iteration"), limit, {}, is_conditional} {}

  /// Returns false if the body has changed `layouts`, so that another attempt is needed.
  bool build(const Values& initial, std::vector<CarriedLayout>& layouts,
             const LoopBody& build_body) {
    Values seen;
    for (size_t i = 0; i < initial.size(); ++i) {
      const CarriedLayout& layout = layouts[i];
      std::vector<bool> changes = layout.changes;
      if (layout.first_axis > 0) std::vector<bool>::swap(changes[0], changes[layout.first_axis]);
      const Value stored = carry(swap_with_first(b_, initial[i], layout.first_axis), changes);
      seen.push_back(swap_with_first(body_, stored, layout.first_axis));
    }
    results_ = build_body(body_, loop_.counter, seen);
    ensure(results_.carried.size() == initial.size(), "a body gives each carried value");
    bool has_converged = true;
    for (size_t i = 0; i < initial.size(); ++i)
      has_converged &= pass_on(seen[i], results_.carried[i], layouts[i]);
    return has_converged;
  }

  LoopValues finish(const std::vector<CarriedLayout>& layouts) && {
    const auto stacks = map(results_.stacked, [&](Value piece) { return stack(piece); });
    const bool counts_iterations = loop_.is_conditional && !stacks.empty();
    if (counts_iterations) {
      carry(b_.scalar(integer(DType::Int64, 0)), {});
      give(body_.scalar(cast(DType::Int64, loop_.counter + 1)), false);
    }
    node_.action = loop_;
    attach(node_, std::move(body_), next_);
    const Values outputs = b_.control(std::move(node_));

    LoopValues values;
    for (size_t i = 0; i < layouts.size(); ++i) {
      values.carried.push_back(swap_with_first(b_, outputs[i], layouts[i].first_axis));
    }
    const Expr iterations =
        counts_iterations ? b_.read_sizes(outputs.back())[0] : max(loop_.limit, 0);
    for (const Stack& one : stacks) {
      const Shape shape = one.shape ? *one.shape : b_.read_sizes(outputs[one.position + 1]);
      values.stacked.push_back(b_(Reshape{concat({iterations}, shape)}, {outputs[one.position]}));
    }
    return values;
  }

 private:
  /// A stacked output is carried as a flat vector at `position`. If its shape is known only inside
  /// the body, `shape` is empty and the next carried value holds it.
  struct Stack {
    size_t position;
    std::optional<Shape> shape;
  };

  /// Adds a carried value, and returns the body's input for it.
  Value carry(Value initial, const std::vector<bool>& changes) {
    TensorType type = b_.type(initial);
    for (size_t axis = 0; axis < changes.size(); ++axis) {
      if (changes[axis]) type.shape[axis] = node_.binds.emplace_back(size_symbol("carried"));
    }
    node_.inputs.push_back(initial);
    return body_.input("", type);
  }

  void give(Value next, bool appends) {
    next_.push_back(next);
    loop_.appends.push_back(appends);
  }

  bool pass_on(Value seen, Value result, CarriedLayout& layout) {
    require_alike(body_.type(seen), body_.type(result), "a carried value");
    bool has_converged = true;
    for (int64_t axis = 0; axis < body_.rank(seen); ++axis) {
      if (layout.changes[axis] || body_.shape(seen)[axis] == body_.shape(result)[axis]) continue;
      layout.changes[axis] = true;
      has_converged = false;
    }
    const Node* node = body_.producer(result);
    const Concat* join = node != nullptr ? node->as<Concat>() : nullptr;
    if (join != nullptr && node->inputs[0] == seen) {
      const Concat op = *join;
      const Values pieces = drop(node->inputs, 1);
      // The first growing axis that is found is kept, so that the attempts terminate.
      if (layout.first_axis == 0 && op.axis != 0) {
        layout.first_axis = op.axis;
        has_converged = false;
      }
      if (layout.first_axis == op.axis) {
        give(swap_with_first(body_, body_(op, pieces), op.axis), true);
        return has_converged;
      }
    }
    const Value stored = swap_with_first(body_, result, layout.first_axis);
    // An unchanged value is treated as appending nothing, which saves a copy.
    const bool stays = result == seen && body_.rank(seen) > 0;
    give(stays ? slice_axis(body_, stored, 0, 0, 0) : stored, stays);
    return has_converged;
  }

  Stack stack(Value piece) {
    const Shape shape = body_.shape(piece);
    const size_t position = next_.size();
    carry(zeros_of(b_, body_.dtype(piece), {0}), {true});
    give(to_vector(body_, piece), true);
    const auto is_outer = [&](const Expr& size) { return body_.is_known_outside(size); };
    // A size may be negative if the body never runs, so it is clamped.
    if (std::ranges::all_of(shape, is_outer))
      return {position, map(shape, [](const Expr& size) { return max(size, 0); })};

    const Integers rank{std::ssize(shape)};
    const Exprs first = map(shape, [&](const Expr& size) { return is_outer(size) ? size : 0; });
    const Value before = carry(b_.elements(DType::Int64, rank, first), {});
    const Value now = body_.elements(DType::Int64, rank, shape);
    body_.require_everywhere(
        to_exprs(rank),
        [&](const Exprs& at) {
          return equal(loop_.counter, 0) | equal(body_.load(before, at), body_.load(now, at));
        },
        Message("the shape of a stacked output changes from one iteration to the next"));
    give(now, false);
    return {position, std::nullopt};
  }

  Builder& b_;
  Builder body_;
  Loop loop_;
  Node node_{Read{}};
  LoopValues results_;
  Values next_;
};

}  // namespace

Values build_if(Builder& b, const Expr& condition, const Branch& then, const Branch& otherwise) {
  Builder first = Builder::inside(b);
  const Values first_results = then(first);
  Builder second = Builder::inside(b);
  const Values second_results = otherwise(second);
  return join_branches(b, condition, std::move(first), first_results, std::move(second),
                       second_results);
}

Values join_branches(Builder& b, const Expr& condition, Builder&& first,
                     const Values& first_results, Builder&& second, const Values& second_results) {
  if (first_results.size() != second_results.size()) {
    model_error("one branch gives {} values, and the other {}", first_results.size(),
                second_results.size());
  }

  Node node{Read{}};
  If branch{condition, {}};
  for (size_t i = 0; i < first_results.size(); ++i) {
    TensorType& type = branch.results.emplace_back(first.type(first_results[i]));
    const TensorType other = second.type(second_results[i]);
    require_alike(type, other, "a result");
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      Expr& size = type.shape[axis];
      if (size == other.shape[axis] && first.is_known_outside(size)) continue;
      size = node.binds.emplace_back(size_symbol("chosen"));
    }
  }
  node.action = std::move(branch);
  attach(node, std::move(first), first_results);
  attach(node, std::move(second), second_results);
  return b.control(std::move(node));
}

LoopValues build_loop(Builder& b, const Expr& limit, const Values& initial, const LoopBody& body,
                      bool is_conditional) {
  auto layouts =
      map(initial, [&](Value value) { return CarriedLayout{std::vector<bool>(b.rank(value))}; });
  while (true) {
    LoopAttempt attempt(b, limit, is_conditional);
    if (attempt.build(initial, layouts, body)) return std::move(attempt).finish(layouts);
  }
}

}  // namespace tenon::ops
