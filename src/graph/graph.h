#pragma once

#include <algorithm>
#include <string>
#include <variant>

#include "graph/formula.h"
#include "graph/message.h"
#include "graph/op.h"
#include "graph/origin.h"
#include "graph/primitive.h"

namespace tenon {

/// A condition on dimensions that could not be proved. A run checks it as soon as its symbols are
/// bound.
struct Requirement {
  Expr condition;
  Message message;
};

/// Stops the run unless the node's one input, a boolean scalar, is true.
struct Assertion {
  Message message;
};

/// Binds a symbol to each element of the node's one input, or to an object's tag. That is how data
/// decides a size or a branch.
struct Read {};

/// Runs the first of the node's two bodies if `condition` holds, and else the second. The node's
/// inputs are those of the first, then those of the second. Its outputs are the body's, and it
/// binds the symbols that stand for sizes in which the bodies may differ.
struct If {
  Expr condition;
  std::vector<TensorType> results;
};

/// Runs the node's one body for each value of `counter` below `limit`. The node's inputs are the
/// body's. Those that come first are carried: the body's outputs take their places for the next
/// iteration, and after the last one they are the node's outputs. The node binds the symbols that
/// stand for carried sizes that may change.
struct Loop {
  Expr counter;
  Expr limit;
  /// For each carried value, whether the body's output is joined to it along axis 0, in place,
  /// and does not replace it.
  std::vector<bool> appends;
  /// Whether the first carried value is a boolean scalar, and the loop stops once it is false.
  bool is_conditional = false;
};

/// Calls one of the module's functions on the node's inputs, whose sizes fit it. The node binds the
/// symbols that stand for sizes that only the callee knows.
struct Invoke {
  int function;
  std::vector<TensorType> results;
};

/// Makes an object whose fields are the node's inputs. The object holds their sizes too.
struct Construct {
  int64_t tag;
};

/// Gives all the fields of the node's one input. The node binds the symbols that stand for sizes
/// that only the object knows.
struct Unpack {
  std::vector<TensorType> fields;
};

/// Calls the code that a back end has made for a region of the graph.
struct External {
  /// The name that listings and profiles show.
  std::string name;
  /// The symbol of a `TenonRegion`, and the sizes that it is given.
  std::string function;
  Exprs sizes;
  std::vector<TensorType> results;
  /// An estimate of the arithmetic operations in the region.
  Expr operations;
};

struct Graph;

struct Node {
  /// A `Tensor` is a constant. A `Formula` loads the node's inputs by their ids.
  using Action = std::variant<Tensor, Op, Formula, Primitive, Assertion, Read, If, Loop, Invoke,
                              Construct, Unpack, External>;

  Action action;
  Values inputs;
  Values outputs;
  Origin origin;
  /// The symbols that get their values here.
  Exprs binds = {};
  /// A body sees the symbols around it, but tensors only as its inputs.
  std::vector<std::shared_ptr<const Graph>> bodies = {};
  /// The origins of the formulas that were inlined into this node, in their order.
  Origins inlined = {};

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

/// Sequences, optionals and values of data types cross a model's boundary in plain tensors, which
/// are neighbouring ports of one name.
enum class Part : uint8_t {
  Tensor,
  Presence,   ///< A boolean scalar: whether the optional that follows holds anything.
  Heap,       ///< The elements of all of a sequence's tensors, as one vector.
  Table,      ///< int64, with a row for each of them: where it starts in the heap, then its shape.
  Elements,   ///< All of a data value's elements of one type, as one vector.
  Structure,  ///< An int64 vector of a data value's tags, lengths and sizes.
};

/// An input or output of a graph.
struct Port {
  std::string name;
  Value value;
  /// The declared type. Each size of a model's input is a constant or a symbol, which it binds.
  TensorType type;
  Part part = Part::Tensor;
};

/// A tensor that the user's model has a name for.
struct NamedValue {
  std::string name;
  Value value;
  /// The element type that the model declares. The graph may hold the value in a wider one.
  DType dtype;
};

/// Typed SSA over tensors. A node comes after those whose outputs it reads.
struct Graph {
  std::vector<Port> inputs;
  std::vector<Requirement> requirements;
  std::vector<Node> nodes;
  std::vector<Port> outputs;
  /// The type of each value, by its id.
  std::vector<TensorType> types;
  /// The values that `expose` can make outputs. A reader sets them, and no pass keeps them valid.
  std::vector<NamedValue> named = {};

  const TensorType& type(Value value) const { return types[value.id]; }
  Value add_value(TensorType type);
};

/// Counts the runs of a model, so that random numbers differ from one to the next. Every graph may
/// use it.
const Expr& run_number();

/// Whether the node, or one in its bodies, holds a `T`.
template <typename T>
bool involves(const Node& node) {
  return node.as<T>() != nullptr || std::ranges::any_of(node.bodies, [](const auto& body) {
           return std::ranges::any_of(body->nodes, involves<T>);
         });
}

/// Applies `pass` to the graph, and then to each body within it.
Graph apply_throughout(Graph graph, const std::function<Graph(Graph)>& pass);

/// The producer and the readers of each value. They are valid while the graph's list of nodes stays
/// as it is.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  const Graph& graph() const { return *graph_; }
  /// The node that makes the value; null for an input of the graph.
  const Node* producer(Value value) const { return entries_[value.id].producer; }
  /// The value's tensor, if it is a constant; else null.
  const Tensor* constant(Value value) const;
  /// Whether the value is known at compile time: a constant, or what depends on constants alone.
  /// The first call works that out for all values.
  bool is_fixed(Value value) const;
  const std::vector<const Node*>& readers(Value value) const { return entries_[value.id].readers; }
  bool is_output(Value value) const { return entries_[value.id].is_output; }

 private:
  struct Entry {
    const Node* producer = nullptr;
    std::vector<const Node*> readers;
    bool is_output = false;
  };

  const Graph* graph_;
  std::vector<Entry> entries_;
  mutable std::vector<bool> is_fixed_;
};

}  // namespace tenon
