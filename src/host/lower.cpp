#include "host/lower.h"

#include <unordered_map>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "graph/printer.h"
#include "host/memory_plan.h"
#include "support/ranges.h"

namespace tenon::host {
namespace {

class Lowering {
 public:
  Lowering(Graph graph, const Scheduler& scheduler)
      : graph_(std::move(graph)), scheduler_(scheduler) {
    for (const Node& node : graph_.nodes) {
      if (const auto* tensor = node.as<Tensor>()) constants_.emplace(node.outputs[0].id, *tensor);
    }
    for (int64_t i = 0; i < std::ssize(graph_.inputs); ++i)
      places_[graph_.inputs[i].value.id] = {Place::Space::Input, i};
    for (int64_t i = 0; i < std::ssize(graph_.outputs); ++i)
      places_[graph_.outputs[i].value.id] = {Place::Space::Output, i};
  }

  void add(const AssertionCall& assertion) {
    program_.instructions.emplace_back(Check{place_of(assertion.flag), assertion.message});
  }

  void add(const KernelCall& call) {
    const std::string origin = join(call.origins, ", ");
    const int function = function_for(call.kernel);
    std::unordered_map<int, Value> packed;
    // A copy, since packing may schedule more kernels.
    for (const Packing& packing : std::vector(packings_[function])) {
      packed[packing.buffer] = pack(packing.formula, call.arguments, origin);
    }
    const auto place = [&](int buffer) {
      return place_of(packed.contains(buffer) ? packed.at(buffer) : call.arguments[buffer]);
    };
    program_.instructions.emplace_back(
        Call{function, map(program_.functions[function].arguments, place), origin});
  }

  Lowered finish() && {
    const MemoryPlan plan = plan_memory(lifetimes_);
    const auto settle = [&](Place& place) {
      if (place.space == Place::Space::Slot) place.index = plan.slot_of[place.index];
    };
    for (Instruction& instruction : program_.instructions) {
      std::visit(Overloaded{[&](Call& call) { std::ranges::for_each(call.arguments, settle); },
                            [&](Check& check) { settle(check.flag); }},
                 instruction);
    }
    program_.slots = plan.slots;
    program_.entry = plan_entry(graph_);
    program_.inputs = graph_.inputs;
    program_.outputs = graph_.outputs;
    return {std::move(program_), std::move(weights_)};
  }

 private:
  int function_for(const Kernel& kernel) {
    const auto serial = [](const Expr& symbol) { return std::to_string(symbol.node()->payload); };
    const std::string key = to_string(kernel) + join(kernel.symbols(), " ", serial);
    const auto [entry, is_new] = functions_.try_emplace(key, static_cast<int>(packings_.size()));
    if (is_new) {
      Schedule schedule = scheduler_(kernel);
      schedule.function.name += text("_{}", entry->second);
      program_.functions.push_back(std::move(schedule.function));
      packings_.push_back(std::move(schedule.packings));
    }
    return entry->second;
  }

  /// A value that holds a packing: a weight if it can be computed now, else a kernel's result.
  Value pack(Formula formula, const Values& arguments, const std::string& origin) {
    formula.body = rewrite_loads(formula.body, [&](const Expr& access) {
      return load(access.type(), arguments[access.source()].id, access.operands());
    });
    const Value value = graph_.add_value(formula.type());
    std::map<int, Tensor> sources;
    for (const Value source : formula.sources()) {
      if (constants_.contains(source.id)) sources.emplace(source.id, constants_.at(source.id));
    }
    if (sources.size() == formula.sources().size() && formula.symbols().empty()) {
      ExprPrinter printer;
      std::string key = print_axes(printer, formula.axes);
      key += printer(formula.body);
      places_[value.id] = {Place::Space::Weight, weights_.add(key, formula, std::move(sources))};
    } else {
      KernelCall call = single_kernel(graph_, formula, value);
      call.origins = {"packing for " + origin};
      add(call);
    }
    return value;
  }

  /// Until the memory plan is made, a slot's index is that of a lifetime.
  Place place_of(Value value) {
    const int now = static_cast<int>(program_.instructions.size());
    const auto [entry, is_new] = places_.try_emplace(value.id);
    Place& place = entry->second;
    if (is_new && constants_.contains(value.id)) {
      place = {Place::Space::Weight,
               weights_.add(std::to_string(value.id), constants_.at(value.id))};
    } else if (is_new) {
      const TensorType& type = graph_.type(value);
      place = {Place::Space::Slot, std::ssize(lifetimes_)};
      lifetimes_.push_back({product(type.shape) * byte_size(type.dtype), now, now});
    }
    if (place.space == Place::Space::Slot) lifetimes_[place.index].last = now;
    return place;
  }

  Graph graph_;
  const Scheduler& scheduler_;
  std::unordered_map<int, Tensor> constants_;
  std::unordered_map<int, Place> places_;
  std::vector<Lifetime> lifetimes_;
  std::unordered_map<std::string, int> functions_;
  std::vector<std::vector<Packing>> packings_;
  Program program_;
  Weights weights_;
};

}  // namespace

Lowered lower(FusedGraph fused, const Scheduler& scheduler) {
  Lowering lowering(std::move(fused.graph), scheduler);
  for (const auto& step : fused.steps)
    std::visit([&](const auto& call) { lowering.add(call); }, step);
  return std::move(lowering).finish();
}

}  // namespace tenon::host
