// Reads the tree ensembles of `ai.onnx.ml` into a `Forest`.

#include <cmath>
#include <ranges>
#include <set>

#include "import/onnx/converters.h"
#include "import/onnx/ml/common.h"
#include "import/onnx/ml/forest.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "support/error.h"
#include "support/order.h"

namespace tenon::onnx {
namespace ml {
namespace {

/// In the order of TreeEnsemble's numbers for them.
enum class Mode : uint8_t { AtMost, Below, AtLeast, Above, Equal, Unequal, Member, Leaf };
enum class Aggregate : uint8_t { Average, Sum, Min, Max };

/// A node as the file has it.
struct FileNode {
  Mode mode = Mode::Leaf;
  int64_t feature = 0;
  /// The threshold, or the members of a set.
  Reals values = {};
  int64_t if_true = 0;
  int64_t if_false = 0;
  bool nan_is_true = false;
  std::vector<std::pair<int64_t, double>> weights = {};
};

struct FileForest {
  std::vector<FileNode> nodes;
  Integers roots;
};

/// Rewrites each comparison as splits of the one kind that a `Forest` has.
class Normalizer {
 public:
  Normalizer(FileForest file, DType type) : file_(std::move(file)), type_(type) {}

  Forest run(int64_t targets) && {
    forest_.targets = targets;
    std::vector<FileNode>& nodes = file_.nodes;
    const auto checked = [&](int64_t node) {
      if (node < 0 || node >= std::ssize(nodes)) model_error("it has no node {}", node);
      return static_cast<size_t>(node);
    };
    const auto order = dependency_order(map(nodes, [&](const FileNode& node) {
      return node.mode == Mode::Leaf ? std::vector<size_t>()
                                     : std::vector{checked(node.if_true), checked(node.if_false)};
    }));
    if (order.size() != nodes.size()) model_error("a tree has a cycle");
    for (const size_t i : std::views::reverse(order)) merge_equalities(nodes[i]);
    made_.resize(nodes.size());
    for (const size_t i : order) {
      if (!absorbed_.contains(i)) made_[i] = add(nodes[i]);
    }
    forest_.roots = map(file_.roots, [&](int64_t root) { return made_[checked(root)]; });
    return std::move(forest_);
  }

 private:
  /// Exporters write a categorical split as a chain of equalities, which becomes one set.
  void merge_equalities(FileNode& node) {
    const auto is_set = [](const FileNode& one) {
      return one.mode == Mode::Equal || one.mode == Mode::Member;
    };
    if (absorbed_.contains(&node - file_.nodes.data())) return;
    while (is_set(node)) {
      const FileNode& next = file_.nodes[node.if_false];
      if (!is_set(next) || next.feature != node.feature || next.if_true != node.if_true ||
          parents_of(node.if_false) > 1)
        break;
      absorbed_.insert(node.if_false);
      node.values = concat(std::move(node.values), next.values);
      node.nan_is_true |= next.nan_is_true;
      node.if_false = next.if_false;
    }
  }

  int64_t parents_of(int64_t node) {
    if (parents_.empty()) {
      parents_.resize(file_.nodes.size());
      for (const int64_t root : file_.roots) {
        if (root >= 0 && root < std::ssize(parents_)) ++parents_[root];
      }
      for (const FileNode& one : file_.nodes) {
        if (one.mode == Mode::Leaf) continue;
        ++parents_[one.if_true];
        ++parents_[one.if_false];
      }
    }
    return parents_[node];
  }

  /// The largest number of the features' type that is at most `value`, or NaN if there is none.
  double at_most(double value) const {
    if (type_ == DType::Float64) return value;
    const auto nearest = static_cast<float>(value);
    return nearest > value ? std::nextafter(nearest, -HUGE_VALF) : nearest;
  }

  double below(double value) const {
    return value == -HUGE_VAL ? NAN : at_most(std::nextafter(value, -HUGE_VAL));
  }

  int64_t push(Forest::Node node) {
    forest_.nodes.push_back(std::move(node));
    return std::ssize(forest_.nodes) - 1;
  }

  int64_t add(const FileNode& node) {
    if (node.mode == Mode::Leaf) {
      for (const auto& [target, weight] : node.weights) {
        if (target < 0 || target >= forest_.targets) model_error("it has no target {}", target);
      }
      return push({.weights = node.weights});
    }
    if (node.feature < 0) model_error("it has no feature {}", node.feature);
    const int64_t yes = made_[node.if_true];
    const int64_t no = made_[node.if_false];
    const bool nan = node.nan_is_true;
    if (node.mode == Mode::Member || node.mode == Mode::Equal)
      return add_set(node, yes, no, nan ? yes : no);
    if (node.mode == Mode::Unequal) return add_set(node, no, yes, yes);
    const double value = node.values[0];
    const bool includes = node.mode == Mode::AtMost || node.mode == Mode::Above;
    const double threshold = includes ? at_most(value) : below(value);
    // Nothing compares as true with NaN.
    if (node.mode <= Mode::Below || std::isnan(value))
      return push({node.feature, threshold, yes, no, nan});
    return push({node.feature, threshold, no, yes, !nan});
  }

  /// A binary search among the intervals into which the members cut the line.
  int64_t add_set(const FileNode& node, int64_t inside, int64_t outside, int64_t for_nan) {
    std::set<double> members;
    for (const double value : node.values) {
      if (at_most(value) == value) members.insert(value);
    }
    // Interval `i` ends at `ends[i]`, and every second one is a member.
    Reals ends;
    for (const double member : members) ends.insert(ends.end(), {below(member), member});
    const std::function<int64_t(size_t, size_t)> search = [&](size_t first, size_t last) {
      if (first == last) return first % 2 == 1 ? inside : outside;
      const size_t middle = (first + last) / 2;
      const int64_t low = search(first, middle);
      return push({node.feature, ends[middle], low, search(middle + 1, last)});
    };
    // A NaN goes high at each split, and so ends outside.
    const int64_t root = search(0, ends.size());
    return for_nan == outside ? root : push({node.feature, HUGE_VAL, root, for_nan});
  }

  FileForest file_;
  DType type_;
  Forest forest_;
  Integers made_;
  Integers parents_;
  std::set<size_t> absorbed_;
};

void require_length(size_t wanted, std::initializer_list<size_t> lengths, std::string_view prefix) {
  if (std::ranges::any_of(lengths, [&](size_t length) { return length != wanted; }))
    model_error("its attributes {}_* differ in length", prefix);
}

/// Reads the attributes that both forms of ensemble have for each node.
std::vector<FileNode> read_splits(Call& call, std::string_view thresholds) {
  reals_of(call, "nodes_hitrates");  // They are hints.
  const Integers features = call.integers("nodes_featureids");
  const Reals values = reals_of(call, thresholds);
  const Integers trues = call.integers("nodes_truenodeids");
  const Integers falses = call.integers("nodes_falsenodeids");
  Integers nans = call.integers("nodes_missing_value_tracks_true", {});
  if (nans.empty()) nans.resize(features.size());
  require_length(features.size(), {values.size(), trues.size(), falses.size(), nans.size()},
                 "nodes");
  return map(iota(0, std::ssize(features)), [&](int64_t i) {
    return FileNode{Mode::Leaf, features[i], {values[i]}, trues[i], falses[i], nans[i] != 0};
  });
}

/// Reads the older form, in which a node goes by its tree's id and its own. `prefix` starts the
/// names of the leaves' attributes.
FileForest read_by_ids(Call& call, std::string_view prefix) {
  constexpr std::array<std::string_view, 8> kModes{"BRANCH_LEQ",    "BRANCH_LT", "BRANCH_GTE",
                                                   "BRANCH_GT",     "BRANCH_EQ", "BRANCH_NEQ",
                                                   "BRANCH_MEMBER", "LEAF"};
  FileForest file{read_splits(call, "nodes_values"), {}};
  const Integers trees = call.integers("nodes_treeids");
  const Integers ids = call.integers("nodes_nodeids");
  const auto modes = call.strings("nodes_modes");
  require_length(file.nodes.size(), {trees.size(), ids.size(), modes.size()}, "nodes");
  std::map<std::pair<int64_t, int64_t>, int64_t> positions;
  std::set<int64_t> started;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    if (!positions.try_emplace({trees[i], ids[i]}, i).second)
      model_error("tree {} has two nodes {}", trees[i], ids[i]);
    if (started.insert(trees[i]).second) file.roots.push_back(i);
  }
  const auto position = [&](int64_t tree, int64_t id) {
    const auto found = positions.find({tree, id});
    if (found == positions.end()) model_error("tree {} has no node {}", tree, id);
    return found->second;
  };
  for (size_t i = 0; i < ids.size(); ++i) {
    FileNode& node = file.nodes[i];
    const auto* mode = std::ranges::find(kModes, modes[i]);
    if (mode == kModes.end() || *mode == "BRANCH_MEMBER")
      model_error("a node's mode is {}", quote(modes[i]));
    node.mode = static_cast<Mode>(mode - kModes.begin());
    if (node.mode == Mode::Leaf) continue;
    node.if_true = position(trees[i], node.if_true);
    node.if_false = position(trees[i], node.if_false);
  }
  const Integers leaf_trees = call.integers(text("{}_treeids", prefix));
  const Integers leaves = call.integers(text("{}_nodeids", prefix));
  const Integers targets = call.integers(text("{}_ids", prefix));
  const Reals weights = reals_of(call, text("{}_weights", prefix));
  require_length(leaves.size(), {leaf_trees.size(), targets.size(), weights.size()}, prefix);
  for (size_t i = 0; i < leaves.size(); ++i)
    file.nodes[position(leaf_trees[i], leaves[i])].weights.emplace_back(targets[i], weights[i]);
  return file;
}

/// Reads TreeEnsemble's form, in which splits and leaves are numbered apart.
FileForest read_by_positions(Call& call) {
  FileForest file{read_splits(call, "nodes_splits"), call.integers("tree_roots")};
  const int64_t splits = std::ssize(file.nodes);
  const Reals modes = reals_of(call, "nodes_modes");
  const Integers true_leaves = call.integers("nodes_trueleafs");
  const Integers false_leaves = call.integers("nodes_falseleafs");
  require_length(splits, {modes.size(), true_leaves.size(), false_leaves.size()}, "nodes");
  const Integers targets = call.integers("leaf_targetids");
  const Reals weights = reals_of(call, "leaf_weights");
  require_length(targets.size(), {weights.size()}, "leaf");
  const auto child = [&](int64_t id, int64_t is_leaf) {
    if (id < 0 || id >= (is_leaf != 0 ? std::ssize(targets) : splits))
      model_error("it has no node {}", id);
    return is_leaf != 0 ? splits + id : id;
  };
  const Reals members = reals_of(call, "membership_values");
  auto next = members.begin();
  for (int64_t i = 0; i < splits; ++i) {
    FileNode& node = file.nodes[i];
    const bool is_known = modes[i] >= 0 && modes[i] <= static_cast<int>(Mode::Member);
    if (!is_known) model_error("a node's mode is {}", modes[i]);
    node.mode = static_cast<Mode>(static_cast<int>(modes[i]));
    node.if_true = child(node.if_true, true_leaves[i]);
    node.if_false = child(node.if_false, false_leaves[i]);
    if (node.mode != Mode::Member) continue;
    const auto end = std::find_if(next, members.end(), [](double x) { return std::isnan(x); });
    node.values.assign(next, end);
    next = end == members.end() ? end : end + 1;
  }
  for (size_t i = 0; i < targets.size(); ++i)
    file.nodes.push_back({.weights = {{targets[i], weights[i]}}});
  return file;
}

/// Each row's scores, with `base` added. They are float64 for such features, and else float32.
Value scores_of(Call& call, FileForest file, int64_t targets, Aggregate aggregate,
                const Reals& base) {
  Builder& b = call.b;
  const DType type = b.dtype(call.input(0)) == DType::Float64 ? DType::Float64 : DType::Float32;
  const Forest forest = Normalizer(std::move(file), type).run(targets);
  if (forest.roots.empty()) model_error("it has no trees");
  const Reducer reducer = aggregate == Aggregate::Min   ? Reducer::Min
                          : aggregate == Aggregate::Max ? Reducer::Max
                                                        : Reducer::Sum;
  const Value totals = evaluate_forest(b, forest, feature_rows(call, type), reducer);
  if (!base.empty() && std::ssize(base) != targets)
    model_error("it has {} base values for {} targets", base.size(), targets);
  const Value offsets = base.empty() ? b.scalar(real(type, 0)) : table(b, type, {targets}, base);
  return ops::map_elements(b, {totals, offsets}, [&](const Exprs& x) {
    if (aggregate == Aggregate::Average) return x[0] / forest.roots.size() + x[1];
    // As in ONNX Runtime, the extreme of no weights is 0, whatever the base.
    return select(boolean(reducer != Reducer::Sum) & equal(x[0], identity(reducer, type)), 0,
                  x[0] + x[1]);
  });
}

Value regressor(Call& call) {
  using enum Aggregate;
  const auto aggregate = call.choose<Aggregate>(
      "aggregate_function", {{"SUM", Sum}, {"AVERAGE", Average}, {"MIN", Min}, {"MAX", Max}});
  const Value scores = scores_of(call, read_by_ids(call, "target"), call.positive_size("n_targets"),
                                 aggregate, reals_of(call, "base_values"));
  return call.b(ops::Cast{DType::Float32}, {transformed(call.b, scores, post_transform(call))});
}

Items classifier(Call& call) {
  Builder& b = call.b;
  const Item labels = class_labels(call, "classlabels_int64s");
  const int64_t classes = b.as_constant(labels.tensor)->size();
  const Transform transform = post_transform(call);
  FileForest file = read_by_ids(call, "class");
  Reals base = reals_of(call, "base_values");
  const Integers ids = call.integers("class_ids");
  if (classes != 2 || std::set(ids.begin(), ids.end()).size() != 1) {
    const Value scores = scores_of(call, std::move(file), classes, Aggregate::Sum, base);
    return {labels_at(b, labels, best_classes(b, scores)),
            b(ops::Cast{DType::Float32}, {transformed(b, scores, transform)})};
  }
  // With two classes, exporters give only the second one's score, under either id.
  bool is_probability = transform == Transform::None;
  for (FileNode& node : file.nodes) {
    for (auto& [target, weight] : node.weights) {
      target = 0;
      is_probability &= weight >= 0;
    }
  }
  if (base.size() == 2) base = {base[ids[0] == 0 ? 0 : 1]};
  const Value score = scores_of(call, std::move(file), 1, Aggregate::Sum, base);
  return binary_outputs(b, labels, score, transform, is_probability);
}

template <typename Choice>
Choice numbered(Call& call, std::string_view attribute, Choice otherwise, Choice last) {
  const int64_t number = call.integer(attribute, static_cast<int64_t>(otherwise));
  if (number < 0 || number > static_cast<int64_t>(last)) model_error("{} is {}", attribute, number);
  return static_cast<Choice>(number);
}

Value ensemble(Call& call) {
  const Value scores =
      scores_of(call, read_by_positions(call), call.positive_size("n_targets"),
                numbered(call, "aggregate_function", Aggregate::Sum, Aggregate::Max), {});
  return transformed(call.b, scores,
                     numbered(call, "post_transform", Transform::None, Transform::Probit));
}

}  // namespace
}  // namespace ml

Converters ml_tree_converters() {
  return {
      {"ai.onnx.ml.TreeEnsemble", 1, ml::ensemble},
      taking_narrow({"ai.onnx.ml.TreeEnsembleClassifier", 1, ml::classifier}),
      taking_narrow({"ai.onnx.ml.TreeEnsembleRegressor", 1, ml::regressor}),
  };
}

}  // namespace tenon::onnx
