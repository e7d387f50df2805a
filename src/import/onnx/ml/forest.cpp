// Trees are evaluated without branches. Vectors run along the rows, or for a few rows along the
// trees.
//
//   for each block of rows
//     columns[row, c] = the features that the splits read
//     for each tree and row: slot = the leaf that the row reaches
//     result[row, target] = reduce over the trees of weight[slot, target]
//
// Small trees take QuickScorer's method (Lucchese et al., 2015), which needs no gathers:
//
//   leaves = a bit for each leaf, in order
//   for each split that fails: clear the bits of its first child's leaves
//   slot = the lowest bit that is left
//
// Larger ones are walked:
//
//   repeat as often as the trees are deep             # a leaf leads to itself
//     slot = second_child[slot] - (columns[row, column[slot]] <= threshold[slot])
//
// A NaN fails the comparison. A split that must send it the other way reads the negated feature.

#include "import/onnx/ml/forest.h"

#include <bit>
#include <cmath>

#include "import/onnx/ml/common.h"
#include "ops/control.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "support/error.h"

namespace tenon::onnx::ml {
namespace {

constexpr int64_t kMostMaskedLeaves = 32;
/// The steps of one kernel. Deeper trees take a loop of such kernels.
constexpr int64_t kMostSteps = 8;
constexpr int64_t kLargestTable = int64_t{1} << 28;
/// The root of a tree that has no weights.
constexpr int64_t kEmpty = -1;

Expr to_index(const Expr& x) { return cast(DType::Index, x); }

/// Some rows of the input, and the order of the axes of what is computed for each tree and row.
struct Block {
  Exprs pair(const Expr& other, const Expr& row) const {
    return has_few_rows ? Exprs{row, other} : Exprs{other, row};
  }
  const Expr& tree(const Exprs& at) const { return at[has_few_rows ? 1 : 0]; }
  const Expr& row(const Exprs& at) const { return at[has_few_rows ? 0 : 1]; }

  Builder& b;
  Value x;
  Expr first;
  Expr count;
  bool has_few_rows;
};

class Evaluator {
 public:
  Evaluator(const Forest& forest, DType type, Reducer reducer)
      : forest_(forest), type_(type), reducer_(reducer) {
    arrange_trees();
    is_masked() ? make_masks() : make_links();
    make_columns();
    make_weights();
  }

  int64_t trees() const { return std::ssize(trees_); }
  int64_t features() const { return columns_.empty() ? 0 : columns_.rbegin()->first.first + 1; }

  Value evaluate(const Block& block) const {
    Builder& b = block.b;
    const Value slots = is_masked() ? mask_leaves(block) : walk(block);
    const Value weights = b.constant(weights_.value());
    const int64_t each = is_grouped_ ? trees() / forest_.targets : trees();
    const Value totals =
        b.reduce(reducer_, block.pair(forest_.targets, block.count), {each},
                 [&](const Exprs& at, const Exprs& k) {
                   const Expr& target = block.tree(at);
                   const Expr tree = is_grouped_ ? target * each + k[0] : k[0];
                   const Expr slot = b.load(slots, block.pair(tree, block.row(at)));
                   return b.load(weights, {to_index(slot), is_grouped_ ? 0 : target});
                 });
    return block.has_few_rows ? totals : b(ops::Transpose{{1, 0}}, {totals});
  }

 private:
  bool is_masked() const { return leaves_ <= kMostMaskedLeaves; }

  /// If each tree has one target, as in boosting, orders the trees by target, and gives all targets
  /// equally many.
  void arrange_trees() {
    constexpr int64_t kNone = -1;
    constexpr int64_t kSeveral = -2;
    struct Subtree {
      int64_t target = kNone;
      int64_t depth = 0;
      int64_t leaves = 1;
    };
    const auto join = [](int64_t x, int64_t y) {
      return x == kNone || x == y ? y : y == kNone ? x : kSeveral;
    };
    std::vector<Subtree> subtrees;
    for (const Forest::Node& node : forest_.nodes) {
      Subtree own;
      if (!node.is_leaf()) {
        const Subtree& low = subtrees[node.low];
        const Subtree& high = subtrees[node.high];
        own = {join(low.target, high.target), 1 + std::max(low.depth, high.depth),
               std::min(low.leaves + high.leaves, kLargestSize)};
      }
      for (const auto& [target, weight] : node.weights) own.target = join(own.target, target);
      subtrees.push_back(own);
    }
    trees_ = forest_.roots;
    std::map<int64_t, Integers> groups;
    for (const int64_t root : trees_) {
      const Subtree& tree = subtrees[root];
      depth_ = std::max(depth_, tree.depth);
      leaves_ = std::max(leaves_, tree.leaves);
      groups[tree.target == kNone ? 0 : tree.target].push_back(root);
    }
    const auto longest = std::ranges::max(map(groups, [](auto& one) { return one.second.size(); }));
    is_grouped_ = !groups.contains(kSeveral) &&
                  std::cmp_less_equal(forest_.targets, 2 * trees_.size() / longest);
    if (!is_grouped_) return;
    trees_.clear();
    for (int64_t target = 0; target < forest_.targets; ++target) {
      groups[target].resize(longest, kEmpty);
      trees_ = concat(std::move(trees_), groups[target]);
    }
  }

  const Forest::Node& node_at(int64_t number) const {
    static const Forest::Node empty;
    return number == kEmpty ? empty : forest_.nodes[number];
  }

  /// The child for a column that is at most the threshold, and then the other.
  static std::array<int64_t, 2> children_of(const Forest::Node& node) {
    return node.nan_goes_low ? std::array{node.high, node.low} : std::array{node.low, node.high};
  }

  int64_t column_of(const Forest::Node& node) {
    return columns_.try_emplace({node.feature, node.nan_goes_low}, std::ssize(columns_))
        .first->second;
  }

  double threshold_of(const Forest::Node& node) const {
    if (!node.nan_goes_low) return node.threshold;
    if (std::isnan(node.threshold)) return HUGE_VAL;
    if (node.threshold == HUGE_VAL) return NAN;
    if (type_ == DType::Float64) return std::nextafter(-node.threshold, -HUGE_VAL);
    return std::nextafter(static_cast<float>(-node.threshold), -HUGE_VALF);
  }

  /// Each tree has `leaves_` slots, and a column in each table, which has a row for each split.
  void make_masks() {
    const int64_t size = (leaves_ - 1) * trees();
    Integers columns(size);
    Reals thresholds(size);
    Integers masks(size, -1);
    for (int64_t tree = 0; tree < trees(); ++tree) {
      int64_t splits = 0;
      // Returns the bits of the node's leaves.
      const std::function<int64_t(int64_t)> visit = [&](int64_t number) {
        const Forest::Node& node = node_at(number);
        if (node.is_leaf()) {
          slots_.push_back(number);
          return int64_t{1} << (std::ssize(slots_) - 1 - tree * leaves_);
        }
        const int64_t place = splits++ * trees() + tree;
        columns[place] = column_of(node);
        thresholds[place] = threshold_of(node);
        const int64_t first = visit(children_of(node)[0]);
        masks[place] = ~first;
        return first | visit(children_of(node)[1]);
      };
      visit(trees_[tree]);
      slots_.resize((tree + 1) * leaves_, kEmpty);
    }
    const Integers shape{leaves_ - 1, trees()};
    words_ = tensor_from(DType::Int32, shape, columns);
    thresholds_ = tensor_from(type_, shape, thresholds);
    masks_ = tensor_from(DType::UInt32, shape, masks);
  }

  /// The first slots are the roots, and a split's children are neighbours. A slot's word holds its
  /// column, and above that its second child.
  void make_links() {
    slots_ = trees_;
    Integers second_child(forest_.nodes.size(), -1);
    const auto add_children = [&](int64_t number) {
      const Forest::Node& node = node_at(number);
      if (node.is_leaf() || second_child[number] >= 0) return;
      column_of(node);
      std::ranges::copy(children_of(node), std::back_inserter(slots_));
      second_child[number] = std::ssize(slots_) - 1;
    };
    size_t next = slots_.size();
    for (const int64_t root : trees_) {
      for (add_children(root); next < slots_.size(); ++next) add_children(slots_[next]);
    }
    column_bits_ = static_cast<int>(std::bit_width(columns_.size() - 1));
    Integers words;
    Reals thresholds;
    for (const int64_t number : slots_) {
      const Forest::Node& node = node_at(number);
      words.push_back(node.is_leaf() ? std::ssize(words) << column_bits_
                                     : (second_child[number] << column_bits_) | column_of(node));
      thresholds.push_back(node.is_leaf() ? NAN : threshold_of(node));
    }
    const bool fits = std::in_range<int32_t>(slots_.size() << column_bits_);
    words_ = tensor_from(fits ? DType::Int32 : DType::Int64, {std::ssize(words)}, words);
    thresholds_ = tensor_from(type_, {std::ssize(words)}, thresholds);
  }

  void make_columns() {
    const int64_t width = std::ssize(columns_);
    Integers features(width);
    Reals signs(width);
    for (const auto& [source, column] : columns_) {
      features[column] = source.first;
      signs[column] = source.second ? -1 : 1;
    }
    features_ = tensor_from(DType::Int32, {width}, features);
    signs_ = tensor_from(type_, {width}, signs);
  }

  void make_weights() {
    const int64_t width = is_grouped_ ? 1 : forest_.targets;
    if (std::ssize(slots_) > kLargestTable / width)
      unsupported("its leaves hold more than {} weights", kLargestTable);
    Reals weights(slots_.size() * width, identity(reducer_, type_).as_real().value());
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      for (const auto& [target, weight] : node_at(slots_[slot]).weights) {
        double& own = weights[slot * width + (is_grouped_ ? 0 : target)];
        own = reducer_ == Reducer::Sum   ? own + weight
              : reducer_ == Reducer::Min ? std::min(own, weight)
                                         : std::max(own, weight);
      }
    }
    weights_ = tensor_from(type_, {std::ssize(slots_), width}, weights);
  }

  Value gather_columns(const Block& block) const {
    Builder& b = block.b;
    const Value features = b.constant(features_.value());
    const Value signs = b.constant(signs_.value());
    return b.compute(block.pair(columns_.size(), block.count), [&](const Exprs& at) {
      const Expr& column = block.tree(at);
      const Exprs place{block.first + block.row(at), to_index(b.load(features, {column}))};
      return b.load(block.x, place) * b.load(signs, {column});
    });
  }

  Value mask_leaves(const Block& block) const {
    Builder& b = block.b;
    const Value columns = gather_columns(block);
    const Value words = b.constant(words_.value());
    const Value thresholds = b.constant(thresholds_.value());
    const Value masks = b.constant(masks_.value());
    return b.compute(block.pair(trees(), block.count), [&](const Exprs& at) {
      const Expr all = integer(DType::UInt32, -1);
      Expr leaves = all;
      for (int64_t split = 0; split < leaves_ - 1; ++split) {
        const Exprs place{split, block.tree(at)};
        const Expr x = b.load(columns, block.pair(to_index(b.load(words, place)), block.row(at)));
        const Expr passes = all * cast(DType::UInt32, x <= b.load(thresholds, place));
        leaves = leaves & (b.load(masks, place) | passes);
      }
      const Expr lowest = unary(Kind::PopCount, (!leaves) & (leaves - 1));
      return cast(DType::Int32, block.tree(at) * leaves_) + cast(DType::Int32, lowest);
    });
  }

  Value walk(const Block& block) const {
    Builder& b = block.b;
    const Values operands{gather_columns(block), b.constant(words_.value()),
                          b.constant(thresholds_.value())};
    const int64_t rounds = ceil_div(depth_, kMostSteps);
    const int64_t steps = ceil_div(depth_, rounds);
    const Value roots = b.compute(block.pair(trees(), block.count), [&](const Exprs& at) {
      return cast(DType::Int32, block.tree(at));
    });
    if (rounds == 1) return descend(b, block, operands, roots, steps);
    const auto round = [&](Builder& body, const Expr& /*iteration*/, const Values& carried) {
      const Values own = map(operands, [&](Value value) { return body.capture(value); });
      return ops::LoopValues{{descend(body, block, own, carried[0], steps)}};
    };
    return ops::build_loop(b, rounds, {roots}, round).carried[0];
  }

  /// `operands` are the columns, the words and the thresholds.
  Value descend(Builder& b, const Block& block, const Values& operands, Value slots,
                int64_t steps) const {
    const DType type = b.dtype(operands[1]);
    return b.compute(b.shape(slots), [&](const Exprs& at) {
      Expr slot = b.load(slots, at);
      for (int64_t step = 0; step < steps; ++step) {
        const Expr word = b.load(operands[1], {to_index(slot)});
        const Expr column = word & integer(type, (int64_t{1} << column_bits_) - 1);
        const Expr x = b.load(operands[0], block.pair(to_index(column), block.row(at)));
        slot = cast(DType::Int32, binary(Kind::ShiftRight, word, integer(type, column_bits_))) -
               cast(DType::Int32, x <= b.load(operands[2], {to_index(slot)}));
      }
      return slot;
    });
  }

  const Forest& forest_;
  DType type_;
  Reducer reducer_;
  /// The most that a tree has.
  int64_t depth_ = 0;
  int64_t leaves_ = 1;
  bool is_grouped_ = false;
  /// The node at the root of each tree, and in each slot.
  Integers trees_;
  Integers slots_;
  /// By a feature and whether it is negated, the column that holds it.
  std::map<std::pair<int64_t, bool>, int64_t> columns_;
  int column_bits_ = 0;

  std::optional<Tensor> features_;
  std::optional<Tensor> signs_;
  std::optional<Tensor> words_;
  std::optional<Tensor> thresholds_;
  std::optional<Tensor> masks_;
  std::optional<Tensor> weights_;
};

}  // namespace

Value evaluate_forest(Builder& b, const Forest& forest, Value x, Reducer reducer) {
  constexpr int64_t kSlotsOfABlock = 1 << 16;
  constexpr int64_t kRowsOfATile = 64;
  constexpr int64_t kFewRows = 8;
  const Evaluator evaluator(forest, b.dtype(x), reducer);
  const Expr rows = b.shape(x)[0];
  const Expr width = b.shape(x)[1];
  b.require(evaluator.features() <= width,
            Message("it reads {} features, but has {}", evaluator.features(), width));
  const int64_t block = round_up(ceil_div(kSlotsOfABlock, evaluator.trees()), kRowsOfATile);
  const auto few = [&](Builder& branch) {
    return Values{evaluator.evaluate({branch, branch.capture(x), 0, rows, true})};
  };
  const auto many = [&](Builder& branch) {
    const Value all = branch.capture(x);
    const auto one_block = [&](Builder& body, const Expr& i, const Values& earlier) {
      const Value own = evaluator.evaluate(
          {body, body.capture(all), i * block, clamp(rows - i * block, 0, block), false});
      return ops::LoopValues{{body(ops::Concat{0}, {earlier[0], own})}};
    };
    const Value none = ops::zeros_of(branch, b.dtype(x), {0, forest.targets});
    const Values done = ops::build_loop(branch, ceil_div(rows, block), {none}, one_block).carried;
    return Values{branch(ops::Reshape{{rows, forest.targets}}, done)};
  };
  return ops::build_if(b, rows < kFewRows, few, many)[0];
}

}  // namespace tenon::onnx::ml
