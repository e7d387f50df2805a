#include "import/onnx/import.h"

#include "import/onnx/control.h"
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
    unsupported("only tensors, sequences of them and optionals are supported");
  const std::string name(input.name);
  const DType dtype = to_dtype(type.elem_type);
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

void import_inputs(Scope& scope, const GraphProto& graph, const Bindings& bindings) {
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
    scope.define(input->name, item);
  }
}

void add_output(Builder& b, std::string_view name, const Item& result) {
  b.set_origin(Origin::named("output", name));
  const Item item = rounded(b, result);
  ItemLayout layout;
  layout.admit(b, item);
  const Values values = layout.to_values(b, item);
  for (size_t i = 0; i < values.size(); ++i)
    b.output(std::string(name), values[i], layout.parts()[i]);
}

/// Returns one error that lists all the refusals, and has all their remedies.
Error combined(const std::vector<Error>& refusals) {
  Remedy all;
  for (const Error& refusal : refusals) {
    const Remedy remedy = refusal.remedy();
    all.constant_values = concat(all.constant_values, remedy.constant_values);
    all.fix_shapes |= remedy.fix_shapes;
  }
  const size_t count = refusals.size();
  return Error(ErrorKind::Unsupported, "{}{}",
               count > 1 ? text("{} parts are not supported:\n  ", count) : "",
               join(refusals, "\n  ", [](const Error& one) { return one.what(); }))
      .with(all);
}

}  // namespace

Graph import_model(const Bytes& file, const std::optional<std::string>& path,
                   const Bindings& bindings, const std::map<std::string, Tensor>& weights) {
  const ModelProto model = parse_model(file.view);
  check_unfolding(model);
  const GraphProto& graph = model.graph;
  Context context{model, TensorReader(file, WeightFiles(path)), bindings.operators};
  Builder b;
  Scope scope(context, b);
  b.set_origin("a weight");
  for (const auto& [name, tensor] : weights) scope.define(name, b.constant(tensor));
  scope.import_initializers(graph);
  import_inputs(scope, graph, bindings);
  Items outputs;
  try {
    outputs = scope.import_nodes(graph, [&](Scope& last) { return last.outputs_of(graph); });
  } catch (const RanksDiffer& differ) {
    context.refusals.emplace_back(ErrorKind::Unsupported, "{}", differ.what());
  } catch (const AlreadyRefused&) {
    ensure(!context.refusals.empty(), "something was refused");
  }
  if (!context.refusals.empty()) throw combined(context.refusals);
  if (outputs.empty()) model_error("the graph has no outputs");
  for (size_t i = 0; i < outputs.size(); ++i) add_output(b, graph.outputs[i].name, outputs[i]);
  return std::move(b).finish();
}

}  // namespace tenon::onnx
