#pragma once

#include <span>
#include <unordered_map>

#include "import/onnx/item.h"
#include "import/onnx/tensors.h"
#include "support/error.h"

namespace tenon::onnx {

/// What all the scopes of one model share.
struct Context {
  const ModelProto& model;
  TensorReader tensors;
  const std::map<std::string, Definer>& operators;
  /// What is unsupported. The import goes on past it, so that the user learns of it all at once.
  std::vector<Error> refusals = {};
  /// Counts a node again each time that a function, a loop or a branch repeats its import.
  int64_t nodes_imported = 0;
};

/// Thrown by a node whose body holds something that is already among the refusals.
struct AlreadyRefused : std::exception {};

/// The names of one ONNX graph or function, and the import of its nodes into one builder.
class Scope {
 public:
  /// Makes the results, in the scope where the nodes before it have ended up.
  using Finish = std::function<Items(Scope&)>;

  Scope(Context& context, Builder& builder)
      : b(builder), context_(context), opsets_(&context.model.opsets) {}
  /// Within `parent`, on its builder or on that of a body. `turn` counts the turns of a loop.
  Scope(Scope& parent, Builder& builder, Expr turn = {});

  void define(std::string_view name, const Item& item);
  bool defines(std::string_view name) const { return items_.contains(name); }
  /// Undefined if something that was refused would have made it.
  Item find(std::string_view name);
  /// An item of a scope around this one.
  Item capture(const Scope& owner, const Item& item);

  void import_initializers(const GraphProto& graph);
  Items import_nodes(const GraphProto& graph, const Finish& finish);
  /// Imports all of a body or function, and gives its outputs.
  Items import_body(const GraphProto& graph, const Items& arguments);
  Items outputs_of(const GraphProto& graph);

  /// Notes an `Unsupported` error, and throws any other.
  void refuse(const Error& error);
  /// Whether a branch around this scope has settled a condition.
  std::optional<bool> decide(const Expr& condition) const;
  void assume(const Expr& condition);

  int64_t opset(std::string_view domain) const;
  Expr random_key() const;
  Context& context() const { return context_; }

  Builder& b;

 private:
  using Nodes = std::span<const NodeProto* const>;

  Items import_from(Nodes nodes, const Finish& finish);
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
  Expr turn_;
  Exprs assumed_;
  /// Symbols that stand for complicated sizes.
  Substitution size_names_;
  int depth_ = 0;
  /// The Ifs before it that went on into both branches. Each doubles the imports of its nodes.
  int forks_ = 0;

  // Of the function that the scope is in.
  bool is_function_ = false;
  std::vector<AttributeProto> arguments_;
  Origin caller_;
};

}  // namespace tenon::onnx
