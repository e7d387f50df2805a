// `runtime/abi.h` declares the functions that the bytecode calls.

#include "expr/arithmetic.h"
#include "graph/entropy.h"
#include "host/writer.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::host {
namespace {

constexpr Register kContext{runtime::kContextRegister};
constexpr Register kInputs{runtime::kInputsRegister};
constexpr Register kOutputs{runtime::kOutputsRegister};

/// Writes one routine.
class Assembler {
 public:
  Assembler(Writer& writer, const Program& program, const Routine& routine, bool is_profiled)
      : program_(program),
        routine_(routine),
        is_profiled_(is_profiled),
        on_device_(program.is_on_device),
        w_(writer),
        failure_(w_.new_label()) {}

  void run(bool is_entry) {
    const int64_t ports = std::ssize(routine_.inputs) + std::ssize(routine_.outputs);
    w_.begin({.block_count = routine_.block_count + (on_device_ ? 2 + ports
                                                     : is_entry ? 1
                                                                : 0),
              .input_count = std::ssize(routine_.inputs),
              .output_count = std::ssize(routine_.outputs)});
    // So that tests on a small machine meet the tasks of a large one.
    w_.bind(loop::thread_count(),
            call(program_.is_guarded ? "requested_threads" : "threads", {kContext}));
    // In a register, since an offset within a relocation would limit the weights to 2 GB.
    weights_ = on_device_ ? call("device_weights", {})
                          : w_.emit(Opcode::Move, {Address{Address::Of::Weights, "weights"}});
    if (is_entry) {
      w_.bind(run_number(), call("run_number", {kContext}));
      if (program_.seeds_all) w_.bind(run_entropy(), w_.evaluate(run_number()));
      bind_inputs();
      for (const Requirement& requirement : routine_.entry.requirements) add(requirement);
      reserve_arena();
      if (on_device_) upload_inputs();
      outputs_ = map(routine_.outputs, [&](const Port&) { return w_.lasting_register(); });
    }
    add(routine_.instructions);
    if (is_entry && on_device_) download_outputs();
    if (is_entry) w_.emit(Opcode::Return, {0});

    w_.place(w_.overflow());
    say(Message("a size is too large"));
    w_.place(failure_);
    w_.emit(Opcode::Return, {call("status", {kContext})});
  }

 private:
  void bind_inputs() {
    for (int64_t i = 0; i < std::ssize(routine_.inputs); ++i) {
      inputs_.push_back(call_or_fail("input", describe("input", kInputs, i, routine_.inputs[i])));
      const Exprs& sizes = routine_.entry.sizes[i];
      for (int64_t axis = 0; axis < std::ssize(sizes); ++axis)
        w_.bind(sizes[axis], call("input_size", {kInputs, i, axis}));
    }
  }

  // On a device, the arena's block is followed by one for scratch memory, and one for each port.
  int64_t scratch_block() const { return routine_.block_count + 1; }
  int64_t port_block(size_t number) const {
    return scratch_block() + 1 + static_cast<int64_t>(number);
  }
  Place output_block(size_t number) const {
    return {Place::Space::Body, port_block(routine_.inputs.size() + number)};
  }

  Operand bytes_of(const Port& port) {
    return w_.evaluate(product(port.type.shape) * byte_size(port.type.dtype));
  }

  void upload_inputs() {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Operand bytes = bytes_of(routine_.inputs[i]);
      const Register own = call_or_fail("reserve", {kContext, port_block(i), bytes, 0});
      call("device_upload", {own, std::exchange(inputs_[i], own), bytes});
    }
  }

  void download_outputs() {
    for (size_t i = 0; i < outputs_.size(); ++i)
      call("device_download",
           {outputs_[i], data_of(output_block(i)), bytes_of(routine_.outputs[i])});
  }

  /// Where the host can read the first bytes of a tensor.
  Operand fetch(const Place& place, int64_t bytes) {
    return on_device_ ? call_or_fail("device_fetch", {kContext, locate(place), bytes})
                      : locate(place);
  }

  /// The arena is the block after the routine's own.
  void reserve_arena() {
    Expr end = 0;
    for (const Exprs& sizes : routine_.slots) {
      offsets_.push_back(w_.evaluate(end));
      Expr largest = 0;
      for (const Expr& size : sizes) largest = max(largest, size);
      end = end + ceil_div(largest, kCacheLine) * kCacheLine;
      if (end.is_constant()) continue;
      // Through a variable, so that the expression does not grow with the number of slots.
      const Operand next = w_.evaluate(end);
      end = variable("end", DType::Index);
      w_.bind(end, next);
    }
    arena_ = call_or_fail("reserve", {kContext, routine_.block_count, w_.evaluate(end), 0});
  }

  void add(const Instructions& instructions) {
    for (const Instruction& instruction : instructions)
      std::visit([&](const auto& one) { add(one); }, instruction);
  }

  void add(const Requirement& requirement) {
    require(w_.evaluate(requirement.condition), requirement.message);
  }
  void add(const Check& check) { require(flag_at(check.flag), check.message); }

  void add(const Reserve& reserve) {
    const int64_t index = reserve.place.index;
    if (reserve.place.space == Place::Space::Body) {
      const Operands arguments{kContext, index, w_.evaluate(reserve.bytes),
                               w_.evaluate(reserve.kept)};
      w_.scoped([&] { call_or_fail("reserve", arguments); });
      return;
    }
    const Port& port = routine_.outputs[index];
    const Register shape = w_.emit(Opcode::List, evaluate(port.type.shape));
    w_.move(outputs_[index],
            call_or_fail("output", concat(describe("output", kOutputs, index, port), {shape})));
    if (!on_device_) return;
    const Operands arguments{kContext, kOutputs, index, output_block(index).index,
                             w_.evaluate(reserve.bytes)};
    w_.scoped([&] { call_or_fail("device_output", arguments); });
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
    call(on_device_ ? "device_copy" : "copy",
         {target, locate(copy.source), w_.evaluate(copy.bytes)});
  }

  void add(const Swap& swap) { call("swap", {kContext, swap.first.index, swap.second.index}); }

  void add(const Share& share) {
    w_.scoped(
        [&] { call("share", concat({kContext, share.target.index}, reference(share.source))); });
  }

  void add(const Pack& pack) {
    hand_over(pack.fields, [&](int64_t sizes, int64_t values) {
      call_or_fail("construct", {kContext, pack.target.index, sizes, values});
    });
  }

  void add(const Enter& enter) {
    pass(enter.arguments, enter.routine);
    for (const Place& place : enter.dead)
      w_.scoped([&] { call("share", {kContext, place.index, 0, 0}); });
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
        receive.object ? call("field", {kContext, values[i].index, start, word})
                       : call("take", {kContext, values[i].index, word});
      });
    }
  }

  void pass(const Bundle& bundle, int64_t callee) {
    hand_over(bundle, [&](int64_t sizes, int64_t values) {
      call("pass", {kContext, callee, sizes, values});
    });
  }

  /// Puts a bundle in the list for `use`, which is given its counts.
  void hand_over(const Bundle& bundle, const std::function<void(int64_t, int64_t)>& use) {
    Operands words = evaluate(bundle.sizes);
    w_.scoped([&] {
      for (const Place& place : bundle.values) words = concat(std::move(words), reference(place));
      w_.emit(Opcode::List, words);
      use(std::ssize(bundle.sizes), std::ssize(bundle.values));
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
    const Operand turn = w_.evaluate(repeat.counter);
    w_.jump(after, Opcode::JumpUnless, {w_.emit(Opcode::Less, {turn, limit})});
    if (repeat.flag) w_.jump(after, Opcode::JumpUnless, {flag_at(*repeat.flag)});
    w_.scoped([&] { call_or_fail("step", {kContext}); });
    w_.scoped([&] { add(repeat.body); });
    w_.move(cell_of(repeat.counter), w_.emit(Opcode::Add, {turn, 1}));
    w_.jump(test);
    w_.place(after);
  }

  void add(const Call& launch) {
    const loop::Function& function = program_.functions[launch.function];
    const bool is_external = !function.external.empty();
    const Expr copies = on_device_ && !is_external ? function.task.extent() : 1;
    const Operand scratch = w_.evaluate(function.scratch_bytes() * copies);
    const Operand tasks = is_external ? 0 : w_.evaluate(function.task.extent());
    w_.scoped([&] {
      Operands buffers = map(launch.arguments, [&](const Place& place) { return locate(place); });
      if (function.scratch_bytes() != 0 && on_device_) {
        buffers.emplace_back(call_or_fail("reserve", {kContext, scratch_block(), scratch, 0}));
      } else if (function.scratch_bytes() != 0) {
        call_or_fail("reserve_scratch", {kContext, scratch});
      }
      const Operands arguments = concat(buffers, evaluate(function.symbols));
      const Operand operations = w_.estimate(function.operations);
      const Operand bytes = w_.estimate(function.bytes);
      if (is_profiled_) call_or_fail("begin_event", {kContext, launch.number, operations, bytes});
      const bool is_guarded = program_.is_guarded && !is_external && !on_device_;
      const Register list =
          w_.emit(Opcode::List, is_guarded ? concat(arguments, extents_of(function)) : arguments);
      Operand nanoseconds = -1;
      if (is_external) {
        call_or_fail("call_region", {kContext, Address{Address::Of::Runtime, function.external},
                                     Address{Address::Of::Text, function.name},
                                     int64_t{launch.function}, list, std::ssize(buffers)});
        if (on_device_ && is_profiled_) call("device_wait", {});
      } else if (on_device_) {
        nanoseconds =
            call("device_launch", {int64_t{launch.function}, list, tasks, int64_t{is_profiled_}});
      } else if (is_guarded) {
        call_or_fail("launch_guarded",
                     {kContext, Address{Address::Of::Kernel, function.name}, list, tasks,
                      std::ssize(arguments), std::ssize(buffers), scratch});
      } else {
        call_or_fail("launch", {kContext, Address{Address::Of::Kernel, function.name}, list, tasks,
                                operations, bytes});
      }
      if (is_profiled_) call("end_event", {kContext, nanoseconds});
    });
  }

  /// The bytes of each of its arguments, and then whether each is written.
  Operands extents_of(const loop::Function& function) {
    Exprs bytes;
    Operands is_written;
    for (const int argument : function.arguments) {
      const loop::Buffer& buffer = function.buffers[argument];
      bytes.push_back(buffer.size * byte_size(buffer.dtype));
      is_written.emplace_back(int64_t{buffer.space == loop::Buffer::Space::Writable});
    }
    return concat(evaluate(bytes), is_written);
  }

  /// Where a symbol's next value waits.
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
        return on_device_ ? data_of(output_block(place.index)) : outputs_[place.index];
      case Place::Space::Slot: return w_.emit(Opcode::Add, {arena_, offsets_[place.index]});
      case Place::Space::Body: return data_of(place);
      default: return w_.emit(Opcode::Add, {weights_, place.index});
    }
  }

  static Register data_of(const Place& block) {
    return {runtime::kFirstBlockRegister + (2 * static_cast<int>(block.index))};
  }

  /// A value's data and its owner.
  Operands reference(const Place& place) {
    ensure(place.space != Place::Space::Slot, "no slot is shared");
    if (place.space != Place::Space::Body) return {locate(place), 0};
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

  Register call(const std::string& name, const Operands& arguments) {
    return w_.emit(Opcode::Call,
                   concat({Address{Address::Of::Runtime, "tenon_" + name}}, arguments));
  }

  Register call_or_fail(const std::string& name, const Operands& arguments) {
    const Register result = call(name, arguments);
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
          call("say", {kContext, Address{Address::Of::Text, *words}});
        } else {
          call("say_number", {kContext, w_.estimate(cast(DType::Index, std::get<Expr>(part)))});
        }
      }
    });
  }

  const Program& program_;
  const Routine& routine_;
  bool is_profiled_;
  bool on_device_;
  Writer& w_;
  Writer::Label failure_;
  Register weights_;
  Register arena_;
  std::vector<Register> inputs_;
  std::vector<Register> outputs_;
  /// Of the arena's slots.
  Operands offsets_;
  std::unordered_map<Expr, Register> cells_;
};

}  // namespace

Bytecode assemble(const Program& program, bool is_profiled) {
  Writer writer(program.routines.size());
  for (size_t i = 0; i < program.routines.size(); ++i)
    Assembler(writer, program, program.routines[i], is_profiled).run(i < program.entry_count);
  return std::move(writer).finish();
}

}  // namespace tenon::host
