#include "host/lower.h"

#include <unordered_map>
#include <unordered_set>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "graph/printer.h"
#include "host/storage.h"
#include "support/ranges.h"

namespace tenon::host {
namespace {

using Places = std::vector<Place>;

Expr bytes_of(const TensorType& type) { return product(type.shape) * byte_size(type.dtype); }

/// The same for all copies of a constant, in whichever graph.
std::string identity_of(const Tensor& tensor) {
  return text("{}[{}]@{}", tensor.dtype(), join(tensor.shape(), ","),
              static_cast<const void*>(tensor.bytes().data()));
}

/// What the lowerings of a graph and of its bodies share.
struct Shared {
  int function_for(const Kernel& kernel) {
    const auto serial = [](const Expr& symbol) { return std::to_string(symbol.node()->payload); };
    const std::string key = to_string(kernel) + join(kernel.symbols(), " ", serial);
    const auto [entry, is_new] = functions.try_emplace(key, static_cast<int>(packings.size()));
    if (is_new) {
      Schedule schedule = scheduler(kernel);
      schedule.function.name += text("_{}", entry->second);
      result.program.functions.push_back(std::move(schedule.function));
      packings.push_back(std::move(schedule.packings));
    }
    return entry->second;
  }

  const Scheduler& scheduler;
  Lowered result = {};
  Storage storage = {};
  int64_t calls = 0;
  std::unordered_map<std::string, int> functions = {};
  std::vector<std::vector<Packing>> packings = {};
};

/// Writes the instructions of one graph.
class Lowering {
 public:
  /// A tensor goes in the arena if its size depends only on `entry_symbols`. A body has none, since
  /// its sizes need make sense only if it runs.
  Lowering(Shared& shared, FusedGraph& fused, std::unordered_set<Expr> entry_symbols = {})
      : shared_(shared),
        fused_(fused),
        graph_(fused.graph),
        entry_symbols_(std::move(entry_symbols)),
        requirements_(plan_requirements(graph_)) {
    for (const Node& node : graph_.nodes) {
      if (const auto* tensor = node.as<Tensor>()) constants_.emplace(node.outputs[0].id, *tensor);
    }
  }

  std::vector<Requirement> take_entry_requirements() {
    return std::exchange(requirements_[nullptr], {});
  }

  /// The outputs' places are reserved as they are first written.
  Instructions run(const Places& inputs, const Places& outputs) {
    for (size_t i = 0; i < inputs.size(); ++i) places_[graph_.inputs[i].value.id] = inputs[i];
    for (size_t i = 0; i < outputs.size(); ++i)
      destinations_[graph_.outputs[i].value.id] = outputs[i];
    check_after(nullptr);
    for (auto& step : fused_.steps) std::visit([&](auto& one) { add(one); }, step);
    for (const Port& output : graph_.outputs) place_of(output.value);
    return std::move(instructions_);
  }

 private:
  void add(const KernelCall& call) {
    if (call.condition.is_true()) {
      add_call(call);
      return;
    }
    // Whichever call runs, its outputs must have their places.
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      if (call.kernel.buffers[i].role == KernelBuffer::Role::Output) place_of(call.arguments[i]);
    }
    Instructions outer = std::exchange(instructions_, {});
    add_call(call);
    Branch branch{call.condition, {}, std::exchange(instructions_, std::move(outer)), {}};
    instructions_.emplace_back(std::move(branch));
  }

  void add_call(const KernelCall& call) {
    const int function = shared_.function_for(call.kernel);
    std::unordered_map<int, Value> packed;
    // A copy, since packing may schedule more kernels.
    for (const Packing& packing : std::vector(shared_.packings[function])) {
      packed[packing.buffer] = pack(packing.formula, call.arguments, call.origins);
    }
    const Values values =
        map(shared_.result.program.functions[function].arguments, [&](int buffer) {
          return packed.contains(buffer) ? packed.at(buffer) : call.arguments[buffer];
        });
    emit(Call{function, map(values, [&](Value value) { return place_of(value); }), call.origins,
              map(values, [&](Value value) { return graph_.type(value); }), shared_.calls++});
  }

  void add(HostStep& step) {
    const Node& node = graph_.nodes[step.node];
    const auto place = [&](Value value) { return place_of(value); };
    const Places inputs = map(node.inputs, place);
    if (const auto* assertion = node.as<Assertion>()) {
      emit(Check{inputs[0], assertion->message});
    } else if (node.as<Read>() != nullptr) {
      emit(Load{inputs[0], node.binds});
    } else {
      const Places results = map(node.outputs, [&](Value output) {
        return places_[output.id] = shared_.storage.lasting_block();
      });
      Instruction control = node.as<If>() != nullptr
                                ? lower_if(node, step.bodies, inputs, results)
                                : lower_loop(node, step.bodies[0], inputs, results);
      // What the bodies read lives to their end.
      std::ranges::for_each(node.inputs, place);
      emit(std::move(control));
    }
    check_after(&node);
  }

  Instruction lower_if(const Node& node, std::vector<FusedGraph>& bodies, const Places& inputs,
                       const Places& results) {
    const If& branch = *node.as<If>();
    const auto lower_body = [&](FusedGraph& body, const Places& own) {
      Instructions code = Lowering(shared_, body).run(own, results);
      code.emplace_back(assign_sizes(node, branch.results, map(body.graph.outputs, &Port::type)));
      return code;
    };
    const size_t first_inputs = bodies[0].graph.inputs.size();
    return Branch{branch.condition, node.binds, lower_body(bodies[0], take(inputs, first_inputs)),
                  lower_body(bodies[1], drop(inputs, first_inputs))};
  }

  /// Each carried value has two blocks: what it is, and what the body gives.
  Instruction lower_loop(const Node& node, FusedGraph& body, const Places& inputs,
                         const Places& current) {
    const Loop& loop = *node.as<Loop>();
    const size_t count = current.size();
    const auto carried = map(take(body.graph.inputs, count), &Port::type);
    const auto initial =
        map(take(node.inputs, count), [&](Value value) { return graph_.type(value); });
    for (size_t i = 0; i < count; ++i) {
      emit(Reserve{current[i], bytes_of(initial[i])});
      emit(Copy{inputs[i], current[i], 0, bytes_of(initial[i])});
    }
    emit(assign_sizes(node, carried, initial));

    const Places given =
        map(current, [&](const Place&) { return shared_.storage.lasting_block(); });
    Instructions code = Lowering(shared_, body).run(concat(current, drop(inputs, count)), given);
    auto next = map(body.graph.outputs, &Port::type);
    for (size_t i = 0; i < count; ++i) {
      if (!loop.appends[i]) {
        code.emplace_back(Swap{current[i], given[i]});
        continue;
      }
      const Expr held = bytes_of(carried[i]);
      code.emplace_back(Reserve{current[i], held + bytes_of(next[i]), held});
      code.emplace_back(Copy{given[i], current[i], held, bytes_of(next[i])});
      next[i].shape[0] = carried[i].shape[0] + next[i].shape[0];
    }
    code.emplace_back(assign_sizes(node, carried, next));
    return Repeat{loop.counter, loop.limit,
                  loop.is_conditional ? std::optional(current[0]) : std::nullopt, node.binds,
                  std::move(code)};
  }

  /// For each symbol that the node binds in `declared`, the size in its place in `actual`.
  static Assign assign_sizes(const Node& node, const std::vector<TensorType>& declared,
                             const std::vector<TensorType>& actual) {
    Assign assign;
    for (size_t i = 0; i < declared.size(); ++i) {
      for (size_t axis = 0; axis < declared[i].shape.size(); ++axis) {
        if (!contains(node.binds, declared[i].shape[axis])) continue;
        assign.symbols.push_back(declared[i].shape[axis]);
        assign.values.push_back(actual[i].shape[axis]);
      }
    }
    return assign;
  }

  /// A value that holds a packing: a weight if it can be computed now, else a kernel's result.
  Value pack(Formula formula, const Values& arguments, const std::vector<std::string>& origins) {
    formula.body = rewrite_loads(formula.body, [&](const Expr& access) {
      return load(access.type(), arguments[access.source()].id, access.operands());
    });
    const Value value = graph_.add_value(formula.type());
    std::map<int, Tensor> sources;
    for (const Value source : formula.sources()) {
      if (constants_.contains(source.id)) sources.emplace(source.id, constants_.at(source.id));
    }
    if (sources.size() == formula.sources().size() && formula.symbols().empty()) {
      ExprPrinter printer([&](int source) { return identity_of(constants_.at(source)); });
      std::string key = print_axes(printer, formula.axes);
      key += printer(formula.body);
      places_[value.id] = {Place::Space::Weight,
                           shared_.result.weights.add(key, formula, std::move(sources))};
    } else {
      KernelCall call = single_kernel(graph_, formula, value);
      call.origins = {"packing for " + origins[0]};
      add(call);
    }
    return value;
  }

  Place place_of(Value value) {
    if (const auto known = places_.find(value.id); known != places_.end())
      return shared_.storage.use(known->second);
    Place& place = places_[value.id];
    if (const auto constant = constants_.find(value.id); constant != constants_.end()) {
      return place = {Place::Space::Weight,
                      shared_.result.weights.add(identity_of(constant->second), constant->second)};
    }
    const Expr bytes = bytes_of(graph_.type(value));
    const auto is_early = [&](const Expr& symbol) { return entry_symbols_.contains(symbol); };
    if (destinations_.contains(value.id)) {
      place = destinations_.at(value.id);
    } else {
      const bool fits_arena = std::ranges::all_of(variables_in({bytes}), is_early);
      place =
          shared_.storage.temporary(fits_arena ? Place::Space::Slot : Place::Space::Block, bytes);
    }
    if (place.space != Place::Space::Slot) instructions_.emplace_back(Reserve{place, bytes});
    return place;
  }

  void check_after(const Node* node) {
    for (const Requirement& requirement : requirements_[node]) emit(requirement);
  }

  void emit(Instruction instruction) {
    instructions_.push_back(std::move(instruction));
    shared_.storage.advance();
  }

  Shared& shared_;
  FusedGraph& fused_;
  Graph& graph_;
  std::unordered_set<Expr> entry_symbols_;
  RequirementPlan requirements_;
  // By value id.
  std::unordered_map<int, Tensor> constants_;
  std::unordered_map<int, Place> places_;
  std::unordered_map<int, Place> destinations_;
  Instructions instructions_;
};

Places numbered(Place::Space space, size_t count) {
  return map(iota(0, static_cast<int64_t>(count)),
             [&](int64_t index) { return Place{space, index}; });
}

}  // namespace

Lowered lower(FusedGraph fused, const Scheduler& scheduler) {
  Shared shared{scheduler};
  Program& program = shared.result.program;
  program.inputs = fused.graph.inputs;
  program.outputs = fused.graph.outputs;
  program.entry = plan_entry(fused.graph);
  std::unordered_set<Expr> symbols;
  for (const Exprs& sizes : program.entry.sizes) symbols.insert(sizes.begin(), sizes.end());

  Lowering lowering(shared, fused, std::move(symbols));
  program.entry.requirements =
      concat(program.entry.requirements, lowering.take_entry_requirements());
  program.instructions = lowering.run(numbered(Place::Space::Input, program.inputs.size()),
                                      numbered(Place::Space::Output, program.outputs.size()));
  shared.storage.settle(program);
  return std::move(shared.result);
}

}  // namespace tenon::host
