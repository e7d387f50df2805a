// Trees are walked without branches, so that vectors run along the rows:
//
//   for each block of rows
//     columns[c, row] = the features that the splits read
//     for each tree and row
//       slot = the tree's root
//       repeat as often as the trees are deep           # a leaf leads to itself
//         slot = first_child[slot] + !(columns[column[slot], row] <= threshold[slot])
//     result[row, target] = reduce over the trees of weight[slot, target]
//
// A NaN fails the comparison. A split that must send it the other way reads the negated feature.

#include "import/onnx/ml/forest.h"

#include <bit>
#include <cmath>
#include <set>

#include "import/onnx/ml/common.h"
#include "ops/control.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "support/error.h"

namespace tenon::onnx::ml {
namespace {

/// The steps of one kernel. Deeper trees take a loop of such kernels.
constexpr int64_t kMostSteps = 12;
constexpr int64_t kLargestTable = int64_t{1} << 28;

Expr to_index(const Expr& x) { return cast(DType::Index, x); }

/// The forest as tables, in which a split's two children are neighbouring slots.
class Walker {
 public:
  Walker(const Forest& forest, DType type, Reducer reducer)
      : forest_(forest), type_(type), reducer_(reducer), first_child_(forest.nodes.size(), -1) {
    arrange_trees();
    for (const int64_t root : trees_) roots_.push_back(add_tree(root));
  }

  int64_t trees() const { return std::ssize(trees_); }
  int64_t features() const {
    return columns_.empty() ? 0 : columns_.rbegin()->first.first + 1;
  }

  /// Evaluates `count` rows of `x`, from `first` on.
  Value evaluate(Builder& b, Value x, const Expr& first, const Expr& count) const {
    const Value columns = gather_columns(b, x, first, count);
    const Value roots = table(b, DType::Int32, {trees()}, roots_);
    Value slots = b.compute({trees(), count}, [&](const Exprs& at) { return b.load(roots, {at[0]}); });
    const int64_t rounds = ceil_div(depth_, kMostSteps);
    if (rounds == 1) slots = walk(b, columns, slots, depth_);
    if (rounds > 1) {
      const auto round = [&](Builder& body, const Expr& /*iteration*/, const Values& carried) {
        return ops::LoopValues{
            {walk(body, body.capture(columns), carried[0], ceil_div(depth_, rounds))}};
      };
      slots = ops::build_loop(b, rounds, {slots}, round).carried[0];
    }
    return reduce_weights(b, slots);
  }

 private:
  /// If each tree has one target, as in boosting, orders the trees by target, and gives all targets
  /// equally many. An empty tree has the root -1.
  void arrange_trees() {
    constexpr int64_t kNone = -1;
    constexpr int64_t kSeveral = -2;
    Integers targets;
    Integers depths;
    const auto join = [](int64_t x, int64_t y) {
      return x == kNone || x == y ? y : y == kNone ? x : kSeveral;
    };
    for (const Forest::Node& node : forest_.nodes) {
      int64_t own = node.is_leaf() ? kNone : join(targets[node.low], targets[node.high]);
      for (const auto& [target, weight] : node.weights) own = join(own, target);
      targets.push_back(own);
      depths.push_back(node.is_leaf() ? 0 : 1 + std::max(depths[node.low], depths[node.high]));
    }
    trees_ = forest_.roots;
    std::map<int64_t, Integers> groups;
    for (const int64_t root : trees_) {
      depth_ = std::max(depth_, depths[root]);
      groups[targets[root] == kNone ? 0 : targets[root]].push_back(root);
    }
    const auto longest = std::ranges::max(map(groups, [](auto& one) { return one.second.size(); }));
    is_grouped_ = !groups.contains(kSeveral) &&
                  std::cmp_less_equal(forest_.targets, 2 * trees_.size() / longest);
    if (!is_grouped_) return;
    trees_.clear();
    for (int64_t target = 0; target < forest_.targets; ++target) {
      groups[target].resize(longest, -1);
      trees_ = concat(std::move(trees_), groups[target]);
    }
  }

  /// Adds the tree's slots level by level, and returns the root's.
  int64_t add_tree(int64_t root) {
    const int64_t first = std::ssize(slots_);
    slots_.push_back(root);
    for (size_t slot = first; slot < slots_.size(); ++slot) {
      const int64_t number = slots_[slot];
      const Forest::Node& node = node_at(number);
      if (node.is_leaf() || first_child_[number] >= 0) continue;
      first_child_[number] = std::ssize(slots_);
      slots_.push_back(node.nan_goes_low ? node.high : node.low);
      slots_.push_back(node.nan_goes_low ? node.low : node.high);
      columns_.try_emplace({node.feature, node.nan_goes_low}, std::ssize(columns_));
    }
    return first;
  }

  const Forest::Node& node_at(int64_t number) const {
    static const Forest::Node empty;
    return number < 0 ? empty : forest_.nodes[number];
  }

  /// The threshold for the column that the split reads.
  double threshold_of(const Forest::Node& node) const {
    if (!node.nan_goes_low) return node.threshold;
    if (std::isnan(node.threshold)) return HUGE_VAL;
    if (node.threshold == HUGE_VAL) return NAN;
    return type_ == DType::Float64 ? std::nextafter(-node.threshold, -HUGE_VAL)
                                   : std::nextafter(static_cast<float>(-node.threshold), -HUGE_VALF);
  }

  Value gather_columns(Builder& b, Value x, const Expr& first, const Expr& count) const {
    const int64_t width = std::ssize(columns_);
    Integers features(width);
    Reals signs(width);
    for (const auto& [source, column] : columns_) {
      features[column] = source.first;
      signs[column] = source.second ? -1 : 1;
    }
    const Value which = table(b, DType::Int32, {width}, features);
    const Value sign = table(b, type_, {width}, signs);
    return b.compute({count, width}, [&](const Exprs& at) {
      return b.load(x, {first + at[0], to_index(b.load(which, {at[1]}))}) * b.load(sign, {at[1]});
    });
  }

  Value walk(Builder& b, Value columns, Value slots, int64_t steps) const {
    // One word holds a slot's column, and above it the second child.
    const auto bits = static_cast<int>(std::bit_width(columns_.size() - 1));
    const DType type = slots_.size() << bits >> 31 == 0 ? DType::Int32 : DType::Int64;
    Integers words;
    Reals thresholds;
    for (const int64_t number : slots_) {
      const Forest::Node& node = node_at(number);
      words.push_back(node.is_leaf() ? std::ssize(words) << bits
                                     : (first_child_[number] + 1) << bits |
                                           columns_.at({node.feature, node.nan_goes_low}));
      thresholds.push_back(node.is_leaf() ? NAN : threshold_of(node));
    }
    const Value word_table = table(b, type, {std::ssize(words)}, words);
    const Value threshold_table = table(b, type_, {std::ssize(words)}, thresholds);
    return b.compute(b.shape(slots), [&](const Exprs& at) {
      Expr slot = b.load(slots, at);
      for (int64_t step = 0; step < steps; ++step) {
        const Expr word = b.load(word_table, {to_index(slot)});
        const Expr column = cast(DType::Int32, word & integer(type, (int64_t{1} << bits) - 1));
        const Expr is_first = b.load(columns, {at[1], to_index(column)}) <=
                              b.load(threshold_table, {to_index(slot)});
        slot = cast(DType::Int32, binary(Kind::ShiftRight, word, integer(type, bits))) -
               cast(DType::Int32, is_first);
      }
      return slot;
    });
  }

  Value reduce_weights(Builder& b, Value slots) const {
    const int64_t width = is_grouped_ ? 1 : forest_.targets;
    if (std::ssize(slots_) > kLargestTable / width)
      unsupported("its leaves hold more than {} weights", kLargestTable);
    const Expr nothing = identity(reducer_, type_);
    Reals weights(slots_.size() * width, nothing.as_real().value());
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      for (const auto& [target, weight] : node_at(slots_[slot]).weights) {
        double& own = weights[slot * width + (is_grouped_ ? 0 : target)];
        own = reducer_ == Reducer::Sum   ? own + weight
              : reducer_ == Reducer::Min ? std::min(own, weight)
                                         : std::max(own, weight);
      }
    }
    const Value all = table(b, type_, {std::ssize(slots_), width}, weights);
    const int64_t each = is_grouped_ ? trees() / forest_.targets : trees();
    const Value totals = b.reduce(
        reducer_, {forest_.targets, b.shape(slots)[1]}, {each}, [&](const Exprs& at, const Exprs& k) {
          const Expr slot = b.load(slots, {is_grouped_ ? at[0] * each + k[0] : k[0], at[1]});
          return b.load(all, {to_index(slot), is_grouped_ ? 0 : at[0]});
        });
    return b(ops::Transpose{{1, 0}}, {totals});
  }

  const Forest& forest_;
  DType type_;
  Reducer reducer_;
  int64_t depth_ = 0;
  bool is_grouped_ = false;
  /// The root of each tree, as a node and as a slot.
  Integers trees_;
  Integers roots_;
  /// The node in each slot, and by node the slot of its first child.
  Integers slots_;
  Integers first_child_;
  /// By a feature and whether it is negated, the column that holds it.
  std::map<std::pair<int64_t, bool>, int64_t> columns_;
};

}  // namespace

Value evaluate_forest(Builder& b, const Forest& forest, Value x, Reducer reducer) {
  constexpr int64_t kSlotsOfABlock = 1 << 17;
  constexpr int64_t kFewestRows = 64;
  const Walker walker(forest, b.dtype(x), reducer);
  const Shape shape = b.shape(x);
  b.require(walker.features() <= shape[1],
            Message("it reads {} features, but has {}", walker.features(), shape[1]));
  const int64_t block = round_up(ceil_div(kSlotsOfABlock, walker.trees()), kFewestRows);
  if (shape[0].bounds().high <= block) return walker.evaluate(b, x, 0, shape[0]);
  const auto one_block = [&](Builder& body, const Expr& i, const Values& earlier) {
    const Value own =
        walker.evaluate(body, body.capture(x), i * block, clamp(shape[0] - i * block, 0, block));
    return ops::LoopValues{{body(ops::Concat{0}, {earlier[0], own})}};
  };
  const Value none = ops::zeros_of(b, b.dtype(x), {0, forest.targets});
  const Value all = ops::build_loop(b, ceil_div(shape[0], block), {none}, one_block).carried[0];
  return b(ops::Reshape{{shape[0], forest.targets}}, {all});
}

}  // namespace tenon::onnx::ml
