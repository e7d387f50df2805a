#include "gradient/callees.h"

#include "gradient/tape.h"
#include "ops/objects.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::gradient {
namespace {

Graph with_log(Callees& callees, const Graph& graph) {
  Builder b;
  const Tape tape(b, callees, graph, same_inputs(b, graph));
  for (const Value output : concat(tape.outputs(), {tape.make_log()})) b.output("", output);
  return std::move(b).finish();
}

Graph backward_of(Callees& callees, const Graph& graph, const std::vector<bool>& wanted,
                  const std::vector<bool>& seeded) {
  Builder b;
  const Values inputs = same_inputs(b, graph);
  const Value log = b.input("", ops::object_type());
  Substitution sizes;
  Values seeds(seeded.size());
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (seeded[i]) seeds[i] = b.input("", ops::parameter_type(graph.outputs[i].type, sizes));
  }
  Tape tape(b, callees, graph, inputs, log);
  for (size_t i = 0; i < seeds.size(); ++i) seeds[i] = shaped_like(b, seeds[i], tape.outputs()[i]);
  const Values found = tape.backward(wanted, seeds);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (wanted[i]) b.output("", or_zeros(b, found[i], inputs[i]));
  }
  return std::move(b).finish();
}

}  // namespace

int Callees::logging(int function) {
  return add(text("{}_logging{}", functions_[function].name, function),
             [this, function](int) { return with_log(*this, Graph(functions_[function].graph)); });
}

int Callees::backward(int function, const std::vector<bool>& wanted,
                      const std::vector<bool>& seeded) {
  const std::string mask =
      join(concat(wanted, seeded), "", [](bool one) { return one ? "1" : "0"; });
  return add(text("{}_backward{}_{}", functions_[function].name, function, mask),
             [this, function, wanted, seeded](int) {
               return backward_of(*this, Graph(functions_[function].graph), wanted, seeded);
             });
}

int Callees::add(const std::string& name, std::function<Graph(int)> build) {
  const auto [entry, is_new] = numbers_.try_emplace(name, static_cast<int>(functions_.size()));
  if (is_new) {
    functions_.push_back({name, {}});
    waiting_.emplace_back(entry->second, std::move(build));
  }
  return entry->second;
}

void Callees::finish() {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    const auto& [number, build] = waiting_.front();
    Graph graph = build(number);
    functions_[number].graph = std::move(graph);
  }
}

Values copy_with_log(Builder& b, Callees& callees, Node node, const Values& inputs) {
  if (auto* call = std::get_if<Invoke>(&node.action)) {
    call->function = callees.logging(call->function);
    call->results.push_back(ops::object_type());
  } else {
    ensure(node.as<If>() != nullptr, "no loop holds a call");
    std::get<If>(node.action).results.push_back(ops::object_type());
    for (auto& body : node.bodies) body = std::make_shared<Graph>(with_log(callees, *body));
  }
  return b.copy(node, inputs);
}

Values through_call(Builder& b, const Step& step, const Invoke& call) {
  const Values arguments = concat(concat(step.inputs, {step.log}),
                                  filter(step.adjoints, [](Value one) { return one.defined(); }));
  const int backward =
      step.callees.backward(call.function, step.wanted, map(step.adjoints, &Value::defined));
  const Integers wanted = step.wanted_positions();
  const auto types = map(wanted, [&](int64_t i) { return b.type(step.inputs[i]); });
  return step.spread(wanted, ops::invoke(b, backward, arguments, {types}));
}

}  // namespace tenon::gradient
