#include "import/onnx/scope.h"

#include "import/onnx/control.h"
#include "import/onnx/dataflow.h"
#include "import/onnx/narrow_floats.h"
#include "import/onnx/old_opsets.h"
#include "import/onnx/sequences.h"
#include "import/onnx/strings.h"
#include "import/onnx/unfolding.h"
#include "ops/movement.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

constexpr int64_t kOldestOpset = 1;
constexpr int64_t kFirstModernOpset = 7;
constexpr int64_t kNewestOpset = 29;
/// A body is imported repeatedly until its shapes converge, so the cost is exponential in the
/// depth.
constexpr int kDeepestLoop = 8;
constexpr int kMostForks = 12;

/// Whether the simplifier would prove little about a size, or take long over it.
bool is_complicated(const Expr& size) {
  constexpr size_t kMostOperations = 48;
  if (size.operands().empty() && size.bounds().low >= 0) return false;
  const Exprs parts = subexpressions({size});
  return parts.size() > kMostOperations || std::ranges::any_of(parts, [](const Expr& part) {
           return part.is(Kind::Variable) && part.bounds().low < 0;
         });
}

NodeAttribute read_attribute(Call& call, const AttributeProto& attribute) {
  const std::string_view name = attribute.name;
  switch (attribute.type) {
    case AttributeType::Int: return call.integer(name);
    case AttributeType::Float: return call.real(name, 0);
    case AttributeType::String: return std::string(call.string(name));
    case AttributeType::Ints: return call.integers(name);
    case AttributeType::Floats: return call.reals(name);
    case AttributeType::Tensor: return call.tensor(name);
    case AttributeType::Strings:
      return map(call.strings(name), [](std::string_view one) { return std::string(one); });
    default: unsupported("a custom operator takes no attribute of the type of {}", quote(name));
  }
}

/// Converts a node of a user-defined operator.
Values convert_custom(const NodeProto& node, const Definer& define, Call& call) {
  Values inputs;
  std::vector<std::optional<TensorType>> types(call.input_count());
  for (size_t i = 0; i < types.size(); ++i) {
    if (!call.has_input(i)) continue;
    inputs.push_back(call.input(i));
    types[i] = call.b.type(inputs.back());
  }
  std::map<std::string, NodeAttribute> attributes;
  for (const AttributeProto& one : node.attributes)
    attributes.emplace(one.name, read_attribute(call, one));
  return add_definition(call.b, define(types, attributes), inputs);
}

}  // namespace

Scope::Scope(Scope& parent, Builder& builder, Expr iteration, Expr limit)
    : b(builder),
      context_(parent.context_),
      parent_(&parent),
      opsets_(parent.opsets_),
      iteration_(std::move(iteration)),
      limit_(std::move(limit)),
      assumed_(parent.assumed_),
      size_names_(parent.size_names_),
      depth_(parent.depth_ + 1),
      forks_(parent.forks_),
      arguments_(parent.arguments_),
      caller_(parent.caller_) {
  if (depth_ > kDeepestScope) refuse_nesting();
  int loops = 0;
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_)
    loops += scope->iteration_.defined() ? 1 : 0;
  if (loops > kDeepestLoop) unsupported("loops are nested more than {} deep", kDeepestLoop);
}

void Scope::define(std::string_view name, const Item& item) {
  if (!name.empty() && !items_.emplace(name, item).second)
    model_error("{} is defined twice", quote(name));
}

Item Scope::find(std::string_view name) {
  for (Scope* scope = this; scope != nullptr;
       scope = scope->is_function_ ? nullptr : scope->parent_) {
    if (!scope->defines(name)) continue;
    if (scope->missing_.contains(name)) refuse(scope->missing_.at(name));
    return capture(*scope, scope->items_.at(name));
  }
  model_error("nothing makes {}", quote(name));
}

Item Scope::capture(const Scope& owner, const Item& item) {
  if (&owner.b == &b) return item;
  if (&parent_->b == &b) return parent_->capture(owner, item);
  return map_values(parent_->capture(owner, item), [&](Value value) { return b.capture(value); });
}

Item Scope::constant(const TensorProto& tensor) {
  Item item = b.constant(context_.tensors.read(tensor));
  item.is_text = tensor.data_type == kStringType;
  return item;
}

void Scope::import_initializers(const GraphProto& graph,
                                const std::function<bool(std::string_view)>& fed) {
  for (const TensorProto& tensor : graph.initializers) {
    if (fed && fed(tensor.name)) continue;
    const Origin origin = Origin::named("initializer", tensor.name);
    Item item;
    try {
      b.set_origin(origin);
      item = constant(tensor);
    } catch (const Error& error) {
      refuse(error.within(origin));
    }
    define(tensor.name, item);
  }
}

Items Scope::import_nodes(const GraphProto& graph, const Finish& finish) {
  return import_from(sorted_nodes(graph), finish);
}

Items Scope::import_body(const GraphProto& graph, const Items& arguments) {
  import_initializers(graph);
  const auto inputs =
      filter(graph.inputs, [&](const ValueInfoProto& input) { return !defines(input.name); });
  if (inputs.size() != arguments.size())
    model_error("its body takes {} inputs, not {}", inputs.size(), arguments.size());
  for (size_t i = 0; i < inputs.size(); ++i) define(inputs[i].name, arguments[i]);
  return import_nodes(graph, [&](Scope& last) { return last.outputs_of(graph); });
}

Items Scope::outputs_of(const GraphProto& graph) {
  Items outputs =
      map(graph.outputs, [&](const ValueInfoProto& output) { return find(output.name); });
  if (!std::ranges::all_of(outputs, &Item::defined)) throw AlreadyRefused();
  return outputs;
}

Items Scope::import_from(Nodes nodes, const Finish& finish) {
  for (; !nodes.empty(); nodes = nodes.subspan(1)) {
    if (auto results = import_for_each_rank(nodes, finish)) return std::move(*results);
    const NodeProto node = with_references_resolved(*nodes.front());
    try {
      import_node(node);
    } catch (const RanksDiffer&) {
      // Ranks are static, so all that follows the If goes into both of its branches.
      Call call(node, {find(node.inputs.at(0))}, *this);
      return import_if(call, [&](Scope& branch, const Items& outputs) {
        Scope rest(branch, branch.b);
        if (++rest.forks_ > kMostForks)
          general_error("more than {} Ifs in a row give results of different ranks", kMostForks);
        if (std::ssize(nodes) << rest.forks_ > kMostNodes) refuse_node_count();
        rest.define_outputs(node, outputs);
        return rest.import_from(nodes.subspan(1), finish);
      });
    }
  }
  return finish(*this);
}

/// The rank that a Squeeze with no axes gives depends on whether a symbolic size is 1. If the first
/// node is one, this imports all the nodes for both cases. It gives nothing if they are too many,
/// or if their results differ in rank.
std::optional<Items> Scope::import_for_each_rank(Nodes nodes, const Finish& finish) {
  constexpr int64_t kMostCopiedNodes = 256;
  constexpr int kMostSqueezeForks = 3;
  const NodeProto& node = *nodes.front();
  const auto given = filter(node.inputs, [](std::string_view name) { return !name.empty(); });
  if (node.op_type != "Squeeze" || !node.domain.empty() || !node.attributes.empty() ||
      given.size() != 1 || forks_ >= kMostSqueezeForks || std::ssize(nodes) > kMostCopiedNodes)
    return std::nullopt;
  const Value x = find(given[0]).tensor;
  const Exprs open = filter(x.defined() ? b.shape(x) : Shape(),
                            [&](const Expr& size) { return !decide(equal(size, 1)); });
  if (open.empty()) return std::nullopt;

  const std::vector<Error> earlier = context_.refusals;
  try {
    b.set_origin(describe(node).within(caller_));
    Items results = import_branches(*this, equal(open[0], 1), [&](Scope& branch, bool /*taken*/) {
      ++branch.forks_;
      return branch.import_from(nodes, finish);
    });
    if (context_.refusals.size() == earlier.size()) return results;
  } catch (const RanksDiffer&) {     // NOLINT(*-empty-catch)
  } catch (const AlreadyRefused&) {  // NOLINT(*-empty-catch)
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
  }
  context_.refusals = earlier;
  return std::nullopt;
}

void Scope::import_node(const NodeProto& node) {
  if (++context_.nodes_imported > kMostNodes) refuse_node_count();
  const Origin origin = describe(node).within(caller_);
  Items outputs(node.outputs.size());
  try {
    b.set_origin(origin);
    const auto find_input = [&](std::string_view name) {
      return name.empty() ? Item() : find(name);
    };
    outputs = convert(node, map(node.inputs, find_input));
    b.set_origin(origin);
    for (Item& output : outputs) {
      if (output.tensor.defined()) output.tensor = with_simple_sizes(output.tensor);
    }
  } catch (const RanksDiffer& differ) {
    if (node.op_type == "If" && node.domain.empty()) throw;
    refuse(Error(ErrorKind::Unsupported, "{}: {}", origin, differ.what()));
  } catch (const Error& error) {
    refuse(std::string_view(error.what()).starts_with(origin.text()) ? error
                                                                     : error.within(origin));
  } catch (const AlreadyRefused&) {
    ensure(!context_.refusals.empty(), "something was refused");
  }
  define_outputs(node, outputs);
}

Items Scope::convert(const NodeProto& node, const Items& inputs) {
  const FunctionProto* function = context_.model.function_of(node);
  const Converter* converter = find_converter(node.domain, node.op_type);
  const auto defined = context_.operators.find(
      text("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type));
  std::optional<Converter> custom;
  if (defined != context_.operators.end()) {
    const auto by_definition = [&](Call& call) {
      return convert_custom(node, defined->second, call);
    };
    converter = &custom.emplace(taking_narrow({node.op_type, kAnyNumber, by_definition}));
  }
  if (function == nullptr && converter == nullptr)
    unsupported("the operator is not supported; define it with operators= (--operator)");
  for (size_t i = 0; i < inputs.size(); ++i) {
    // A function's input that its caller left out has a presence and nothing else.
    if (!inputs[i].defined() && !inputs[i].presence.defined() && !node.inputs[i].empty())
      throw AlreadyRefused();
  }
  if (function != nullptr && !custom) return call_function(*function, node, inputs);

  if (inputs.size() > converter->most_inputs)
    model_error("it has {} inputs, but takes at most {}", inputs.size(), converter->most_inputs);
  Call call(node, inputs, *this);
  if (node.domain.empty() && call.opset() < kFirstModernOpset && !custom) upgrade_old_node(call);
  Items outputs = std::ranges::any_of(inputs, is_encoded)
                      ? convert_encoded(*converter, call)
                      : convert_with_narrow_floats(*converter, call);
  if (const auto unread = call.unread_attributes(); !unread.empty()) {
    unsupported("attribute {} is not supported; if it has no effect, remove it from the node",
                join(unread, ", ", quote));
  }
  outputs.resize(std::max(outputs.size(), node.outputs.size()));
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!call.wants_output(i) || outputs[i].defined()) continue;
    const Error error(ErrorKind::Unsupported, "output {} is not supported", quote(node.outputs[i]));
    missing_.emplace(node.outputs[i], error.within(describe(node).within(caller_)));
  }
  return outputs;
}

Items Scope::call_function(const FunctionProto& function, const NodeProto& node,
                           const Items& inputs) {
  const GraphProto& graph = function.graph;
  if (inputs.size() > graph.inputs.size() || node.outputs.size() > graph.outputs.size()) {
    model_error("the function has {} inputs and {} outputs", graph.inputs.size(),
                graph.outputs.size());
  }
  Scope scope(*this, b);
  scope.is_function_ = true;
  scope.opsets_ = &function.opsets;
  scope.arguments_ = concat(node.attributes, function.defaults);
  scope.caller_ = describe(node).within(caller_);
  Items arguments = inputs;
  arguments.resize(graph.inputs.size());
  for (Item& argument : arguments) {
    if (!argument.defined()) argument.presence = b.scalar(boolean(false));
  }
  return scope.import_body(graph, arguments);
}

NodeProto Scope::with_references_resolved(NodeProto node) const {
  for (AttributeProto& attribute : std::exchange(node.attributes, {})) {
    const auto argument = std::ranges::find(arguments_, attribute.reference, &AttributeProto::name);
    if (attribute.reference.empty()) {
      node.attributes.push_back(std::move(attribute));
    } else if (argument != arguments_.end()) {
      node.attributes.emplace_back(*argument).name = attribute.name;
    }
  }
  return node;
}

/// A view of the value in which each complicated size is a symbol.
Value Scope::with_simple_sizes(Value value) {
  const Shape shape = b.shape(value);
  if (std::ranges::none_of(shape, is_complicated)) return value;
  const Exprs fresh = filter(
      shape, [&](const Expr& size) { return is_complicated(size) && !size_names_.contains(size); });
  const Shape names = b.read_sizes(b.elements(DType::Int64, {std::ssize(fresh)}, fresh));
  for (size_t i = 0; i < fresh.size(); ++i) size_names_.emplace(fresh[i], names[i]);
  const Shape simple = map(
      shape, [&](const Expr& size) { return is_complicated(size) ? size_names_.at(size) : size; });
  return b(ops::Slice{Exprs(shape.size(), 0), Exprs(shape.size(), 1), simple}, {value});
}

void Scope::define_outputs(const NodeProto& node, const Items& outputs) {
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (i >= outputs.size() && !node.outputs[i].empty())
      model_error("{} has too many outputs", describe(node));
    if (i >= outputs.size()) continue;
    const Item& item = outputs[i];
    define(node.outputs[i], item);
    if (depth_ == 0 && !node.outputs[i].empty() && item.tensor.defined() &&
        !item.presence.defined())
      b.name({std::string(node.outputs[i]), item.tensor, declared_type(b, item)});
  }
}

void Scope::refuse(const Error& error) {
  if (error.kind() != ErrorKind::Unsupported) throw error;
  const auto is_same = [&](const Error& known) {
    return std::string_view(known.what()) == error.what();
  };
  if (std::ranges::none_of(context_.refusals, is_same)) context_.refusals.push_back(error);
}

std::optional<bool> Scope::decide(const Expr& condition) const {
  if (b.resolve(condition).is_true() || contains(assumed_, condition)) return true;
  if (b.resolve(condition).is_false() || contains(assumed_, !condition)) return false;
  return std::nullopt;
}

void Scope::assume(const Expr& condition) { assumed_.push_back(condition); }

Expr Scope::in_last_iteration(Expr index) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    const Expr& counter = scope->iteration_;
    if (counter.defined() && !depends_on(index - counter, counter))
      index = index - counter + scope->limit_ - 1;
  }
  return b.resolve(index);
}

int64_t Scope::opset(std::string_view domain) const {
  const auto entry = opsets_->find(domain);
  // Writers leave these out, and no operator's meaning there depends on the version.
  if (entry == opsets_->end() && (domain == "com.microsoft" || domain == "ai.onnx.ml")) return 1;
  if (entry == opsets_->end())
    model_error("the model names no opset for the domain {}", quote(domain));
  if (domain.empty() && (entry->second < kOldestOpset || entry->second > kNewestOpset)) {
    unsupported("opset {} is not supported, only {} to {}; export the model for one of those",
                entry->second, kOldestOpset, kNewestOpset);
  }
  return entry->second;
}

Expr Scope::random_key() const {
  constexpr int64_t kOddMultiplier = 0x2545f4914f6cdd1d;
  Expr key = run_number() * kOddMultiplier + context_.nodes_imported;
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    if (scope->iteration_.defined())
      key = key * kOddMultiplier + cast(DType::UInt64, scope->iteration_);
  }
  return key;
}

}  // namespace tenon::onnx
