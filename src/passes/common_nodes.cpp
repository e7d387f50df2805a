#include <unordered_map>

#include "graph/rewrite.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

struct Computation {
  const Node* node;
  Values inputs;

  bool operator==(const Computation& other) const {
    if (const auto* tensor = node->as<Tensor>()) {
      return other.node->as<Tensor>() != nullptr && *tensor == *other.node->as<Tensor>();
    }
    return inputs == other.inputs && other.node->as<Op>() != nullptr &&
           *node->as<Op>() == *other.node->as<Op>();
  }
};

struct ComputationHash {
  size_t operator()(const Computation& computation) const {
    // Weights nearly always differ at once, so the rest of them need not be read.
    constexpr size_t kBytesHashed = 256;
    const std::hash<std::string_view> hash_bytes;
    if (const auto* tensor = computation.node->as<Tensor>()) {
      const auto bytes = tensor->bytes();
      const auto* start = reinterpret_cast<const char*>(bytes.data());
      return mix_hash(bytes.size(), hash_bytes({start, std::min(bytes.size(), kBytesHashed)}));
    }
    size_t hash = hash_bytes(computation.node->as<Op>()->name());
    for (const Value input : computation.inputs) hash = mix_hash(hash, input.id);
    return hash;
  }
};

}  // namespace

Graph merge_common_nodes(const Graph& graph) {
  std::unordered_map<Computation, Values, ComputationHash> known;
  return Rewriter::run(graph, [&](Rewriter& rewriter, const Node& node) -> std::optional<Values> {
    if (node.as<Op>() == nullptr && node.as<Tensor>() == nullptr) return std::nullopt;
    const auto [entry, is_new] = known.try_emplace({&node, rewriter[node.inputs]});
    if (is_new) entry->second = rewriter.builder().copy(node, entry->first.inputs);
    return entry->second;
  });
}

}  // namespace tenon
