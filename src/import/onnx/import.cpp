#include "import/onnx/import.h"

#include "import/onnx/control.h"
#include "import/onnx/dataflow.h"
#include "import/onnx/narrow_floats.h"
#include "import/onnx/scope.h"
#include "import/onnx/sequences.h"
#include "import/onnx/unfolding.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// Declares the tensors that hold an input. A sequence or an optional takes several.
std::vector<DeclaredInput> declare(const ValueInfoProto& input) {
  const TypeProto& type = input.type;
  if (!type.is_supported)
    unsupported("only tensors, sequences of them and optionals are supported; pass a tensor");
  const std::string name(input.name);
  const bool is_text = type.elem_type == kStringType && !type.is_sequence && !type.is_optional;
  const DType dtype = is_text ? DType::Int64 : to_dtype(type.elem_type);
  const Dimension unknown = "";
  std::vector<DeclaredInput> parts;
  std::optional<Dimensions> shape = type.shape;
  if (type.is_optional) {
    parts.push_back({name, DType::Bool, Dimensions(), Part::Presence});
    // An empty optional has no sizes, so its names bind nothing.
    if (shape)
      std::ranges::replace_if(
          *shape, [](const Dimension& size) { return size.index() != 0; }, unknown);
  }
  if (!type.is_sequence) return concat(parts, {{name, dtype, shape}});
  const Dimension width = shape ? Dimension(std::ssize(*shape) + 1) : unknown;
  return concat(parts, {{name, dtype, Dimensions{unknown}, Part::Heap},
                        {name, DType::Int64, Dimensions{unknown, width}, Part::Table}});
}

constexpr auto kStrings = R"([{"text": "strings"}])";

void import_inputs(Scope& scope, const GraphProto& graph, const Bindings& bindings, Entry& entry) {
  std::vector<DeclaredInput> parts;
  std::vector<const ValueInfoProto*> inputs;
  for (const ValueInfoProto& input : graph.inputs) {
    // An input with an initializer is a weight. Older files list every weight as an input.
    if (scope.defines(input.name)) continue;
    try {
      std::ranges::move(declare(input), std::back_inserter(parts));
      inputs.push_back(&input);
    } catch (const Error& error) {
      scope.refuse(error.within(text("input {}", quote(input.name))));
      scope.define(input.name, {});
    }
  }
  const Values values = add_inputs(scope.b, parts, bindings);
  auto next = values.begin();
  for (const ValueInfoProto* input : inputs) {
    const Value presence = input->type.is_optional ? *next++ : Value();
    Item item = *next++;
    if (input->type.is_sequence) item = Sequence{item.tensor, *next++};
    item.presence = presence;
    item.is_text = input->type.elem_type == kStringType;
    const std::string name(input->name);
    if (item.is_text && bindings.constants.contains(name))
      unsupported("input {} holds strings, so it takes no constant", quote(name));
    if (item.is_text) entry.input_types[name] = kStrings;
    scope.define(input->name, item);
  }
}

void add_output(Builder& b, std::string_view name, const Item& result, Entry& entry) {
  if (result.is_text) entry.output_types[std::string(name)] = kStrings;
  if (!result.keys.empty())
    entry.output_types[std::string(name)] = R"([{"text": "maps", "keys": )" + result.keys + "}]";
  b.set_origin(Origin::named("output", name));
  const Item item = rounded(b, result);
  ItemLayout layout;
  layout.admit(b, item);
  const Values values = layout.to_values(b, item);
  for (size_t i = 0; i < values.size(); ++i)
    b.output(std::string(name), values[i], layout.parts()[i]);
}

/// The model's tensor inputs that feed `values`.
std::vector<std::string> inputs_behind(const ModelProto& model,
                                       const std::vector<std::string>& values) {
  const auto feeding = upstream(model, {values.begin(), values.end()});
  const auto inputs = filter(model.graph.inputs, [&](const ValueInfoProto& input) {
    const TypeProto& type = input.type;
    return feeding.contains(input.name) && !type.is_sequence && !type.is_optional &&
           type.elem_type != kStringType;
  });
  return map(inputs, [](const ValueInfoProto& input) { return std::string(input.name); });
}

/// Returns one error that lists all the refusals, and has all their remedies.
Error combined(const ModelProto& model, const std::vector<Error>& refusals) {
  Remedy all;
  for (const Error& refusal : refusals) {
    const Remedy remedy = refusal.remedy();
    all.constant_values = concat(all.constant_values, remedy.constant_values);
    all.fix_shapes |= remedy.fix_shapes;
  }
  all.constant_values = inputs_behind(model, all.constant_values);
  const size_t count = refusals.size();
  return Error(ErrorKind::Unsupported, "{}{}",
               count > 1 ? text("{} parts are not supported:\n  ", count) : "",
               join(refusals, "\n  ", [](const Error& one) { return one.what(); }))
      .with(all);
}

}  // namespace

Module import_model(const Bytes& file, const std::optional<std::string>& path,
                    const Bindings& bindings, const std::map<std::string, Tensor>& weights) {
  const ModelProto model = parse_model(file.view);
  check_unfolding(model);
  const GraphProto& graph = model.graph;
  Context context{model, TensorReader(file, WeightFiles(path)), bindings.operators};
  Builder b;
  Scope scope(context, b);
  b.set_origin("a weight");
  for (const auto& [name, tensor] : weights) scope.define(name, b.constant(tensor));
  scope.import_initializers(graph, [&](std::string_view name) {
    const std::string key(name);
    return (bindings.shapes.contains(key) || bindings.constants.contains(key)) &&
           contains(map(graph.inputs, &ValueInfoProto::name), name);
  });
  Entry entry;
  import_inputs(scope, graph, bindings, entry);
  for (const ValueInfoProto& output : graph.outputs) {
    if (!output.type.is_sparse) continue;
    scope.refuse(Error(ErrorKind::Unsupported, "output {} is sparse; declare it as a dense tensor",
                       quote(output.name)));
  }
  Items outputs;
  try {
    outputs = scope.import_nodes(graph, [&](Scope& last) { return last.outputs_of(graph); });
  } catch (const RanksDiffer& differ) {
    context.refusals.emplace_back(ErrorKind::Unsupported, "{}", differ.what());
  } catch (const AlreadyRefused&) {
    ensure(!context.refusals.empty(), "something was refused");
  }
  if (!context.refusals.empty()) throw combined(model, context.refusals);
  if (outputs.empty()) model_error("the graph has no outputs");
  for (size_t i = 0; i < outputs.size(); ++i)
    add_output(b, graph.outputs[i].name, outputs[i], entry);
  entry.graph = std::move(b).finish();
  Module module{.strings = context.tensors.strings()};
  module.entries.push_back(std::move(entry));
  return module;
}

}  // namespace tenon::onnx
