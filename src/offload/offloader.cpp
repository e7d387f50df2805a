#include <numeric>
#include <unordered_set>

#include "expr/estimate.h"
#include "graph/builder.h"
#include "offload/offload.h"
#include "support/error.h"
#include "support/order.h"
#include "support/ranges.h"

namespace tenon::offload {
namespace {

/// Counts the multiply-adds of the contractions that an operator expands to.
Expr multiply_adds_of(const Graph& graph, const Node& node) {
  Builder b(Builder::Operators::Expand);
  b.apply(*node.as<Op>(), map(node.inputs, [&](Value x) { return b.input("", graph.type(x)); }));
  Expr count = 0;
  for (const Node& part : std::move(b).finish().nodes) {
    const auto* formula = part.as<Formula>();
    if (formula != nullptr && formula->contraction())
      count = count + product(extents_of(concat(formula->axes, formula->reduce_axes)));
  }
  return count;
}

Origins origins_of(const std::vector<const Node*>& nodes) {
  Origins origins;
  for (const Node* node : nodes) {
    if (origins.empty() || origins.back() != node->origin) origins.push_back(node->origin);
  }
  return origins;
}

/// Sorts the units topologically, and returns the position of each one's last node. Nodes keep
/// their order, except where they must wait for a region.
std::vector<size_t> order_of(const Uses& uses, const std::vector<size_t>& unit_of) {
  const auto predecessors = predecessors_in(uses);
  std::vector<std::vector<size_t>> awaited(unit_of.size());
  for (size_t node = 0; node < unit_of.size(); ++node) {
    for (const size_t before : predecessors[node]) {
      if (unit_of[before] != unit_of[node]) awaited[unit_of[node]].push_back(unit_of[before]);
    }
  }
  const std::vector<size_t> order = dependency_order(awaited);
  ensure(order.size() == unit_of.size(), "regions make no cycle");
  return filter(order, [&](size_t node) { return unit_of[node] == node; });
}

}  // namespace

Exprs symbolic_sizes(const Graph& graph, const std::vector<const Node*>& nodes) {
  Exprs sizes;
  for (const Node* node : nodes) {
    Exprs found = node->as<Op>()->expressions();
    for (const Value value : concat(node->inputs, node->outputs))
      found = concat(std::move(found), graph.type(value).shape);
    for (const Expr& size : found) {
      if (!size.is_constant() && !contains(sizes, size)) sizes.push_back(size);
    }
  }
  return sizes;
}

Values inputs_of(const std::vector<const Node*>& nodes) {
  std::unordered_set<int> seen;
  Values inputs;
  for (const Node* node : nodes) {
    for (const Value input : node->inputs) {
      if (seen.insert(input.id).second) inputs.push_back(input);
    }
    for (const Value output : node->outputs) seen.insert(output.id);
  }
  return inputs;
}

std::vector<const Node*> nodes_of(const Region& region) {
  std::vector<const Node*> nodes;
  for (const Composite& one : region.composites) nodes = concat(std::move(nodes), one.match.nodes);
  return nodes;
}

const Backend& backend_named(const Backends& backends, const std::string& name) {
  return *std::ranges::find(backends, name, &Backend::name);
}

std::vector<std::vector<size_t>> predecessors_in(const Uses& uses) {
  const std::vector<Node>& nodes = uses.graph().nodes;
  std::vector<std::vector<size_t>> all;
  std::optional<size_t> last_binder;
  std::optional<size_t> last_host_step;
  for (const Node& node : nodes) {
    std::vector<size_t> before;
    for (const Value input : node.inputs) {
      if (const Node* producer = uses.producer(input)) before.push_back(producer - nodes.data());
    }
    const bool is_pure = node.as<Tensor>() != nullptr || node.as<Op>() != nullptr ||
                         node.as<Formula>() != nullptr || node.as<Primitive>() != nullptr;
    if (const auto& last = is_pure ? last_binder : last_host_step) before.push_back(*last);
    if (!is_pure) last_host_step = all.size();
    if (!node.binds.empty()) last_binder = all.size();
    all.push_back(std::move(before));
  }
  return all;
}

Offloader::Offloader(const Backends& backends) : backends_(backends) {
  for (const Backend& backend : backends) {
    if (!is_identifier(backend.name))
      general_error("{} cannot name a back end: it must be an identifier in C",
                    quote(backend.name));
    if (&backend_named(backends, backend.name) != &backend)
      general_error("the back end {} is named twice", quote(backend.name));
  }
}

Graph Offloader::run(const Graph& graph) {
  const Uses uses(graph);
  std::vector<Refusal> refusals;
  std::vector<Region> regions =
      merge_composites(uses, fuse_by_pattern(uses, backends_, refusals), backends_);
  Graph result = regions.empty() ? graph : run_codegen(uses, regions);
  record(uses, regions, refusals);
  return result;
}

Graph Offloader::run_codegen(const Uses& uses, std::vector<Region>& regions) {
  const Graph& old = uses.graph();
  std::vector<size_t> unit_of(old.nodes.size());
  std::iota(unit_of.begin(), unit_of.end(), 0);
  std::map<size_t, Region*> by_unit;
  for (Region& region : regions) {
    const auto nodes = nodes_of(region);
    const size_t unit = nodes.back() - old.nodes.data();
    by_unit[unit] = &region;
    for (const Node* node : nodes) unit_of[node - old.nodes.data()] = unit;
  }

  Graph graph{old.inputs, old.requirements, {}, old.outputs, old.types};
  for (const size_t unit : order_of(uses, unit_of)) {
    if (!by_unit.contains(unit)) {
      graph.nodes.push_back(old.nodes[unit]);
      continue;
    }
    Region& region = *by_unit[unit];
    std::vector<std::string>& sources = sources_[region.backend];
    region.symbol = text("{}_region_{}", region.backend, sources.size());
    Code code = backend_named(backends_, region.backend).generate(region);
    sources.push_back(std::move(code.source));

    External call{region.symbol, code.function, region.sizes,
                  map(region.outputs, [&](Value value) { return old.type(value); }), 0};
    for (const Node* node : nodes_of(region))
      call.operations = call.operations + 2 * multiply_adds_of(old, *node);
    const auto origins = origins_of(nodes_of(region));
    Values inputs;
    for (const Tensor& table : code.tables) {
      inputs.push_back(graph.add_value({table.dtype(), to_exprs(table.shape())}));
      graph.nodes.push_back({table, {}, {inputs.back()}, origins.back()});
    }
    graph.nodes.push_back({.action = std::move(call),
                           .inputs = concat(std::move(inputs), region.inputs),
                           .outputs = region.outputs,
                           .origin = origins.back(),
                           .inlined = take(origins, origins.size() - 1)});
  }
  return graph;
}

void Offloader::record(const Uses& uses, const std::vector<Region>& regions,
                       const std::vector<Refusal>& refusals) {
  const Graph& graph = uses.graph();
  const auto count = [&](const std::string& backend, const Node& node) {
    multiply_adds_[backend] +=
        static_cast<double>(estimate_size(multiply_adds_of(graph, node) + 1) - 1);
  };
  const auto list = [&](const Values& values) {
    return join(filter(values, [&](Value value) { return !uses.is_fixed(value); }), ", ",
                [&](Value value) { return to_string(graph.type(value)); });
  };
  std::unordered_set<const Node*> offloaded;
  for (const Region& region : regions) {
    taken_ += text("{}({}) -> {}\n", region.symbol, list(region.inputs), list(region.outputs));
    for (const Composite& one : region.composites)
      taken_ += text("  {}: {}\n", one.name(), join(origins_of(one.match.nodes), ", "));
    for (const Node* node : nodes_of(region)) {
      offloaded.insert(node);
      count(region.backend, *node);
    }
  }
  std::multimap<const Node*, const Refusal*> by_root;
  for (const Refusal& refusal : refusals) by_root.emplace(refusal.root, &refusal);
  for (const Node& node : graph.nodes) {
    if (node.as<Op>() == nullptr || offloaded.contains(&node) || uses.is_fixed(node.outputs[0]))
      continue;
    count("", node);
    left_ += text("  {}: {}\n", node.as<Op>()->name(), node.origin);
    for (auto [one, end] = by_root.equal_range(&node); one != end; ++one)
      left_ += text("    declined by {}: {}\n", one->second->composite, one->second->reason);
  }
}

std::string Offloader::report() const {
  double total = 0;
  for (const auto& [backend, count] : multiply_adds_) total += count;
  const std::string summary = join(backends_, "", [&](const Backend& backend) {
    const bool is_used = sources_.contains(backend.name);
    const size_t regions = is_used ? sources_.at(backend.name).size() : 0;
    const double share = is_used && total > 0 ? multiply_adds_.at(backend.name) / total : 0;
    return text("{}: {} region{}, with {:.1f}% of the multiply-adds\n", backend.name, regions,
                regions == 1 ? "" : "s", 100 * share);
  });
  return summary + taken_ + (left_.empty() ? "" : "Left to Tenon:\n" + left_);
}

std::vector<std::string> Offloader::names() const {
  return map(sources_, [](const auto& entry) { return entry.first; });
}

std::vector<Linkage> Offloader::build() const {
  return map(sources_, [&](const auto& entry) {
    return backend_named(backends_, entry.first).build(entry.second);
  });
}

}  // namespace tenon::offload
