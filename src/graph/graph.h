#pragma once

#include <string>
#include <variant>

#include "graph/formula.h"
#include "graph/message.h"
#include "graph/op.h"

namespace tenon {

/// A condition on dimensions that could not be proved. A run checks it before it computes.
struct Requirement {
  Expr condition;
  Message message;
};

/// Stops the run unless the node's one input, a boolean scalar, is true.
struct Assertion {
  Message message;
};

struct Node {
  /// A `Tensor` is a constant. A `Formula` loads the node's inputs by their ids.
  using Action = std::variant<Tensor, Op, Formula, Assertion>;

  Action action;
  Values inputs;
  Values outputs;
  /// Where in the user's model the node comes from, as in `node 'conv3' (Conv)`.
  std::string origin;

  template <typename T>
  const T* as() const {
    if constexpr (Operator<T> && !std::same_as<T, Op>) {
      const Op* op = std::get_if<Op>(&action);
      return op != nullptr ? op->as<T>() : nullptr;
    } else {
      return std::get_if<T>(&action);
    }
  }
};

/// An input or output of a graph.
struct Port {
  std::string name;
  Value value;
  /// As the user sees it. Each size of an input is a constant or a symbol, which it binds.
  TensorType type;
};

/// Typed SSA over tensors. A node comes after those whose outputs it reads.
struct Graph {
  std::vector<Port> inputs;
  std::vector<Requirement> requirements;
  std::vector<Node> nodes;
  std::vector<Port> outputs;
  /// By value id.
  std::vector<TensorType> types;

  const TensorType& type(Value value) const { return types[value.id]; }
  Value add_value(TensorType type);
};

/// Who makes and who reads each value. Valid while the graph's list of nodes stays as it is.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// Null for an input of the graph.
  const Node* producer(Value value) const { return entries_[value.id].producer; }
  /// Null unless the value is a constant.
  const Tensor* constant(Value value) const;
  const std::vector<const Node*>& readers(Value value) const { return entries_[value.id].readers; }
  bool is_output(Value value) const { return entries_[value.id].is_output; }

 private:
  struct Entry {
    const Node* producer = nullptr;
    std::vector<const Node*> readers;
    bool is_output = false;
  };

  std::vector<Entry> entries_;
};

}  // namespace tenon
