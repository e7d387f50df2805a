#include "host/lower.h"

#include <unordered_map>
#include <unordered_set>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "host/function_table.h"
#include "host/storage.h"
#include "interpreter/evaluate.h"
#include "support/ranges.h"

namespace tenon::host {
namespace {

Expr bytes_of(const TensorType& type) { return product(type.shape) * byte_size(type.dtype); }

/// What the lowerings of all of a module's graphs share.
struct Shared {
  /// Returns the number of a module member's routine, and queues the member for lowering.
  int64_t routine_for(size_t member) {
    const auto [entry, is_new] = routines.try_emplace(member, std::ssize(members));
    if (is_new) members.push_back(member);
    return entry->second;
  }

  const Scheduler& scheduler;
  size_t entry_count;
  Memory memory;
  Weights& weights;
  Program program = {};
  std::unordered_map<size_t, int64_t> routines = {};
  /// The module member that each routine comes from.
  std::vector<size_t> members = {};
  // These two belong to the routine being written. Only an entry has an arena, since a recursion
  // would multiply it.
  Storage storage = {};
  bool has_arena = false;
  int64_t calls = 0;
  int64_t tuning_task = -1;
  FunctionTable functions{scheduler, program};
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
      if (!node.bodies.empty() || node.as<Invoke>() != nullptr || node.as<Construct>() != nullptr) {
        for (const Value input : node.inputs) may_be_shared_.insert(input.id);
      }
    }
  }

  std::vector<Requirement> take_entry_requirements() {
    return std::exchange(requirements_[nullptr], {});
  }

  /// The outputs' places are reserved when they are first written. With no `outputs`, the graph's
  /// results leave its routine.
  Instructions run(const Places& inputs, const std::optional<Places>& outputs) {
    for (size_t i = 0; i < inputs.size(); ++i) places_[graph_.inputs[i].value.id] = inputs[i];
    const Values results = map(graph_.outputs, &Port::value);
    for (size_t i = 0; outputs && i < results.size(); ++i)
      destinations_[results[i].id] = (*outputs)[i];
    must_leave_ = !outputs;
    check_after(nullptr);
    for (auto& step : fused_.steps) std::visit([&](auto& one) { add(one); }, step);
    for (size_t i = 0; outputs && i < results.size(); ++i) {
      const Place place = place_of(results[i]);
      if (place != (*outputs)[i])
        emit(Share{place, (*outputs)[i], bytes_of(graph_.type(results[i]))});
    }
    emit_checks();
    if (must_leave_) emit(Leave{payload(results)});
    return std::move(instructions_);
  }

  Instructions run_function() {
    const auto types = map(graph_.inputs, &Port::type);
    Exprs symbols;
    for (const TensorType& type : types) symbols = concat(symbols, variables_in(type.shape));
    const Payload parameters = targets(map(graph_.inputs, &Port::value), types, symbols);
    emit(Receive{parameters});
    return run(parameters.values, std::nullopt);
  }

 private:
  void add(const KernelCall& call) {
    if (call.kernel.primitive && call.kernel.primitive->is_in_place()) {
      const Place store = place_of(call.arguments[0]);
      places_[call.arguments.back().id] = store;
    }
    const Parameters parameters = shared_.scheduler.choose(call);
    ++shared_.tuning_task;
    if (call.condition.is_true()) {
      add_call(call, parameters);
      return;
    }
    // Whichever call runs, its outputs must have their places.
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      if (call.kernel.buffers[i].role == KernelBuffer::Role::Output) place_of(call.arguments[i]);
    }
    Instructions outer = std::exchange(instructions_, {});
    condition_ = call.condition;
    add_call(call, parameters);
    condition_ = boolean(true);
    Branch branch{call.condition, {}, std::exchange(instructions_, std::move(outer)), {}};
    instructions_.emplace_back(std::move(branch));
  }

  void add_call(const KernelCall& call, const Parameters& parameters) {
    const auto [function, symbols, packings] = shared_.functions.find(call.kernel, parameters);
    std::unordered_map<int, Value> arguments;
    for (int i = 0; i < std::ssize(call.arguments); ++i) arguments[i] = call.arguments[i];
    for (const Packing& packing : packings) {
      arguments[packing.buffer] = pack(packing, arguments, call.origins);
    }
    const Values values = map(shared_.program.functions[function].arguments,
                              [&](int buffer) { return arguments.at(buffer); });
    const Expr scratch = substitute(shared_.program.functions[function].scratch_bytes(), symbols);
    const bool has_slot = shared_.memory == Memory::Fixed && scratch != 0;
    emit(Call{function, places_of(values), call.origins,
              map(values, [&](Value value) { return graph_.type(value); }), shared_.calls++,
              shared_.tuning_task,
              has_slot ? std::optional(shared_.storage.temporary(Place::Space::Slot, scratch))
                       : std::nullopt,
              symbols});
  }

  void add(HostStep& step) {
    const Node& node = graph_.nodes[step.node];
    // On a GPU, a check is a wait. Kernels stay within their buffers whatever the data, so checks
    // are put off until data is about to decide something on the host.
    if (node.as<Assertion>() != nullptr) {
      assertions_.push_back(&node);
      if (!shared_.program.is_on_device) emit_checks();
      return;
    }
    if (node.as<External>() == nullptr) emit_checks();
    const Places inputs = places_of(node.inputs);
    const bool ends = must_leave_ && is_tail(graph_, requirements_, node);
    if (node.as<Read>() != nullptr) {
      emit(Load{inputs[0], node.binds, graph_.type(node.inputs[0]).dtype == DType::Object});
    } else if (const auto* external = node.as<External>()) {
      add_external(node, *external);
    } else if (const auto* construct = node.as<Construct>()) {
      const Payload fields = payload(node.inputs);
      emit(Pack{{concat({construct->tag}, fields.sizes), fields.values},
                new_buffers(node.outputs)[0]});
    } else if (const auto* unpack = node.as<Unpack>()) {
      const Payload fields = targets(node.outputs, unpack->fields, node.binds);
      emit(Receive{{concat({Expr()}, fields.sizes), fields.values}, inputs[0]});
    } else if (const auto* call = node.as<Invoke>()) {
      if (!ends) shared_.storage.note_call();
      emit(Enter{shared_.routine_for(shared_.entry_count + call->function), payload(node.inputs),
                 ends});
      if (!ends) emit(Receive{targets(node.outputs, call->results, node.binds)});
      must_leave_ &= !ends;
    } else {
      Instruction control = node.as<If>() != nullptr ? lower_if(node, step.bodies, inputs, ends)
                                                     : lower_loop(node, step.bodies[0], inputs);
      emit(std::move(control));
    }
    check_after(&node);
  }

  void emit_checks() {
    for (const Node* node : std::exchange(assertions_, {}))
      emit(Check{place_of(node->inputs[0]), node->as<Assertion>()->message});
  }

  void add_external(const Node& node, const External& call) {
    const Values values = concat(node.inputs, node.outputs);
    const auto types = map(values, [&](Value value) { return graph_.type(value); });
    loop::Function function{.name = call.name,
                            .operations = call.operations,
                            .bytes = 0,
                            .symbols = call.sizes,
                            .external = call.function};
    for (const TensorType& type : types) {
      using Space = loop::Buffer::Space;
      const bool is_input = function.buffers.size() < node.inputs.size();
      function.arguments.push_back(static_cast<int>(function.buffers.size()));
      function.buffers.push_back(
          {"", type.dtype, product(type.shape), is_input ? Space::ReadOnly : Space::Writable});
      function.bytes = function.bytes + bytes_of(type);
    }
    emit(Call{shared_.functions.add(std::move(function)), places_of(values),
              concat(node.inlined, {node.origin}), types, shared_.calls++});
  }

  Instruction lower_if(const Node& node, std::vector<FusedGraph>& bodies, const Places& inputs,
                       bool ends) {
    const If& branch = *node.as<If>();
    const auto results = ends ? std::nullopt : std::optional(new_buffers(node.outputs));
    const auto lower_body = [&](FusedGraph& body, const Places& own) {
      Instructions code = Lowering(shared_, body).run(own, results);
      if (!ends && !node.binds.empty())
        code.emplace_back(assign_sizes(node, branch.results, map(body.graph.outputs, &Port::type)));
      return code;
    };
    const size_t first_inputs = bodies[0].graph.inputs.size();
    Branch lowered{branch.condition, ends ? Exprs() : node.binds,
                   lower_body(bodies[0], take(inputs, first_inputs)),
                   lower_body(bodies[1], drop(inputs, first_inputs))};
    if (!ends) places_of(node.outputs);
    must_leave_ &= !ends;
    return lowered;
  }

  /// Each carried value has two heap buffers: its current value, and the one that the body gives.
  Instruction lower_loop(const Node& node, FusedGraph& body, const Places& inputs) {
    const Loop& loop = *node.as<Loop>();
    const Places current = map(node.outputs, [&](Value output) {
      return places_[output.id] = shared_.storage.lasting_buffer();
    });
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
        map(current, [&](const Place&) { return shared_.storage.lasting_buffer(); });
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
    // What the body reads lives to the loop's end.
    places_of(node.inputs);
    for (const Place& place : concat(current, given)) shared_.storage.use(place);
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

  Payload payload(const Values& values) {
    Payload result{{}, places_of(values)};
    for (const Value value : values)
      result.sizes = concat(std::move(result.sizes), graph_.type(value).shape);
    return result;
  }

  /// Where values of these types arrive, and which of their sizes are symbols that they bind.
  Payload targets(const Values& values, const std::vector<TensorType>& types, const Exprs& binds) {
    Payload result{{}, new_buffers(values)};
    for (const TensorType& type : types) {
      for (const Expr& size : type.shape) {
        result.sizes.push_back(contains(binds, size) && !contains(result.sizes, size) ? size
                                                                                      : Expr());
      }
    }
    return result;
  }

  /// Makes heap buffers for values that no kernel writes.
  Places new_buffers(const Values& values) {
    return map(values, [&](Value value) {
      return places_[value.id] =
                 shared_.storage.temporary(Place::Space::Heap, bytes_of(graph_.type(value)));
    });
  }

  Places places_of(const Values& values) {
    return map(values, [&](Value value) { return place_of(value); });
  }

  /// Returns a value that holds a packing: a weight if it can be computed now, or else a kernel's
  /// result.
  Value pack(const Packing& packing, const std::unordered_map<int, Value>& arguments,
             const Origins& origins) {
    Formula formula = packing.formula;
    formula.body = rewrite_loads(formula.body, [&](const Expr& access) {
      return load(access.type(), arguments.at(access.source()).id, access.operands());
    });
    const Value value = graph_.add_value(formula.type());
    std::map<int, Tensor> sources;
    for (const Value source : formula.sources()) {
      if (constants_.contains(source.id)) sources.emplace(source.id, constants_.at(source.id));
    }
    if (sources.size() == formula.sources().size() && formula.symbols().empty()) {
      const std::string key =
          identity_of(formula, [&](int source) -> const Tensor& { return constants_.at(source); });
      places_[value.id] = {Place::Space::Weight,
                           shared_.weights.add(key, formula, std::move(sources))};
    } else {
      KernelCall call = single_kernel(graph_, formula, value);
      call.origins = {origins[0].prefixed("packing for ")};
      add_call(call, shared_.scheduler.resolve(call.kernel, packing.preferences));
    }
    return value;
  }

  Place place_of(Value value) {
    if (const auto known = places_.find(value.id); known != places_.end())
      return shared_.storage.use(known->second);
    Place& place = places_[value.id];
    if (const auto constant = constants_.find(value.id); constant != constants_.end()) {
      return place = {Place::Space::Weight,
                      shared_.weights.add(identity_of(constant->second), constant->second)};
    }
    const Expr bytes = select(condition_, bytes_of(graph_.type(value)), 0);
    const auto is_early = [&](const Expr& symbol) { return entry_symbols_.contains(symbol); };
    if (destinations_.contains(value.id)) {
      place = destinations_.at(value.id);
    } else {
      const bool fits_arena = shared_.has_arena && !may_be_shared_.contains(value.id) &&
                              std::ranges::all_of(variables_in({bytes}), is_early);
      place =
          shared_.storage.temporary(fits_arena ? Place::Space::Slot : Place::Space::Heap, bytes);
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
  // These maps are keyed by a value's id.
  std::unordered_map<int, Tensor> constants_;
  std::unordered_map<int, Place> places_;
  std::unordered_map<int, Place> destinations_;
  /// The values that may outlive their last use in this graph, so that no slot can hold them.
  std::unordered_set<int> may_be_shared_;
  /// Those whose checks have yet to be written.
  std::vector<const Node*> assertions_;
  /// Whether the graph ends its routine, and has not yet done so.
  bool must_leave_ = false;
  /// That of the call being added. Its packings take memory only if it runs.
  Expr condition_ = boolean(true);
  Instructions instructions_;
};

Places numbered(Place::Space space, size_t count) {
  return map(iota(0, static_cast<int64_t>(count)),
             [&](int64_t index) { return Place{space, index}; });
}

Routine lower_entry(Shared& shared, FusedModule::Member& member) {
  const Graph& graph = member.fused.graph;
  Routine routine{member.name, graph.inputs, graph.outputs, plan_entry(graph)};
  std::unordered_set<Expr> symbols;
  for (const Exprs& sizes : routine.entry.sizes) symbols.insert(sizes.begin(), sizes.end());

  Lowering lowering(shared, member.fused, std::move(symbols));
  routine.entry.requirements =
      concat(routine.entry.requirements, lowering.take_entry_requirements());
  routine.instructions = lowering.run(numbered(Place::Space::Input, routine.inputs.size()),
                                      numbered(Place::Space::Output, routine.outputs.size()));
  return routine;
}

}  // namespace

Program lower(FusedModule module, const Scheduler& scheduler, Memory memory, Weights& weights) {
  Shared shared{scheduler, module.entry_count, memory, weights};
  Program& program = shared.program;
  program.entry_count = module.entry_count;
  program.is_on_device = scheduler.is_for_device;
  for (size_t entry = 0; entry < module.entry_count; ++entry) shared.routine_for(entry);
  for (size_t number = 0; number < shared.members.size(); ++number) {
    FusedModule::Member& member = module.members[shared.members[number]];
    shared.storage = {};
    shared.has_arena = number < module.entry_count;
    Routine routine = shared.has_arena
                          ? lower_entry(shared, member)
                          : Routine{.name = text("{}.{}", member.name, number),
                                    .instructions = Lowering(shared, member.fused).run_function()};
    shared.storage.finalise(routine, memory);
    program.routines.push_back(std::move(routine));
  }
  return std::move(program);
}

}  // namespace tenon::host
