// Flattens a host program to bytecode. `runtime/abi.h` declares the functions that it calls.

#include <set>
#include <span>

#include "expr/arithmetic.h"
#include "graph/entropy.h"
#include "host/writer.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::host {
namespace {

using runtime::Function;

constexpr Register kContext{runtime::kContextRegister};
constexpr Register kInputs{runtime::kInputsRegister};
constexpr Register kOutputs{runtime::kOutputsRegister};

bool is_check(const Instruction& one) { return std::holds_alternative<Check>(one); }

/// Writes one routine.
class Assembler {
 public:
  Assembler(Writer& writer, const Program& program, const Routine& routine, bool is_profiled,
            std::set<int64_t>& weight_offsets)
      : program_(program),
        routine_(routine),
        is_profiled_(is_profiled),
        on_device_(program.is_on_device),
        weight_offsets_(weight_offsets),
        w_(writer),
        failure_(w_.new_label()) {}

  void run(bool is_entry) {
    const int64_t ports = std::ssize(routine_.inputs) + std::ssize(routine_.outputs);
    const int64_t extra_buffers = on_device_ ? 2 + ports : int64_t{is_entry};
    w_.begin({.buffer_count = routine_.buffer_count + extra_buffers,
              .input_count = std::ssize(routine_.inputs),
              .output_count = std::ssize(routine_.outputs)});
    // A guarded program splits its work for the threads requested, so that tests on a small machine
    // meet the tasks of a large one.
    w_.bind(
        thread_count(),
        w_.call(program_.is_guarded ? Function::RequestedThreads : Function::Threads, {kContext}));
    // The weights' address goes in a register, since an offset within a relocation would limit them
    // to 2 GB.
    if (!on_device_) weights_ = w_.emit(Opcode::Move, {Address{Address::Of::Weights, "weights"}});
    if (is_entry) {
      w_.bind(run_number(), w_.call(Function::RunNumber, {kContext}));
      if (program_.seeds_all) w_.bind(run_entropy(), w_.evaluate(run_number()));
      bind_inputs();
      for (const Requirement& requirement : routine_.entry.requirements) add(requirement);
      reserve_arena();
      if (on_device_) take_inputs_to_device();
      outputs_ = map(routine_.outputs, [&](const Port&) { return w_.lasting_register(); });
    }
    // The outputs start on their way before the last checks, so that one wait serves both.
    const Instructions& all = routine_.instructions;
    const auto last_checks = std::find_if_not(all.rbegin(), all.rend(), is_check).base();
    add({all.begin(), last_checks});
    if (is_entry && on_device_) deliver_outputs();
    add({last_checks, all.end()});
    if (is_entry) w_.emit(Opcode::Return, {0});

    w_.place(w_.overflow());
    say(Message("a size is too large"));
    w_.place(failure_);
    w_.emit(Opcode::Return, {w_.call(Function::Status, {kContext})});
  }

 private:
  void bind_inputs() {
    for (int64_t i = 0; i < std::ssize(routine_.inputs); ++i) {
      inputs_.push_back(
          call_or_fail(Function::Input, describe("input", kInputs, i, routine_.inputs[i])));
      const Exprs& sizes = routine_.entry.sizes[i];
      for (int64_t axis = 0; axis < std::ssize(sizes); ++axis)
        w_.bind(sizes[axis], w_.call(Function::InputSize, {kInputs, i, axis}));
    }
  }

  // On a device, the arena's buffer is followed by one for scratch memory, and one for each port.
  int64_t scratch_buffer() const { return routine_.buffer_count + 1; }
  int64_t port_buffer(size_t number) const {
    return scratch_buffer() + 1 + static_cast<int64_t>(number);
  }
  Place output_buffer(size_t number) const {
    return {Place::Space::Heap, port_buffer(routine_.inputs.size() + number)};
  }

  void take_inputs_to_device() {
    for (int64_t i = 0; i < std::ssize(inputs_); ++i) {
      inputs_[i] =
          call_or_fail(Function::DeviceInput, {kContext, kInputs, i, port_buffer(i), inputs_[i]});
    }
  }

  void deliver_outputs() {
    for (int64_t i = 0; i < std::ssize(outputs_); ++i)
      w_.call(Function::DeviceDeliver, {kOutputs, i, data_of(output_buffer(i))});
  }

  /// Returns an address at which the host can read the first bytes of a tensor.
  Operand fetch(const Place& place, int64_t bytes) {
    return on_device_ ? call_or_fail(Function::DeviceFetch, {kContext, locate(place), bytes})
                      : locate(place);
  }

  /// On a GPU, a slot whose size varies grows in large steps. The slots after it then seldom move,
  /// and their kernels are replayed as they were.
  int64_t step_for(const Expr& slot_bytes) const {
    constexpr int64_t kLargeStep = 1 << 15;
    if (!on_device_) return kCacheLine;
    return slot_bytes.is_constant() ? runtime::kDeviceAlignment : kLargeStep;
  }

  /// The arena is the heap buffer that follows the routine's own.
  void reserve_arena() {
    Expr end = 0;
    for (const Exprs& sizes : routine_.slots) {
      offsets_.push_back(w_.evaluate(end));
      Expr largest = 0;
      for (const Expr& size : sizes) largest = max(largest, size);
      end = end + ceil_div(largest, step_for(largest)) * step_for(largest);
      if (end.is_constant()) continue;
      // The end becomes a variable, so that its expression does not grow with the number of slots.
      const Operand next = w_.evaluate(end);
      end = variable("end", DType::Index);
      w_.bind(end, next);
    }
    arena_ =
        call_or_fail(Function::Reserve, {kContext, routine_.buffer_count, w_.evaluate(end), 0});
  }

  void add(std::span<const Instruction> instructions) {
    for (auto next = instructions.begin(); next != instructions.end();) {
      if (on_device_ && is_check(*next)) {
        const auto end = std::find_if_not(next, instructions.end(), is_check);
        check_together({std::exchange(next, end), end});
      } else {
        std::visit([&](const auto& one) { add(one); }, *next++);
      }
    }
  }

  /// Waits for the device once, for all the checks.
  void check_together(std::span<const Instruction> instructions) {
    const auto checks = map(instructions, [](const auto& one) { return std::get<Check>(one); });
    const Register list = w_.emit(Opcode::List, locate(map(checks, &Check::flag)));
    const Register flags =
        call_or_fail(Function::DeviceFetchFlags, {kContext, list, std::ssize(checks)});
    for (int64_t i = 0; i < std::ssize(checks); ++i)
      require(w_.emit(Opcode::Load, {w_.emit(Opcode::Add, {flags, i}), 1}), checks[i].message);
  }

  void add(const Requirement& requirement) {
    require(w_.evaluate(requirement.condition), requirement.message);
  }
  void add(const Check& check) { require(flag_at(check.flag), check.message); }

  void add(const Reserve& reserve) {
    const int64_t index = reserve.place.index;
    if (reserve.place.space == Place::Space::Heap) {
      const Operands arguments{kContext, index, w_.evaluate(reserve.bytes),
                               w_.evaluate(reserve.kept)};
      w_.scoped([&] { call_or_fail(Function::Reserve, arguments); });
      return;
    }
    const Port& port = routine_.outputs[index];
    const Register shape = w_.emit(Opcode::List, evaluate(port.type.shape));
    w_.move(
        outputs_[index],
        call_or_fail(Function::Output, concat(describe("output", kOutputs, index, port), {shape})));
    if (!on_device_) return;
    const Operands arguments{kContext, kOutputs, index, output_buffer(index).index,
                             w_.evaluate(reserve.bytes)};
    w_.scoped([&] { call_or_fail(Function::DeviceOutput, arguments); });
  }

  void add(const Load& load) {
    if (load.symbols.empty()) return;
    const Operand source =
        load.is_object
            ? locate(load.source)
            : fetch(load.source, std::ssize(load.symbols) * byte_size(load.symbols[0].type()));
    for (int64_t i = 0; i < std::ssize(load.symbols); ++i) {
      const DType type = load.symbols[i].type();
      const int64_t bytes = byte_size(type);
      const Register bits =
          w_.emit(Opcode::Load, {w_.emit(Opcode::Add, {source, i * bytes}), bytes});
      w_.bind(load.symbols[i], type == DType::Bool ? w_.emit(Opcode::Less, {0, bits}) : bits);
    }
  }

  void add(const Copy& copy) {
    const Register target =
        w_.emit(Opcode::Add, {locate(copy.target), w_.evaluate(copy.target_offset)});
    w_.call(on_device_ ? Function::DeviceCopy : Function::Copy,
            {target, locate(copy.source), w_.evaluate(copy.bytes)});
  }

  void add(const Swap& swap) {
    w_.call(Function::Swap, {kContext, swap.first.index, swap.second.index});
  }

  void add(const Share& share) {
    w_.scoped([&] {
      w_.call(Function::Share, concat({kContext, share.target.index}, reference(share.source)));
    });
  }

  void add(const Pack& pack) {
    hand_over(pack.fields, [&](int64_t sizes, int64_t values) {
      call_or_fail(Function::Construct, {kContext, pack.target.index, sizes, values});
    });
  }

  void add(const Enter& enter) {
    pass(enter.arguments, enter.routine);
    for (const Place& place : enter.dead)
      w_.scoped([&] { w_.call(Function::Share, {kContext, place.index, 0, 0}); });
    w_.transfer(enter.is_tail ? runtime::TailCalling : runtime::Calling);
  }

  void add(const Leave& leave) {
    pass(leave.results, 0);
    w_.transfer(runtime::Returning);
  }

  void add(const Receive& receive) {
    const auto& [sizes, values] = receive.targets;
    const Operand start = receive.object ? locate(*receive.object) : w_.emit(Opcode::List, {});
    for (int64_t i = 0; i < std::ssize(sizes); ++i) {
      if (sizes[i].defined())
        w_.bind(sizes[i], w_.emit(Opcode::Load, {w_.emit(Opcode::Add, {start, 8 * i}), 8}));
    }
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t word = std::ssize(sizes) + (2 * i);
      w_.scoped([&] {
        receive.object ? w_.call(Function::Field, {kContext, values[i].index, start, word})
                       : w_.call(Function::Take, {kContext, values[i].index, word});
      });
    }
  }

  void pass(const Payload& payload, int64_t callee) {
    hand_over(payload, [&](int64_t sizes, int64_t values) {
      w_.call(Function::Pass, {kContext, callee, sizes, values});
    });
  }

  /// Puts a payload in the list for `use`, which is given its counts.
  void hand_over(const Payload& payload, const std::function<void(int64_t, int64_t)>& use) {
    Operands words = evaluate(payload.sizes);
    w_.scoped([&] {
      for (const Place& place : payload.values) words = concat(std::move(words), reference(place));
      w_.emit(Opcode::List, words);
      use(std::ssize(payload.sizes), std::ssize(payload.values));
    });
  }

  void add(const Assign& assign) {
    for (size_t i = 0; i < assign.symbols.size(); ++i)
      w_.move(cell_of(assign.symbols[i]), w_.evaluate(assign.values[i]));
  }

  void add(const Branch& branch) {
    const Writer::Label otherwise = w_.new_label();
    const Writer::Label after = w_.new_label();
    w_.jump(otherwise, Opcode::JumpUnless, {w_.evaluate(branch.condition)});
    w_.scoped([&] { add(branch.then); });
    if (!branch.otherwise.empty()) w_.jump(after);
    w_.place(otherwise);
    w_.scoped([&] { add(branch.otherwise); });
    w_.place(after);
    bind_from_cells(branch.binds);
  }

  void add(const Repeat& repeat) {
    const Writer::Label test = w_.new_label();
    const Writer::Label after = w_.new_label();
    const Operand limit = w_.evaluate(repeat.limit);
    w_.move(cell_of(repeat.counter), 0);

    // The test is the only way to the body and to what follows, so what it binds serves both.
    w_.place(test);
    bind_from_cells(concat(repeat.binds, {repeat.counter}));
    const Operand iteration = w_.evaluate(repeat.counter);
    w_.jump(after, Opcode::JumpUnless, {w_.emit(Opcode::Less, {iteration, limit})});
    if (repeat.flag) w_.jump(after, Opcode::JumpUnless, {flag_at(*repeat.flag)});
    w_.scoped([&] { call_or_fail(Function::Step, {kContext}); });
    w_.scoped([&] { add(repeat.body); });
    w_.move(cell_of(repeat.counter), w_.emit(Opcode::Add, {iteration, 1}));
    w_.jump(test);
    w_.place(after);
  }

  void add(const Call& call) {
    const loop::Function& function = program_.functions[call.function];
    if (!function.external.empty()) return call_region(call, function);
    on_device_ ? launch_on_device(call, function) : launch_on_cpu(call, function);
  }

  // Each launch computes its sizes outside its scope, so that later launches can reuse them.

  void launch_on_cpu(const Call& call, const loop::Function& function) {
    const Operand scratch = w_.evaluate(call.at_call(function.scratch_bytes()));
    const Operand tasks = w_.evaluate(call.at_call(function.task.extent()));
    w_.scoped([&] {
      const Operands buffers = locate(call.arguments);
      if (function.scratch_bytes() != 0)
        call_or_fail(Function::ReserveScratch, {kContext, scratch});
      const Operands arguments = concat(buffers, symbols_of(call));
      const Address kernel{Address::Of::Kernel, function.name};
      if (program_.is_guarded) {
        const Register list = begin_launch(call, concat(arguments, extents_of(call)));
        call_or_fail(Function::LaunchGuarded, {kContext, kernel, list, tasks, std::ssize(arguments),
                                               std::ssize(buffers), scratch});
      } else {
        call_or_fail(Function::Launch, {kContext, kernel, begin_launch(call, arguments), tasks,
                                        w_.estimate(call.at_call(function.operations)),
                                        w_.estimate(call.at_call(function.bytes))});
      }
      end_launch();
    });
  }

  /// Scratch memory is one more buffer, with a part for each work group.
  void launch_on_device(const Call& call, const loop::Function& function) {
    const Operand scratch =
        w_.evaluate(call.at_call(function.scratch_bytes() * function.task.extent()));
    const Operand groups = w_.evaluate(call.at_call(function.task.extent()));
    w_.scoped([&] {
      Operands buffers = locate(call.arguments);
      if (function.scratch_bytes() != 0)
        buffers.emplace_back(
            call_or_fail(Function::Reserve, {kContext, scratch_buffer(), scratch, 0}));
      const Register list = begin_launch(call, concat(buffers, symbols_of(call)));
      end_launch(w_.call(Function::DeviceLaunch,
                         {int64_t{call.function}, list, groups, int64_t{is_profiled_}}));
    });
  }

  void call_region(const Call& call, const loop::Function& function) {
    w_.scoped([&] {
      const Operands buffers = locate(call.arguments);
      const Register list = begin_launch(call, concat(buffers, symbols_of(call)));
      call_or_fail(Function::CallRegion, {kContext, Address{Address::Of::Region, function.external},
                                          Address{Address::Of::Text, function.name},
                                          int64_t{call.function}, list, std::ssize(buffers)});
      if (on_device_ && is_profiled_) w_.call(Function::DeviceWait, {});
      end_launch();
    });
  }

  /// Starts the call's event if the program is profiled, and puts its arguments in the list.
  Register begin_launch(const Call& call, const Operands& arguments) {
    const loop::Function& function = program_.functions[call.function];
    // An estimate may call a helper, which would overwrite the list.
    const Operand operations = w_.estimate(call.at_call(function.operations));
    const Operand bytes = w_.estimate(call.at_call(function.bytes));
    if (is_profiled_)
      call_or_fail(Function::BeginEvent, {kContext, call.number, operations, bytes});
    return w_.emit(Opcode::List, arguments);
  }

  Operands symbols_of(const Call& call) {
    return evaluate(
        map(program_.functions[call.function].symbols, std::bind_front(&Call::at_call, &call)));
  }

  /// With no `nanoseconds`, the host's clock times the event.
  void end_launch(const Operand& nanoseconds = -1) {
    if (is_profiled_) w_.call(Function::EndEvent, {kContext, nanoseconds});
  }

  /// Returns the bytes of each of a kernel's buffers, and then whether each is written.
  Operands extents_of(const Call& call) {
    const loop::Function& function = program_.functions[call.function];
    Exprs bytes;
    Operands is_written;
    for (const int argument : function.arguments) {
      const loop::Buffer& buffer = function.buffers[argument];
      bytes.push_back(call.at_call(buffer.size) * byte_size(buffer.dtype));
      is_written.emplace_back(int64_t{buffer.space == loop::Buffer::Space::Writable});
    }
    return concat(evaluate(bytes), is_written);
  }

  /// The register that holds a symbol's next value, until a branch or loop binds it.
  Register cell_of(const Expr& symbol) {
    if (!cells_.contains(symbol)) cells_.emplace(symbol, w_.lasting_register());
    return cells_.at(symbol);
  }

  void bind_from_cells(const Exprs& symbols) {
    for (const Expr& symbol : symbols) w_.bind(symbol, w_.emit(Opcode::Move, {cell_of(symbol)}));
  }

  Operands evaluate(const Exprs& exprs) {
    return map(exprs, [&](const Expr& expr) { return w_.evaluate(expr); });
  }

  Register flag_at(const Place& place) { return w_.emit(Opcode::Load, {fetch(place, 1), 1}); }

  Operand locate(const Place& place) {
    switch (place.space) {
      case Place::Space::Input: return inputs_[place.index];
      case Place::Space::Output:
        return on_device_ ? data_of(output_buffer(place.index)) : outputs_[place.index];
      case Place::Space::Slot: return w_.emit(Opcode::Add, {arena_, offsets_[place.index]});
      case Place::Space::Heap: return data_of(place);
      default:
        if (!on_device_) return w_.emit(Opcode::Add, {weights_, place.index});
        weight_offsets_.insert(place.index);
        return w_.call(Function::DeviceWeight, {place.index});
    }
  }

  Operands locate(const Places& places) {
    return map(places, [&](const Place& place) { return locate(place); });
  }

  static Register data_of(const Place& buffer) {
    return {runtime::kFirstBufferRegister + (2 * static_cast<int>(buffer.index))};
  }

  /// Returns a value's data and its owner.
  Operands reference(const Place& place) {
    ensure(place.space != Place::Space::Slot, "no slot is shared");
    if (place.space != Place::Space::Heap) return {locate(place), 0};
    return {data_of(place), Register{data_of(place).number + 1}};
  }

  static Operands describe(std::string_view role, Register tensors, int64_t position,
                           const Port& port) {
    return {kContext,
            tensors,
            position,
            Address{Address::Of::Text, text("{} {}", role, quote(port.name))},
            int64_t{info(port.type.dtype).dlpack_code},
            int64_t{8} * byte_size(port.type.dtype),
            std::ssize(port.type.shape)};
  }

  /// For a function that returns null when it has failed the run.
  Register call_or_fail(Function function, const Operands& arguments) {
    ensure(info(function).signature.result == runtime::ValueType::Pointer,
           "a function that may fail returns a pointer");
    const Register result = w_.call(function, arguments);
    w_.jump(failure_, Opcode::JumpUnless, {result});
    return result;
  }

  void require(const Operand& holds, const Message& message) {
    const Writer::Label next = w_.new_label();
    w_.jump(next, Opcode::JumpIf, {holds});
    say(message);
    w_.jump(failure_);
    w_.place(next);
  }

  void say(const Message& message) {
    w_.scoped([&] {
      for (const Message::Part& part : message.parts()) {
        if (const auto* words = std::get_if<std::string>(&part)) {
          w_.call(Function::Say, {kContext, Address{Address::Of::Text, *words}});
        } else {
          w_.call(Function::SayNumber,
                  {kContext, w_.estimate(cast(DType::Index, std::get<Expr>(part)))});
        }
      }
    });
  }

  const Program& program_;
  const Routine& routine_;
  bool is_profiled_;
  bool on_device_;
  std::set<int64_t>& weight_offsets_;
  Writer& w_;
  Writer::Label failure_;
  Register weights_;
  Register arena_;
  std::vector<Register> inputs_;
  std::vector<Register> outputs_;
  /// The offsets of the arena's slots.
  Operands offsets_;
  std::unordered_map<Expr, Register> cells_;
};

}  // namespace

Bytecode assemble(const Program& program, bool is_profiled) {
  Writer writer(program.routines.size());
  std::set<int64_t> weight_offsets;
  for (size_t i = 0; i < program.routines.size(); ++i) {
    Assembler(writer, program, program.routines[i], is_profiled, weight_offsets)
        .run(i < program.entry_count);
  }
  Bytecode bytecode = std::move(writer).finish();
  bytecode.weight_offsets.assign(weight_offsets.begin(), weight_offsets.end());
  return bytecode;
}

}  // namespace tenon::host
