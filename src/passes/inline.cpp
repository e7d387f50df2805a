#include <set>

#include "expr/arithmetic.h"
#include "expr/indirection.h"
#include "expr/walk.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// Inlining into a formula stops at this size, which keeps compile time linear.
constexpr size_t kMostOperations = 256;
/// A contraction reads padding in place only if it can run this many steps between two tests.
constexpr int64_t kShortestUntestedRun = 16;

/// The operations of a formula, leaving out its arithmetic on positions.
size_t count_operations(const Expr& body) {
  return std::ranges::count_if(subexpressions({body}), [](const Expr& part) {
    return part.type() != DType::Index && !part.is_constant();
  });
}

/// Whether `body` only dequantises a tensor of bytes.
bool is_dequantization(const Expr& body) {
  constexpr size_t kMostOperationsOfADequantization = 7;
  const auto stored = quantized_view_of(body);
  return stored && stored->codes.is(Kind::Load) && byte_size(stored->codes.type()) == 1 &&
         count_operations(body) <= kMostOperationsOfADequantization;
}

Exprs accesses_to(const Formula& reader, Value value) {
  return filter(loads_in(reader.body),
                [&](const Expr& access) { return access.source() == value.id; });
}

Formula inlined(Formula reader, const Formula& producer, Value value) {
  reader.set_body(rewrite_loads(reader.body, [&](const Expr& access) {
    return access.source() == value.id ? substitute(producer.body, producer.axes, access.operands())
                                       : access;
  }));
  return reader;
}

bool concatenates(const Formula& formula) {
  return std::ranges::any_of(subexpressions({formula.body}), [](const Expr& part) {
    return part.is(Kind::Guarded) && part.operand(1).has_loads() && part.operand(2).has_loads();
  });
}

/// Whether `reader` takes each element about once: it neither broadcasts nor slides a window.
bool reads_once(const Formula& reader, const Expr& access) {
  const auto is_used = [&](const Expr& one) { return depends_on(access, one); };
  return std::ranges::all_of(moving_axes(concat(reader.axes, reader.reduce_axes)), is_used) &&
         std::ranges::none_of(access.operands(),
                              [&](const Expr& index) { return reader.is_sliding(index); });
}

/// Whether a formula is a contraction whose operands the contraction template can read in place.
bool suits_contraction_template(const Formula& reader) {
  const auto term = reader.contraction();
  const auto has_long_run = [&](const Expr& view) {
    if (!view.is(Kind::Guarded)) return true;
    // One product for each tap is a depthwise window, whose template takes padding as it is.
    const auto untested = filter(
        reader.reduce_axes, [&](const Expr& one) { return !depends_on(view.operand(0), one); });
    const Exprs tested =
        filter(reader.reduce_axes, [&](const Expr& one) { return !contains(untested, one); });
    return untested.empty() || std::ranges::any_of(untested, [&](const Expr& one) {
             // The axis must have an index to itself, so that a layout can make it contiguous.
             const auto is_shared = [&](const Expr& index) {
               return depends_on(index, one) && depends_on_any(index, tested);
             };
             return one.extent().bounds().high >= kShortestUntestedRun &&
                    std::ranges::none_of(viewed_load(view).operands(), is_shared);
           });
  };
  // A window that slides over a reflection or an upsampling would be gathered again at each
  // position.
  const auto slides_evenly = [&](const Expr& view) {
    return std::ranges::all_of(viewed_load(view).operands(), [&](const Expr& index) {
      const auto is_linear = [&](const Expr& one) { return stride_along(index, one).has_value(); };
      return !depends_on_any(index, moving_axes(reader.axes)) ||
             std::ranges::all_of(reader.reduce_axes, is_linear);
    });
  };
  return term && slides_evenly(term->lhs.view) && slides_evenly(term->rhs.view) &&
         has_long_run(term->lhs.view) && has_long_run(term->rhs.view);
}

/// Whether a depthwise or pooling window tests for padding along an axis with so many taps that a
/// padded copy costs less than the tests.
bool tests_many_taps(const Formula& reader) {
  constexpr int64_t kMostTestedTaps = 11;
  const auto is_long = [](const Expr& one) { return one.extent().bounds().low > kMostTestedTaps; };
  if (std::ranges::none_of(reader.reduce_axes, is_long)) return false;
  return std::ranges::any_of(subexpressions({reader.body}), [&](const Expr& part) {
    if (!part.is(Kind::Guarded) || !viewed_load(part).defined()) return false;
    const auto is_tested = [&](const Expr& one) { return depends_on(part.operand(0), one); };
    const auto is_sliding = [&](const Expr& index) { return reader.is_sliding(index); };
    return std::ranges::all_of(moving_axes(reader.reduce_axes), is_tested) &&
           std::ranges::any_of(viewed_load(part).operands(), is_sliding);
  });
}

class Inliner {
 public:
  explicit Inliner(Graph& graph)
      : graph_(graph),
        uses_(graph),
        readers_(graph.types.size()),
        anchors_(graph.types.size(), -1) {
    for (const Node& node : graph.nodes) {
      if (involves<Invoke>(node)) calls_.push_back(&node - graph.nodes.data());
      const auto* formula = node.as<Formula>();
      if (formula != nullptr && !uses_.is_fixed(node.outputs[0])) {
        anchors_[node.outputs[0].id] = find_anchor(*formula, node.outputs[0]);
      }
    }
  }

  /// Goes backward, so that a formula's readers are in their final form when it is considered.
  void run() {
    for (size_t position = graph_.nodes.size(); position-- > 0;) {
      const Node& node = graph_.nodes[position];
      if (const auto* formula = node.as<Formula>()) {
        const Value value = node.outputs[0];
        if (!formula->is_reduction()) offer(*formula, value, position);
        if (readers_[value.id].empty() && !uses_.is_output(value)) continue;
      }
      for (const Value input : node.inputs) readers_[input.id].insert(position);
    }
  }

 private:
  /// See `anchors_`.
  int find_anchor(const Formula& formula, Value result) const {
    if (formula.is_reduction()) return formula.contraction() ? result.id : -1;
    int anchor = -1;
    for (const Value source : formula.sources()) {
      if (product(graph_.types[source.id].shape) == product(extents_of(formula.axes)))
        anchor = std::max(anchor, anchors_[source.id]);
    }
    return anchor;
  }

  /// Inlines `producer`, the node at `home` that makes `value`, into each reader that should have
  /// it.
  void offer(const Formula& producer, Value value, size_t home) {
    const Origin& origin = graph_.nodes[home].origin;
    // Its inputs would stay live across a call, and so at every level of a recursion.
    const auto call = std::ranges::upper_bound(calls_, home);
    const size_t barrier =
        call != calls_.end() && !uses_.is_fixed(value) ? *call : graph_.nodes.size();
    const bool is_free = viewed_load(producer.body).defined() ||
                         (!producer.body.has_loads() && count_operations(producer.body) <= 2);
    // Each reader dequantises for itself, so that tensors stay narrow.
    const bool dequantizes = !uses_.is_fixed(value) && is_dequantization(producer.body);
    if (!is_free && !dequantizes && (readers_[value.id].size() > 1 || uses_.is_output(value)))
      return;
    const bool is_wide_concatenation = producer.sources().size() > 2 && concatenates(producer);
    std::erase_if(readers_[value.id], [&](size_t position) {
      Node& node = graph_.nodes[position];
      auto* reader = std::get_if<Formula>(&node.action);
      if (reader == nullptr || position > barrier) return false;
      if (dequantizes ? reader->contraction().has_value()
                      : !is_free && !is_profitable(*reader, node.outputs[0], value))
        return false;
      // A reduction's register tile would repeat all of a concatenation's tests for each sum.
      if (reader->is_reduction() && is_wide_concatenation) return false;
      if (reader->is_reduction() && !is_free && chases_indices({producer.body})) return false;
      Formula grown = inlined(*reader, producer, value);
      if (reader->contraction() && !suits_contraction_template(grown)) return false;
      if (tests_many_taps(grown)) return false;
      if (subexpressions({grown.body}).size() > 4 * kMostOperations) return false;
      *reader = std::move(grown);
      if (!is_free && !uses_.is_fixed(value) && !contains(node.inlined, origin))
        node.inlined.insert(node.inlined.begin(), origin);
      node.inputs = reader->sources();
      for (const Value input : producer.sources()) {
        if (contains(node.inputs, input)) readers_[input.id].insert(position);
      }
      return true;
    });
  }

  /// Whether `value`, which takes arithmetic to compute, is best computed within its one reader,
  /// which makes `result`.
  bool is_profitable(const Formula& reader, Value result, Value value) const {
    if (uses_.is_fixed(value)) {
      // Constant folding will compute it once.
      if (!uses_.is_fixed(result)) return false;
    } else if (belongs_in_epilogue(reader, result, value)) {
      return false;
    }
    const Exprs accesses = accesses_to(reader, value);
    return accesses.size() == 1 && reads_once(reader, accesses[0]) &&
           count_operations(reader.body) < kMostOperations;
  }

  /// Whether `value` is better left to be fused with its own producer.
  bool belongs_in_epilogue(const Formula& reader, Value result, Value value) const {
    const bool follows_contraction = anchors_[value.id] >= 0;
    // In a later contraction's epilogue, its inputs would have to be stored and read again.
    if (follows_contraction && anchors_[result.id] > anchors_[value.id]) return true;
    // A concatenation's pieces join their producers' kernels, each with only its own origins.
    if (follows_contraction && concatenates(reader)) return true;
    // A reader that changes the shape cannot join the epilogue, which would then store 32-bit
    // values in place of quantised bytes.
    const TensorType& type = graph_.type(value);
    if (!is_integer(type.dtype) || byte_size(type.dtype) != 1) return false;
    if (reader.is_reduction()) return follows_contraction;
    return moving_axes(reader.axes).size() != moving_axes(make_axes("i", type.shape)).size() ||
           (follows_contraction && product(extents_of(reader.axes)) != product(type.shape));
  }

  Graph& graph_;
  Uses uses_;
  /// For each value, the positions of the nodes that still read it.
  std::vector<std::set<size_t>> readers_;
  /// For each value, the latest contraction from which elementwise formulas of the same size lead
  /// to it, or -1.
  std::vector<int> anchors_;
  /// The positions of the nodes that make calls.
  std::vector<size_t> calls_;
};

}  // namespace

Graph inline_formulas(Graph graph) {
  Inliner(graph).run();
  return graph;
}

}  // namespace tenon
