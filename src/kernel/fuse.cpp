#include "kernel/fuse.h"

#include <map>
#include <unordered_map>

#include "expr/arithmetic.h"
#include "expr/estimate.h"
#include "expr/walk.h"
#include "kernel/axes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

// Limits on a kernel, which keep compile time linear and epilogues in registers.
constexpr size_t kMostExpressions = 400;
constexpr size_t kMostFormulas = 48;
constexpr int kMostPieces = 2;
constexpr int64_t kMostGrowthOfARow = 64;

Expr size_of(const Graph& graph, int id) { return product(graph.types[id].shape); }

Expr points_of(const Nest& nest) {
  return product(extents_of(concat(nest.axes, nest.reduce_axes)));
}

/// A formula as a nest whose buffers are the graph's values.
Nest to_nest(const Graph& graph, const Formula& formula, Value result) {
  Expr body = rewrite_loads(formula.body, [&](const Expr& access) {
    if (access.operands().size() == 1) return access;
    return load(access.type(), access.source(),
                {flatten(access.operands(), graph.types[access.source()].shape)});
  });
  Nest nest{formula.axes, {}};
  if (product(extents_of(formula.reduce_axes)) == 0) {
    body = identity(formula.reducer, body.type());
  } else if (formula.is_reduction()) {
    nest.reduce_axes = formula.reduce_axes;
    nest.reducer = formula.reducer;
    nest.term = std::exchange(body, variable("reduced", body.type()));
    nest.reduced = body;
  }
  nest.writes.push_back({result.id, flatten(formula.axes, extents_of(formula.axes)), body});
  return nest;
}

/// The formulas that have been fused into one kernel so far.
class Group {
 public:
  Group(Nest nest, const Origins& origins, const IsConstant& is_constant) {
    add_origins(origins);
    Nest simple = nest;
    simplify_axes(simple);
    if (!as_contraction(simple, is_constant) && reduces_along_rows(simple)) {
      row_ = axis("row", product(extents_of(nest.axes)));
      bind_axes(nest, nest.axes.size(), row_);
    }
    add_nest(std::move(nest));
  }

  bool absorb(const Nest& nest, const Origins& origins, const IsConstant& is_constant) {
    if (row_sizes_.size() >= kMostFormulas) return false;
    if (!absorb_as_writes(nest) && !absorb_as_nest(nest, is_constant)) return false;
    add_origins(origins);
    return true;
  }

  /// Absorbs a nest that writes one piece of a concatenation.
  bool absorb_piece(const Nest& piece, const Origins& origins) {
    if (pieces_ >= kMostPieces || !absorb_as_writes(piece, true)) return false;
    ++pieces_;
    add_origins(origins);
    return true;
  }

  /// The values that the group loads, including those that it computes.
  std::vector<int> sources() const {
    std::vector<int> result;
    for (const Nest& nest : nests_) result = concat(result, map(nest.loads(), &Expr::source));
    return result;
  }

  /// `escapes` says whether anything outside the group reads a value.
  KernelCall finish(const Graph& graph, const IsConstant& is_constant,
                    const std::function<bool(int)>& escapes) && {
    KernelCall call{{{}, {{{}, row_}}}, {}, std::move(origins_)};
    const auto is_local = [&](int id) { return row_sizes_.contains(id) && !escapes(id); };
    const auto locate = [&](int id, const Expr& position) {
      const int buffer =
          static_cast<int>(std::ranges::find(call.arguments, Value{id}) - call.arguments.begin());
      if (buffer == std::ssize(call.arguments)) {
        using Role = KernelBuffer::Role;
        const Role read = is_constant(id) ? Role::Constant : Role::Input;
        const Role written = is_local(id) ? Role::Local : Role::Output;
        call.arguments.push_back({id});
        call.kernel.buffers.push_back({graph.types[id].dtype,
                                       is_local(id) ? row_sizes_.at(id) : size_of(graph, id),
                                       row_sizes_.contains(id) ? written : read});
      }
      return std::pair(buffer, is_local(id) ? position - row_ * row_sizes_.at(id) : position);
    };

    const std::vector<int> loaded = sources();
    for (Nest& nest : nests_) {
      std::erase_if(nest.writes, [&](const Write& write) {
        return !escapes(write.buffer) && !contains(loaded, write.buffer);
      });
      nest.transform([&](const Expr& expr) {
        return rewrite_loads(expr, [&](const Expr& access) {
          const auto [buffer, position] = locate(access.source(), access.operand(0));
          return load(access.type(), buffer, {position});
        });
      });
      for (Write& write : nest.writes)
        std::tie(write.buffer, write.position) = locate(write.buffer, write.position);
      simplify_axes(nest);
      merge_columns(nest, [&](int buffer) { return call.kernel.is_constant(buffer); });
      call.kernel.stages[0].nests.push_back(std::move(nest));
    }
    return call;
  }

 private:
  void add_origins(const Origins& origins) {
    for (const Origin& origin : origins) {
      if (!contains(origins_, origin)) origins_.push_back(origin);
    }
  }

  void add_nest(Nest nest) {
    row_sizes_.emplace(nest.writes[0].buffer, product(extents_of(nest.axes)));
    nests_.push_back(std::move(nest));
  }

  /// Whether a load stays within the row being computed, if it reads one of the group's values.
  bool stays_in_row(const Expr& access) const {
    const auto size = row_sizes_.find(access.source());
    if (size == row_sizes_.end()) return true;
    return row_.defined() &&
           in_range(access.operand(0) - row_ * size->second, size->second).is_true();
  }

  bool absorb_as_writes(Nest nest, bool is_piece = false) {
    Nest& last = nests_.back();
    const Write first = last.writes[0];
    const Expr row_size = row_sizes_.at(first.buffer);
    if (nest.is_reduction() ||
        product(extents_of(nest.axes)) != row_size * (row_.defined() ? row_.extent() : 1)) {
      return false;
    }
    bind_axes(nest, nest.axes.size(), first.position);
    bool fits = true;
    const Expr value = rewrite_loads(nest.writes[0].value, [&](const Expr& access) {
      const auto own = std::ranges::find(last.writes, access.source(), &Write::buffer);
      fits &= own == last.writes.end() ? stays_in_row(access) : access.operand(0) == first.position;
      return own == last.writes.end() ? access : own->value;
    });
    if (!fits || subexpressions(concat(last.expressions(), {value})).size() > kMostExpressions)
      return false;
    // A piece whose shape cuts across the producer's would be scattered.
    const Expr& position = nest.writes[0].position;
    if (is_piece && !last.axes.empty() &&
        stride_along(position, last.axes.back()) != stride_along(first.position, last.axes.back()))
      return false;
    last.writes.push_back({nest.writes[0].buffer, is_piece ? position : first.position, value});
    row_sizes_.emplace(nest.writes[0].buffer, row_size);
    return true;
  }

  bool absorb_as_nest(Nest nest, const IsConstant& is_constant) {
    if (!row_.defined()) return false;
    Nest simple = nest;
    simplify_axes(simple);
    if (nest.is_reduction() && (as_contraction(simple, is_constant) || !reduces_along_rows(simple)))
      return false;
    // One row is one task, which would keep a much larger nest from the other threads.
    if (row_.extent() == 1 &&
        estimate_size(points_of(nest)) > kMostGrowthOfARow * estimate_size(points_of(nests_[0])))
      return false;
    size_t count = 0;
    while (product(extents_of(take(nest.axes, count))) != row_.extent()) {
      if (++count > nest.axes.size()) return false;
    }
    bind_axes(nest, count, row_);
    const auto is_in_row = [&](const Expr& access) { return stays_in_row(access); };
    if (!std::ranges::all_of(nest.loads(), is_in_row)) return false;
    add_nest(std::move(nest));
    return true;
  }

  std::vector<Nest> nests_;
  Expr row_;
  /// For each value that the group computes, its elements in one row.
  std::unordered_map<int, Expr> row_sizes_;
  Origins origins_;
  int pieces_ = 0;
};

KernelCall primitive_kernel(const Graph& graph, const Node& node) {
  KernelCall call{
      {.primitive = *node.as<Primitive>()}, concat(node.inputs, node.outputs), {node.origin}};
  for (const Value value : call.arguments) {
    call.kernel.buffers.push_back(
        {graph.type(value).dtype, size_of(graph, value.id), KernelBuffer::Role::Input});
  }
  call.kernel.buffers.back().role = KernelBuffer::Role::Output;
  call.kernel.shapes = map(node.inputs, [&](Value input) { return graph.type(input).shape; });
  return call;
}

/// A group of formulas, or a node that is no formula.
using Step = std::variant<Group, const Node*>;

/// Puts a graph's nodes into steps.
class Grouper {
 public:
  Grouper(const Graph& graph, bool merge, const IsConstant& is_constant)
      : step_of(graph.types.size(), -1),
        is_pieced(graph.types.size()),
        graph_(graph),
        merge_(merge),
        is_constant_(is_constant) {
    for (const Node& node : graph.nodes) {
      const auto* formula = node.as<Formula>();
      if (node.as<Tensor>() != nullptr ||
          (formula != nullptr && product(extents_of(formula->axes)) == 0))
        continue;
      int step = 0;
      if (formula != nullptr) {
        step = add_formula(node, *formula);
      } else {
        step = add(&node);
        if (!node.binds.empty()) first_open_ = step;
      }
      for (const Value output : node.outputs) step_of[output.id] = step;
    }
  }

  std::vector<Step> steps;
  /// By value id, the last step that writes it, and whether others do too.
  std::vector<int> step_of;
  std::vector<bool> is_pieced;

 private:
  int add(Step step) {
    steps.push_back(std::move(step));
    return static_cast<int>(steps.size()) - 1;
  }

  /// The latest of the steps that write `sources`, if more can be fused into it; else -1. Fusing
  /// into that step cannot make a cycle, since all the other sources are written earlier.
  int open_producer(const std::vector<int>& sources) const {
    int step = -1;
    for (const int id : sources) step = std::max(step, step_of[id]);
    const auto is_unfinished = [&](int id) { return is_pieced[id] && step_of[id] == step; };
    const bool is_open = merge_ && step >= first_open_ &&
                         std::holds_alternative<Group>(steps[step]) &&
                         std::ranges::none_of(sources, is_unfinished);
    return is_open ? step : -1;
  }

  int add_formula(const Node& node, const Formula& formula) {
    Nest nest = to_nest(graph_, formula, node.outputs[0]);
    const Origins origins = concat(node.inlined, {node.origin});
    if (const int last = add_pieces(split_at_joins(nest), origins); last >= 0) {
      is_pieced[node.outputs[0].id] = true;
      return last;
    }
    const int step = open_producer(map(node.inputs, &Value::id));
    if (step >= 0 && std::get<Group>(steps[step]).absorb(nest, origins, is_constant_)) return step;
    return add(Group(std::move(nest), origins, is_constant_));
  }

  /// Has the producers of a concatenation write straight into it. Gives the last step that writes,
  /// or -1 if no producer can and one kernel can copy all the pieces.
  int add_pieces(const std::vector<Nest>& pieces, const Origins& origins) {
    constexpr size_t kMostCopied = 2;
    std::map<int, Group> grown;
    std::vector<Nest> unfused;
    for (const Nest& piece : pieces) {
      if (const int step = open_producer(map(loads_in(piece.writes[0].value), &Expr::source));
          step >= 0) {
        Group group = grown.contains(step) ? grown.at(step) : std::get<Group>(steps[step]);
        if (group.absorb_piece(piece, origins)) {
          grown.insert_or_assign(step, std::move(group));
          continue;
        }
      }
      unfused.push_back(piece);
    }
    if (pieces.size() <= kMostPiecesInAKernel && (grown.empty() || unfused.size() > kMostCopied))
      return -1;
    for (auto& [step, group] : grown) steps[step] = std::move(group);
    int last = grown.empty() ? -1 : grown.rbegin()->first;
    for (Nest& piece : unfused) last = add(Group(std::move(piece), origins, is_constant_));
    return last;
  }

  const Graph& graph_;
  bool merge_;
  const IsConstant& is_constant_;
  /// No formula moves to before a node that binds symbols, since it may use them.
  int first_open_ = 0;
};

}  // namespace

FusedGraph fuse(Graph graph, bool merge) {
  const Uses uses(graph);
  const IsConstant is_constant = [&](int id) { return uses.constant({id}) != nullptr; };
  Grouper grouper(graph, merge, is_constant);
  std::vector<Step>& steps = grouper.steps;
  std::vector<bool> escapes = grouper.is_pieced;
  for (const Port& output : graph.outputs) escapes[output.value.id] = true;
  for (int step = 0; step < std::ssize(steps); ++step) {
    const auto* group = std::get_if<Group>(&steps[step]);
    for (const int id :
         group != nullptr ? group->sources() : map(std::get<1>(steps[step])->inputs, &Value::id)) {
      if (grouper.step_of[id] != step) escapes[id] = true;
    }
  }
  FusedGraph fused;
  for (Step& step : steps) {
    if (auto* group = std::get_if<Group>(&step)) {
      KernelCall call =
          std::move(*group).finish(graph, is_constant, [&](int id) { return escapes[id]; });
      note_facts_of_weights(call, uses);
      fused.steps.emplace_back(std::move(call));
    } else if (const Node* node = std::get<1>(step); node->as<Primitive>() != nullptr) {
      if (size_of(graph, node->outputs[0].id) != 0)
        fused.steps.emplace_back(primitive_kernel(graph, *node));
    } else {
      fused.steps.emplace_back(
          HostStep{static_cast<size_t>(node - graph.nodes.data()),
                   map(node->bodies, [&](const auto& body) { return fuse(*body, merge); })});
    }
  }
  fused.graph = std::move(graph);
  return fused;
}

KernelCall single_kernel(const Graph& graph, Formula formula, Value result) {
  formula.set_body(formula.body);
  const IsConstant never = [](int) { return false; };
  return Group(to_nest(graph, formula, result), {}, never).finish(graph, never, [](int) {
    return true;
  });
}

}  // namespace tenon
