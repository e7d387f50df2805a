#include <numeric>
#include <ranges>
#include <set>
#include <unordered_set>

#include "offload/offload.h"
#include "support/ranges.h"

namespace tenon::offload {
namespace {

/// A union-find over nodes, with the edges between its sets. Each set is a unit, which is
/// identified by the position of its last node.
class Units {
 public:
  explicit Units(size_t count) : parents_(count), successors_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  size_t of(size_t node) {
    while (parents_[node] != node) node = parents_[node] = parents_[parents_[node]];
    return node;
  }

  void link(size_t from, size_t to) {
    if (of(from) != of(to)) successors_[of(from)].insert(of(to));
  }

  void merge(size_t earlier, size_t later) {
    parents_[earlier] = later;
    for (const size_t next : std::exchange(successors_[earlier], {})) link(later, next);
  }

  /// Whether a path joins two units through a third, so that merging them would make a cycle.
  bool has_detour(size_t from, size_t to) {
    std::unordered_set<size_t> seen{from};
    for (std::vector<size_t> pending{from}; !pending.empty();) {
      const size_t unit = pending.back();
      pending.pop_back();
      for (const size_t successor : successors_[unit]) {
        const size_t next = of(successor);
        if (next == to && unit != from) return true;
        if (next != to && seen.insert(next).second) pending.push_back(next);
      }
    }
    return false;
  }

 private:
  std::vector<size_t> parents_;
  std::vector<std::set<size_t>> successors_;
};

void find_ports(const Uses& uses, const Backend& backend, Region& region) {
  const std::vector<const Node*> nodes = nodes_of(region);
  const std::unordered_set<const Node*> inside(nodes.begin(), nodes.end());
  region.inputs = filter(inputs_of(nodes), [&](Value value) {
    return !backend.binds_constants || !uses.is_fixed(value);
  });
  for (const Composite& composite : region.composites) {
    const Values escaping = filter(composite.outputs, [&](Value value) {
      return uses.is_output(value) || std::ranges::any_of(uses.readers(value), [&](const Node* x) {
               return !inside.contains(x);
             });
    });
    region.outputs = concat(std::move(region.outputs), escaping);
  }
  region.sizes = symbolic_sizes(uses.graph(), nodes);
}

}  // namespace

std::vector<Region> merge_composites(const Uses& uses, std::vector<Composite> composites,
                                     const Backends& backends) {
  const std::vector<Node>& nodes = uses.graph().nodes;
  const auto position = [&](const Node* node) -> size_t { return node - nodes.data(); };
  Units units(nodes.size());
  std::vector<const Composite*> rooted(nodes.size());
  for (const Composite& composite : composites) {
    const size_t root = position(composite.match.nodes.back());
    rooted[root] = &composite;
    for (const Node* node : composite.match.nodes) units.merge(position(node), root);
  }

  // Edges are added in node order, so that a search visits only what lies between two units.
  const auto predecessors = predecessors_in(uses);
  for (size_t unit = 0; unit < nodes.size(); ++unit) {
    for (const size_t before : predecessors[unit]) units.link(before, unit);
    const Composite* composite = rooted[unit];
    if (composite == nullptr || !backend_named(backends, composite->backend).merges) continue;
    std::set<size_t> producers;
    for (const Value input : composite->inputs) {
      const Node* node = uses.producer(input);
      const Composite* other = node != nullptr ? rooted[position(node)] : nullptr;
      if (other != nullptr && other->backend == composite->backend)
        producers.insert(units.of(position(node)));
    }
    // Merging one producer may remove the detour from another, so this repeats until none merges.
    for (bool has_grown = true; has_grown;) {
      has_grown = std::erase_if(producers, [&](size_t producer) {
                    if (units.has_detour(producer, unit)) return false;
                    units.merge(producer, unit);
                    return true;
                  }) > 0;
    }
  }

  std::map<size_t, Region> merged;
  for (Composite& composite : composites) {
    Region& region = merged[units.of(position(composite.match.nodes.back()))];
    region.backend = composite.backend;
    region.composites.push_back(std::move(composite));
  }
  std::vector<Region> regions;
  for (Region& region : std::views::values(merged)) {
    find_ports(uses, backend_named(backends, region.backend), region);
    regions.push_back(std::move(region));
  }
  return regions;
}

}  // namespace tenon::offload
