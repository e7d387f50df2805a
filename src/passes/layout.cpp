// Chooses the storage order of each intermediate tensor, in one forward sweep:
//
//   - A contraction stores the axis of its weights (N) last, so a convolution is channels-last.
//     One whose result leaves the model keeps its order, if that copies less.
//   - Any other formula stores its axes in the order of what it reads, unless a contraction will
//     read it and nothing that it reads was reordered; then that contraction's K axes go last.
//   - A pinned tensor keeps its order: an output, or an input of a node that is no formula.

#include <functional>
#include <ranges>

#include "expr/arithmetic.h"
#include "expr/estimate.h"
#include "expr/walk.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// The last of a load's indices that depends on `one`, or -1.
int64_t last_index_on(const Expr& access, const Expr& one) {
  for (int64_t depth = std::ssize(access.operands()); depth-- > 0;) {
    if (depends_on(access.operand(depth), one)) return depth;
  }
  return -1;
}

/// The positions of `axes`, with those that move sorted by `key`. The rest stay where they are.
template <typename Key>
Integers order_by(const Exprs& axes, const Key& key) {
  Integers order = iota(0, std::ssize(axes));
  const Integers places = filter(order, [&](int64_t i) { return axes[i].extent() != 1; });
  Integers sorted = places;
  std::ranges::sort(sorted, {}, [&](int64_t i) { return std::pair(key(axes[i]), i); });
  for (size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

/// Whether a formula quantises int32 sums. It must follow their order, so that it can be their
/// epilogue and they are never stored.
bool quantizes(const Formula& formula) {
  const DType type = formula.body.type();
  return is_integer(type) && byte_size(type) == 1 &&
         std::ranges::any_of(loads_in(formula.body),
                             [](const Expr& access) { return access.type() == DType::Int32; });
}

/// Whether a product compares a few rows with each row of a large matrix, as a search does. The
/// contraction template copies the operand whose axis is stored last, so that should be the few.
bool has_few_queries(const Formula& formula, const ContractionTerm& term) {
  constexpr int64_t kMostQueries = 32;
  constexpr int64_t kLeastExcess = 16;
  const Exprs axes = moving_axes(formula.axes);
  const Expr rows = term.rhs.load();
  if (axes.size() != 2 || rows.operands().empty() || depends_on(rows, axes[0]) ||
      depends_on(term.lhs.view, axes[1]) || !contains(formula.reduce_axes, rows.operands().back()))
    return false;
  const int64_t queries = axes[0].extent().bounds().high;
  return queries <= kMostQueries && axes[1].extent().bounds().high >= kLeastExcess * kMostQueries;
}

class LayoutAssigner {
 public:
  explicit LayoutAssigner(Graph& graph)
      : graph_(graph),
        orders_(graph.types.size()),
        stored_(graph.types.size()),
        is_constant_(graph.types.size()),
        k_axes_(graph.types.size()) {}

  void run() {
    std::vector<bool> is_pinned(graph_.types.size());
    for (const Port& output : graph_.outputs) is_pinned[output.value.id] = true;
    for (const Node& node : graph_.nodes) {
      if (node.as<Formula>() != nullptr) continue;
      for (const Value input : node.inputs) is_pinned[input.id] = true;
    }
    pin_what_grows_into_pinned(is_pinned);
    find_k_axes();
    const std::vector<bool> leaves = find_what_leaves();
    for (Node& node : std::exchange(graph_.nodes, {})) {
      auto* formula = std::get_if<Formula>(&node.action);
      if (formula == nullptr) {
        graph_.nodes.push_back(std::move(node));
        continue;
      }
      formula->body =
          rewrite_loads(formula->body, [&](const Expr& access) { return relocated(access); });
      if (is_cheaper_in_order(*formula, leaves[node.outputs[0].id])) {
        node.inputs = formula->sources();
        graph_.nodes.push_back(std::move(node));
        continue;
      }
      if (formula->is_reduction()) make_k_contiguous(*formula, node.origin);
      const bool gathers_channels = make_gathered_channels_contiguous(*formula, node.origin);
      node.inputs = formula->sources();
      const Value value = node.outputs[0];
      const Integers order = choose_order(*formula, k_axes_[value.id]);
      if (formula->is_reduction() && !order.empty()) {
        make_filters_contiguous(*formula, moving_axes(permute(formula->axes, order)), node.origin);
        node.inputs = formula->sources();
      }
      const bool reorders_itself = is_pinned[value.id] && !formula->is_reduction() &&
                                   !quantizes(*formula) && !gathers_channels;
      if (std::ranges::is_sorted(order) || reorders_itself) {
        graph_.nodes.push_back(std::move(node));
        continue;
      }
      const Exprs axes = make_axes("i", extents_of(formula->axes));
      formula->axes = permute(formula->axes, order);
      orders_[value.id] = order;
      node.outputs[0] = stored_[value.id] = graph_.add_value(formula->type());
      graph_.nodes.push_back(node);
      if (!is_pinned[value.id]) continue;
      const Formula restore{axes, relocated(load(formula->body.type(), value.id, axes))};
      graph_.nodes.push_back({restore, node.outputs, {value}, node.origin});
    }
  }

 private:
  /// On the way to a pinned tensor, a change of order costs least where the tensor is smallest, as
  /// before an upsampling.
  void pin_what_grows_into_pinned(std::vector<bool>& is_pinned) const {
    const Uses uses(graph_);
    const auto size = [&](Value value) { return estimate_size(product(graph_.type(value).shape)); };
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      const auto* formula = node.as<Formula>();
      if (formula == nullptr || formula->is_reduction() || !is_pinned[node.outputs[0].id]) continue;
      for (const Value input : node.inputs) {
        const Node* producer = uses.producer(input);
        if (producer != nullptr && producer->as<Formula>() != nullptr &&
            uses.readers(input).size() == 1 &&
            moving_axes(producer->as<Formula>()->axes).size() ==
                moving_axes(formula->axes).size() &&
            2 * size(input) <= size(node.outputs[0])) {
          is_pinned[input.id] = true;
        }
      }
    }
  }

  /// By value id, whether the value becomes an output with only maps on the way.
  std::vector<bool> find_what_leaves() const {
    std::vector<bool> leaves(graph_.types.size());
    std::vector<bool> stays(graph_.types.size());
    for (const Port& output : graph_.outputs) leaves[output.value.id] = true;
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      const auto* formula = node.as<Formula>();
      for (const Value output : node.outputs)
        leaves[output.id] = leaves[output.id] && !stays[output.id];
      const bool passes =
          formula != nullptr && !formula->is_reduction() && leaves[node.outputs[0].id];
      for (const Value input : node.inputs) (passes ? leaves : stays)[input.id] = true;
    }
    return leaves;
  }

  /// A convolution whose result stays channels-first copies its windows, K elements for each pixel.
  /// Otherwise it transposes its N results, and its input too if that is channels-first. One with
  /// too few results to fill a vector takes its vectors along the pixels, and copies nothing.
  bool is_cheaper_in_order(const Formula& formula, bool leaves) const {
    constexpr int64_t kFewestPixels = 256;
    constexpr int64_t kMostPlanarOutputs = 4;
    const auto term = formula.contraction();
    if (!term || !term->lhs.is_plain() || !term->rhs.is_plain() || !is_constant(term->rhs.load()) ||
        !is_float(term->lhs.type) || was_reordered(term->lhs.load()))
      return false;
    const Exprs axes = moving_axes(formula.axes);
    const auto count = [&](const Expr& without) {
      return product(
          extents_of(filter(axes, [&](const Expr& one) { return !depends_on(without, one); })));
    };
    if (axes.empty() || depends_on(term->rhs.view, axes.back()) ||
        count(term->rhs.view).bounds().high < kFewestPixels)
      return false;
    const int64_t n = estimate_size(count(term->lhs.view));
    const int64_t k = estimate_size(product(extents_of(formula.reduce_axes)));
    // A longer window would lose Winograd's method.
    constexpr int64_t kMostWindowTerms = 32;
    const int64_t most_terms = formula.reduce_axes.size() > 1 ? std::min(n, kMostWindowTerms) : n;
    const bool is_contiguous =
        stride_along(term->lhs.load().operands().back(), axes.back()) == Expr(1);
    return leaves && n > 1 && (n <= kMostPlanarOutputs ? is_contiguous : k <= most_terms);
  }

  /// Fills `k_axes_` and `is_constant_`.
  void find_k_axes() {
    constexpr int64_t kShortestK = 8;
    for (const Node& node : graph_.nodes) {
      if (node.as<Tensor>() != nullptr) is_constant_[node.outputs[0].id] = true;
      const auto* formula = node.as<Formula>();
      const auto term = formula != nullptr ? formula->contraction() : std::nullopt;
      if (formula != nullptr && formula->reducer == Reducer::Min) note_range_finder(*formula);
      if (!term) continue;
      Expr data = term->lhs.load();
      Expr weights = term->rhs.load();
      if (is_weights(data, *formula)) std::swap(data, weights);
      if (!is_weights(weights, *formula)) continue;
      const Exprs rows =
          filter(formula->axes, [&](const Expr& one) { return !depends_on(weights, one); });
      const Integers depth = filter(iota(0, std::ssize(data.operands())), [&](int64_t i) {
        return depends_on_any(data.operand(i), formula->reduce_axes) &&
               !depends_on_any(data.operand(i), rows);
      });
      if (estimate_size(product(permute(graph_.types[data.source()].shape, depth))) >= kShortestK)
        k_axes_[data.source()] = depth;
    }
  }

  /// Codes with run-time scales are found by a minimum along K, which must then be contiguous as
  /// it would be for the contraction itself.
  void note_range_finder(const Formula& formula) {
    for (const Expr& access : loads_in(formula.body)) {
      if (!k_axes_[access.source()].empty()) continue;
      k_axes_[access.source()] = filter(iota(0, std::ssize(access.operands())), [&](int64_t i) {
        return depends_on_any(access.operand(i), formula.reduce_axes);
      });
    }
  }

  /// Rewrites a load to read its tensor where that is now stored.
  Expr relocated(const Expr& access) const {
    const Value stored = stored_[access.source()];
    if (!stored.defined()) return access;
    return load(access.type(), stored.id, permute(access.operands(), orders_[access.source()]));
  }

  /// A window's channels must be contiguous, for padding to be read from a row of zeros and for
  /// Winograd's method. Where they are not, as in a channels-first input of the graph, a
  /// contraction reads a reordered copy.
  void make_k_contiguous(Formula& formula, const Origin& origin) {
    constexpr int64_t kFewestChannels = 16;
    const auto term = formula.contraction();
    if (!term) return;
    const Expr& lhs = term->lhs.view;
    const Expr access = viewed_load(lhs);
    const Exprs rows =
        filter(formula.axes, [&](const Expr& one) { return !depends_on(term->rhs.view, one); });
    const Exprs depth = filter(formula.reduce_axes, [&](const Expr& one) {
      if (lhs.is(Kind::Guarded)) return !depends_on(lhs.operand(0), one);
      return std::ranges::none_of(access.operands(), [&](const Expr& index) {
        return depends_on(index, one) && depends_on_any(index, rows);
      });
    });
    const bool slides = depth.size() < formula.reduce_axes.size();
    const bool has_many_channels =
        slides && estimate_size(product(extents_of(depth))) >= kFewestChannels;
    if (!lhs.is(Kind::Guarded) && !has_many_channels) return;
    read_reordered(formula, access, origin,
                   [&](const Expr& index) { return depends_on_any(index, depth); });
  }

  /// Sampling an image at computed places, as RoiAlign and GridSample do, gathers each element
  /// alone. With the channels last, it loads whole vectors. Returns whether it made them so.
  bool make_gathered_channels_contiguous(Formula& formula, const Origin& origin) {
    constexpr int64_t kFewestChannels = 16;
    constexpr int64_t kFewestTaps = 4;
    const Exprs gathers = filter(loads_in(formula.body), [&](const Expr& access) {
      return access.operands().size() > 2 && access.operands().back().has_loads();
    });
    if (gathers.empty()) return false;
    const Expr& access = gathers.front();
    const Expr taps = product(extents_of(formula.reduce_axes)) * gathers.size();
    const Expr size = product(graph_.types[access.source()].shape);
    // Of a symbolic size, little is known but that many taps will repay a copy.
    const bool repays =
        estimate_size(taps * product(extents_of(formula.axes))) >= 3 * estimate_size(size) ||
        (!size.is_constant() && estimate_size(taps) >= kFewestTaps * kFewestTaps);
    if (estimate_size(taps) < kFewestTaps || !repays) return false;
    const auto is_channel = [&](const Expr& index) {
      const auto follows = [&](const Expr& other) {
        return other.has_loads() && depends_on(other, index);
      };
      return contains(formula.axes, index) && index.extent().bounds().low >= kFewestChannels &&
             std::ranges::none_of(access.operands(), follows);
    };
    const Expr before = formula.body;
    read_reordered(formula, access, origin, is_channel);
    return formula.body != before;
  }

  /// Has the formula read a transposed copy of the tensor of `access`. The copy's last axes are
  /// those with an index that passes `go_last`. Does nothing if such an axis is last already.
  void read_reordered(Formula& formula, const Expr& access, const Origin& origin,
                      const std::function<bool(const Expr& index)>& go_last) {
    const Exprs axes = make_axes("i", graph_.types[access.source()].shape);
    const auto is_last = [&](const Expr& one) {
      return go_last(access.operand(std::ranges::find(axes, one) - axes.begin()));
    };
    const Exprs moving = moving_axes(axes);
    if (std::ranges::none_of(moving, is_last) || is_last(moving.back())) return;

    const Integers order = order_by(axes, is_last);
    const Formula copy{permute(axes, order), load(access.type(), access.source(), axes)};
    const Value value = graph_.add_value(copy.type());
    graph_.nodes.push_back({copy, copy.sources(), {value}, origin});
    formula.body = rewrite_loads(formula.body, [&](const Expr& own) {
      if (own.source() != access.source()) return own;
      return load(own.type(), value.id, permute(own.operands(), order));
    });
  }

  /// A reordered value is newer than every value that the graph had.
  bool was_reordered(const Expr& access) const { return access.source() >= std::ssize(stored_); }
  bool is_constant(const Expr& access) const {
    return !was_reordered(access) && is_constant_[access.source()];
  }

  /// Whether `access` reads a convolution's filters `[outputs, inputs, taps...]` from an input of
  /// the graph, as in training. Such filters are laid out as constant weights are.
  bool is_filter_input(const Expr& access, const Formula& formula) const {
    const auto term = formula.contraction();
    const auto is_source = [&](const Port& input) { return input.value.id == access.source(); };
    if (!term || is_constant(term->lhs.load()) || is_constant(term->rhs.load()) ||
        access.operands().size() < 3 || std::ranges::none_of(graph_.inputs, is_source))
      return false;
    const Exprs axes = moving_axes(formula.axes);
    const auto is_tap = [&](const Expr& index) {
      return !depends_on_any(index, axes) && (index == 0 || formula.reduce_axes.size() > 1);
    };
    // Filters are the same at each position along the result's last spatial axis.
    return !axes.empty() && !depends_on(access, axes.back()) &&
           depends_on_any(access.operand(0), concat(axes, formula.reduce_axes)) &&
           std::ranges::all_of(drop(access.operands(), 2), is_tap);
  }

  bool is_weights(const Expr& access, const Formula& formula) const {
    return is_constant(access) || is_filter_input(access, formula);
  }

  /// Vectors run along the last of the `stored` axes, and the filters of a window are read, or
  /// transformed for Winograd's method, many times. So filters that are inputs get a reordered
  /// copy.
  void make_filters_contiguous(Formula& formula, const Exprs& stored, const Origin& origin) {
    if (stored.empty() || formula.reduce_axes.size() < 2) return;
    for (const Expr& access : loads_in(formula.body)) {
      if (!is_filter_input(access, formula) || !depends_on(access, stored.back())) continue;
      read_reordered(formula, access, origin,
                     [&](const Expr& index) { return depends_on(index, stored.back()); });
    }
  }

  /// The order in which to store a formula's axes; empty keeps it. `k_axes` are those that a
  /// contraction will sum over.
  Integers choose_order(const Formula& formula, const Integers& k_axes) const {
    const auto for_its_reader = [&] {
      const Exprs summed = permute(formula.axes, k_axes);
      return order_by(formula.axes, [&](const Expr& one) { return contains(summed, one); });
    };
    const auto term = formula.contraction();
    if (term) {
      const Expr& a = term->lhs.view;
      const Expr& b = term->rhs.view;
      const auto owns_an_axis = [&](const Expr& operand, const Expr& other) {
        return std::ranges::any_of(formula.axes, [&](const Expr& one) {
          return depends_on(operand, one) && !depends_on(other, one);
        });
      };
      for (const auto& [weights, data] : {std::pair(b, a), std::pair(a, b)}) {
        if (!is_weights(viewed_load(weights), formula) || !owns_an_axis(weights, data)) continue;
        return order_by(formula.axes, [&](const Expr& one) {
          return std::pair(depends_on(weights, one), !depends_on(data, one));
        });
      }
      if (has_few_queries(formula, *term))
        return order_by(formula.axes, [&](const Expr& one) { return depends_on(a, one); });
      if (owns_an_axis(a, b) && owns_an_axis(b, a))
        return contains(k_axes, std::ssize(formula.axes) - 1) ? for_its_reader() : Integers{};
    }
    const Expr guide = guiding_load(formula);
    if (!k_axes.empty() && !formula.is_reduction() && !(guide.defined() && was_reordered(guide)))
      return for_its_reader();
    if (!guide.defined()) return {};
    return order_by(formula.axes, [&](const Expr& one) {
      const int64_t place = last_index_on(guide, one);
      return std::pair(place, place >= 0 && stride_along(guide.operand(place), one) == Expr(1));
    });
  }

  /// A load that moves with every axis, by preference from a tensor that was itself reordered.
  Expr guiding_load(const Formula& formula) const {
    const Exprs axes = moving_axes(formula.axes);
    const Exprs candidates = filter(loads_in(formula.body), [&](const Expr& access) {
      return !is_weights(access, formula) &&
             std::ranges::all_of(axes, [&](const Expr& one) { return depends_on(access, one); });
    });
    const auto reordered =
        std::ranges::find_if(candidates, [&](const Expr& access) { return was_reordered(access); });
    if (reordered != candidates.end()) return *reordered;
    return candidates.empty() ? Expr() : candidates.front();
  }

  Graph& graph_;
  // By the id of a value that the graph had: where it now lies, and in which order of its axes.
  std::vector<Integers> orders_;
  Values stored_;
  std::vector<bool> is_constant_;
  /// By value id, the value's axes that a contraction with constant weights sums over.
  std::vector<Integers> k_axes_;
};

}  // namespace

Graph assign_layouts(Graph graph) {
  LayoutAssigner(graph).run();
  return graph;
}

}  // namespace tenon
