#include "gradient/gradient.h"

#include "gradient/tape.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

size_t find_float(const std::vector<Port>& ports, const std::string& name, std::string_view role) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end()) {
    general_error("there is no {} {}; the {}s are {}", role, quote(name), role,
                  join(ports, ", ", [](const Port& port) { return quote(port.name); }));
  }
  if (found->part != Part::Tensor || !is_float(found->type.dtype))
    unsupported("{} {} has no gradient, as it is not a tensor of float32 or float64", role,
                quote(name));
  return found - ports.begin();
}

Graph with_gradients(const Graph& graph, gradient::Callees& callees,
                     const std::vector<std::string>& inputs,
                     const std::optional<std::string>& output) {
  if (!output && graph.outputs.size() != 1)
    general_error("the model has {} outputs, so name one with of=", graph.outputs.size());
  const size_t loss =
      find_float(graph.outputs, output.value_or(graph.outputs.at(0).name), "output");
  const Port& port = graph.outputs[loss];
  if (product(port.type.shape) != 1)
    general_error("output {} is {}, but a gradient is taken of one number", quote(port.name),
                  port.type);
  const auto positions =
      map(inputs, [&](const std::string& name) { return find_float(graph.inputs, name, "input"); });

  Builder b;
  const Values arguments = gradient::same_inputs(b, graph);
  gradient::Tape tape(b, callees, graph, arguments);
  std::vector<std::string> names = map(graph.outputs, &Port::name);
  for (size_t i = 0; i < names.size(); ++i)
    b.output(names[i], tape.outputs()[i], graph.outputs[i].part);

  Values seeds(names.size());
  seeds[loss] = b.compute(port.type.shape, [&](const Exprs&) { return real(port.type.dtype, 1); });
  std::vector<bool> wanted(arguments.size());
  for (const size_t position : positions) wanted[position] = true;
  const Values gradients = tape.backward(wanted, seeds);
  for (const size_t position : positions) {
    if (std::ranges::count(positions, position) > 1)
      general_error("{} is named twice", quote(graph.inputs[position].name));
    std::string name = "d_" + graph.inputs[position].name;
    while (contains(names, name)) name.insert(0, "d_");
    b.output(names.emplace_back(name),
             gradient::or_zeros(b, gradients[position], arguments[position]));
  }
  return std::move(b).finish();
}

}  // namespace

Module differentiate(Module module, const std::vector<std::string>& inputs,
                     const std::optional<std::string>& output,
                     const std::optional<std::string>& entry) {
  const auto found =
      entry ? std::ranges::find(module.entries, *entry, &Entry::name) : module.entries.begin();
  if (entry && found == module.entries.end()) general_error("there is no entry {}", quote(*entry));
  gradient::Callees callees(module.functions);
  found->graph = with_gradients(found->graph, callees, inputs, output);
  callees.finish();
  return module;
}

}  // namespace tenon
