// A large batch makes each layer's result too large for the caches. So the first layers, whose
// activations outweigh their weights, take the batch in pieces:
//
//   for each piece of the batch
//     compute those layers, for the piece alone
//     append the results that later layers read
//
// A formula joins the loop if each item of the batch reads only its own part of what the loop
// computes. What it reads from outside the loop, it reads as before.

#include <map>
#include <set>

#include "expr/arithmetic.h"
#include "expr/estimate.h"
#include "expr/walk.h"
#include "graph/thread_count.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// A piece's largest tensor takes this many bytes for each thread, and once more.
constexpr int64_t kBytesOfAThread = int64_t{2} << 20;

class BatchSplitter {
 public:
  BatchSplitter(Graph& graph, Expr batch) : graph_(graph), batch_(std::move(batch)) {}

  /// Returns whether it has made a loop.
  bool run() {
    size_t end = 0;
    while (end < graph_.nodes.size() && consider(graph_.nodes[end])) ++end;
    const size_t cut = choose_cut(end);
    if (cut > 0) build_loop(cut);
    return cut > 0;
  }

 private:
  bool is_inner(Value value) const { return rows_.contains(value.id); }
  bool is_inner(const Node& node) const {
    return !node.outputs.empty() && is_inner(node.outputs[0]);
  }

  Expr bytes_of_an_item(int id, const Expr& rows) const {
    const TensorType& type = graph_.types[id];
    return rows * product(drop(type.shape, 1)) * byte_size(type.dtype);
  }
  int64_t estimate_bytes(Value value) const {
    return is_inner(value) ? estimate_size(bytes_of_an_item(value.id, rows_.at(value.id))) : 0;
  }

  /// Puts the node in the loop or before it. Returns false if it must come after it.
  bool consider(const Node& node) {
    constexpr int64_t kFewestBytes = 16 << 10;
    const bool reads_inner =
        std::ranges::any_of(node.inputs, [&](Value one) { return is_inner(one); });
    const auto* formula = node.as<Formula>();
    if (formula == nullptr || formula->axes.empty()) return !reads_inner;
    const int id = node.outputs[0].id;
    const Expr rows = floor_div(formula->axes[0].extent(), batch_);
    if (rows == 0 || rows * batch_ != formula->axes[0].extent()) return !reads_inner;
    if (!reads_inner && (rows != 1 || estimate_size(bytes_of_an_item(id, rows)) < kFewestBytes))
      return true;
    const Expr item = axis("item", batch_);
    const Expr body = substitute(
        formula->body, {{formula->axes[0], item * rows + positions_of({axis("row", rows)})[0]}});
    for (const Expr& access : loads_in(body)) {
      const auto own = rows_.find(access.source());
      if (own != rows_.end() &&
          !in_range(access.operand(0) - item * own->second, own->second).is_true())
        return false;
    }
    rows_[id] = rows;
    return true;
  }

  /// For each value of the loop, the position of its last reader.
  std::map<int, size_t> last_readers() const {
    std::map<int, size_t> last;
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      for (const Value input : graph_.nodes[i].inputs) last[input.id] = i;
    }
    for (const Port& output : graph_.outputs) last[output.value.id] = graph_.nodes.size();
    std::erase_if(last, [&](const auto& one) { return !rows_.contains(one.first); });
    return last;
  }

  /// The loop ends before a product, or at `end`: wherever it keeps most bytes out of memory. Each
  /// piece reads the weights again, and what leaves the loop is copied. Gives 0 for no loop.
  size_t choose_cut(size_t end) const {
    constexpr int64_t kFewestProducts = 6;
    constexpr int64_t kCostOfACopy = 4;
    const Uses uses(graph_);
    const std::map<int, size_t> last = last_readers();
    int64_t largest = 1;
    for (const auto& [id, rows] : rows_) largest = std::max(largest, estimate_bytes({id}));
    const int64_t items = std::max<int64_t>(2 * kBytesOfAThread / largest, 1);
    if (batch_.bounds().high < 2 * items + 2 || items > kTypicalSize) return 0;
    std::pair<int64_t, size_t> best{0, 0};
    int64_t saved = 0;
    int64_t products = 0;
    std::vector<int64_t> ending(graph_.nodes.size() + 1);
    int64_t live = 0;
    for (size_t i = 0; i <= end; ++i) {
      const bool is_product =
          i < end && is_inner(graph_.nodes[i]) && graph_.nodes[i].as<Formula>()->contraction();
      if ((is_product || i == end) && products >= kFewestProducts)
        best = std::max(best, {saved - (kCostOfACopy * live), i});
      if (i == end) break;
      const Node& node = graph_.nodes[i];
      live -= ending[i];
      if (!is_inner(node)) continue;
      live += estimate_bytes(node.outputs[0]);
      ending[last.at(node.outputs[0].id)] += estimate_bytes(node.outputs[0]);
      if (!is_product) continue;
      ++products;
      for (const Value value : concat(node.inputs, node.outputs)) {
        const Tensor* weights = uses.constant(value);
        saved += weights != nullptr ? -std::ssize(weights->bytes()) / items : estimate_bytes(value);
      }
    }
    return best.second;
  }

  /// The formula for the `count` items from `first` on.
  Formula for_piece(Formula formula, const Expr& rows, const Expr& first, const Expr& count) const {
    const Expr own = axis(formula.axes[0].name(), count * rows);
    const Expr body = substitute(formula.body, {{formula.axes[0], first * rows + own}});
    formula.axes[0] = own;
    formula.body = rewrite_loads(body, [&](const Expr& access) {
      if (!is_inner(Value{access.source()})) return access;
      Exprs indices = access.operands();
      indices[0] = indices[0] - first * rows_.at(access.source());
      return load(access.type(), access.source(), indices);
    });
    return formula;
  }

  void build_loop(size_t cut) {
    const std::map<int, size_t> last = last_readers();
    const std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    for (const Node& node : drop(nodes, cut)) {
      if (is_inner(node)) rows_.erase(node.outputs[0].id);
    }
    Expr largest = 1;
    for (const auto& [id, rows] : rows_) largest = max(largest, bytes_of_an_item(id, rows));
    const Expr most = max(floor_div((thread_count() + 1) * kBytesOfAThread, largest), 1);
    const Expr pieces = ceil_div(batch_, most);
    const Origin origin = Origin::named("input", graph_.inputs[0].name);
    Node repeat{Loop{size_symbol("piece"), pieces, {}}, {}, {}, origin};
    auto& loop = std::get<Loop>(repeat.action);
    const Expr first = size_symbol("first");
    const Expr count = size_symbol(
        batch_.is_constant() ? "items" : batch_.name(),
        std::min(estimate_size(batch_), estimate_size(substitute(most, {{thread_count(), 1}}))));

    Graph body{.types = graph_.types};
    const auto start_of = [&](const Expr& piece) {
      return floor_div(piece * batch_, max(pieces, 1));
    };
    const Expr side = axis("side", 2);
    const Expr begin = start_of(loop.counter);
    const Formula range{
        {side},
        cast(DType::Int64, select(equal(side, 0), begin, start_of(loop.counter + 1) - begin))};
    const Value bounds = body.add_value(range.type());
    body.nodes = {{range, {}, {bounds}, origin}, {Read{}, {bounds}, {}, origin, {first, count}}};
    std::set<int> captured;
    for (Node node : take(nodes, cut)) {
      if (!is_inner(node)) {
        graph_.nodes.push_back(std::move(node));
        continue;
      }
      const Formula own =
          for_piece(*node.as<Formula>(), rows_.at(node.outputs[0].id), first, count);
      for (const Value input : node.inputs) {
        if (!is_inner(input)) captured.insert(input.id);
      }
      body.types[node.outputs[0].id] = own.type();
      node.action = own;
      body.nodes.push_back(std::move(node));
    }

    std::vector<Node> views;
    for (const auto& [id, rows] : rows_) {
      if (last.at(id) < cut) continue;
      const Exprs axes = make_axes("i", graph_.types[id].shape);
      TensorType type = graph_.types[id];
      type.shape[0] = 0;
      repeat.inputs.push_back(graph_.add_value(type));
      graph_.nodes.push_back({Formula{make_axes("i", type.shape), integer(type.dtype, 0)},
                              {},
                              {repeat.inputs.back()},
                              origin});
      type.shape[0] = repeat.binds.emplace_back(size_symbol("appended"));
      body.inputs.push_back({"", body.add_value(type), type});
      body.outputs.push_back({"", {id}, body.types[id]});
      loop.appends.push_back(true);
      const Value whole = repeat.outputs.emplace_back(graph_.add_value(type));
      views.push_back(
          {Formula{axes, load(type.dtype, whole.id, positions_of(axes))}, {whole}, {{id}}, origin});
    }
    for (const int id : captured) {
      repeat.inputs.push_back({id});
      body.inputs.push_back({"", {id}, graph_.types[id]});
    }
    repeat.bodies = {std::make_shared<Graph>(std::move(body))};
    graph_.nodes.push_back(std::move(repeat));
    graph_.nodes = concat(concat(std::move(graph_.nodes), views), drop(nodes, cut));
    read_through(views);
  }

  /// Has later formulas read the loop's results, and not copies of them.
  void read_through(const std::vector<Node>& views) {
    std::map<int, int> sources;
    for (const Node& view : views) sources[view.outputs[0].id] = view.inputs[0].id;
    for (Node& node : graph_.nodes) {
      auto* formula = std::get_if<Formula>(&node.action);
      if (formula == nullptr) continue;
      formula->body = rewrite_loads(formula->body, [&](const Expr& access) {
        const auto found = sources.find(access.source());
        return found == sources.end() ? access
                                      : load(access.type(), found->second, access.operands());
      });
      node.inputs = formula->sources();
    }
  }

  Graph& graph_;
  Expr batch_;
  /// By the id of each value that the loop computes, an item's extent along its first axis.
  std::map<int, Expr> rows_;
};

}  // namespace

Graph split_batches(Graph graph) {
  if (graph.inputs.empty() || graph.type(graph.inputs[0].value).shape.size() < 2) return graph;
  const Expr batch = graph.type(graph.inputs[0].value).shape[0];
  if (!batch.operands().empty() || batch.bounds().high <= 1 || !BatchSplitter(graph, batch).run())
    return graph;
  // Constants move into the loop, where they can be packed.
  return remove_dead_code(fold_constants(std::move(graph)));
}

}  // namespace tenon
