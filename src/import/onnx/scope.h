#pragma once

#include <span>
#include <unordered_map>

#include "import/onnx/item.h"
#include "import/onnx/tensors.h"
#include "support/error.h"

namespace tenon::onnx {

/// The state that all the scopes of one model share.
struct Context {
  const ModelProto& model;
  TensorReader tensors;
  const std::map<std::string, Definer>& operators;
  /// A message for each unsupported part. The import continues, so that the user sees them all.
  std::vector<Error> refusals = {};
  /// The number of nodes imported, counting each repeated import in a function, loop or branch.
  int64_t nodes_imported = 0;
};

/// Thrown by a node whose body holds something that is already among the refusals.
struct AlreadyRefused : std::exception {};

/// The names of one ONNX graph or function, and the import of its nodes into one builder.
class Scope {
 public:
  /// Builds a graph's results, in the scope that holds its last node. After an If whose results
  /// differ in rank, that is a scope in each branch.
  using Finish = std::function<Items(Scope&)>;

  Scope(Context& context, Builder& builder)
      : b(builder), context_(context), opsets_(&context.model.opsets) {}
  /// A scope within `parent`, on its builder or a body's. A loop's body passes its `iteration`,
  /// which stays below `limit`.
  Scope(Scope& parent, Builder& builder, Expr iteration = {}, Expr limit = {});

  void define(std::string_view name, const Item& item);
  bool defines(std::string_view name) const { return items_.contains(name); }
  /// Looks up a name. The item is undefined if a refused node would have produced it.
  Item find(std::string_view name);
  /// Brings an item of the enclosing scope `owner` into this scope.
  Item capture(const Scope& owner, const Item& item);

  Item constant(const TensorProto& tensor);
  /// `fed` says whether an input of that name takes an initializer's place.
  void import_initializers(const GraphProto& graph,
                           const std::function<bool(std::string_view)>& fed = {});
  Items import_nodes(const GraphProto& graph, const Finish& finish);
  /// Imports all of a body or function, and gives its outputs.
  Items import_body(const GraphProto& graph, const Items& arguments);
  Items outputs_of(const GraphProto& graph);

  /// Notes an `Unsupported` error, and throws any other.
  void refuse(const Error& error);
  /// The value of a condition, if it is constant or an enclosing branch has decided it.
  std::optional<bool> decide(const Expr& condition) const;
  void assume(const Expr& condition);
  /// An upper bound on an index that grows with the counters of the enclosing loops.
  Expr in_last_iteration(Expr index) const;

  int64_t opset(std::string_view domain) const;
  Expr random_key() const;
  Context& context() const { return context_; }

  Builder& b;

 private:
  using Nodes = std::span<const NodeProto* const>;

  Items import_from(Nodes nodes, const Finish& finish);
  std::optional<Items> import_for_each_rank(Nodes nodes, const Finish& finish);
  void import_node(const NodeProto& node);
  Items convert(const NodeProto& node, const Items& inputs);
  Items call_function(const FunctionProto& function, const NodeProto& node, const Items& inputs);
  NodeProto with_references_resolved(NodeProto node) const;
  Value with_simple_sizes(Value value);
  void define_outputs(const NodeProto& node, const Items& outputs);

  Context& context_;
  Scope* parent_ = nullptr;
  const Opsets* opsets_;
  std::unordered_map<std::string_view, Item> items_;
  /// The outputs that their nodes cannot compute. Each is refused only if something reads it.
  std::unordered_map<std::string_view, Error> missing_;
  Expr iteration_;
  Expr limit_;
  Exprs assumed_;
  /// Symbols that stand for complicated sizes.
  Substitution size_names_;
  int depth_ = 0;
  /// How many earlier Ifs had the rest of the graph imported into both of their branches.
  int forks_ = 0;

  // The fields below describe the call of the function that the scope is in.
  bool is_function_ = false;
  std::vector<AttributeProto> arguments_;
  Origin caller_;
};

}  // namespace tenon::onnx
