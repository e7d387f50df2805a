#include "codegen/source/expr_writer.h"
#include "codegen/source/writers.h"
#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "graph/entropy.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::source {
namespace {

using host::Place;

class EntryWriter {
 public:
  EntryWriter(const host::Program& program, const host::Workspace& workspace)
      : program_(program), routine_(program.routines[0]), workspace_(workspace) {}

  Entry run() {
    expr_.bind(thread_count(), "1");
    code_.declare("runs", "static int64_t runs = 0;");
    expr_.bind(run_number(), code_.define("int64_t", "runs++"));
    expr_.bind(run_entropy(), program_.seeds_all ? expr_(run_number()) : "entropy");
    for (int64_t buffer = 0; buffer < routine_.buffer_count; ++buffer) {
      const std::string name = locate({Place::Space::Heap, buffer});
      code_.declare(name, text("unsigned char* {} = workspace + {};", name,
                               workspace_.offsets[routine_.slots.size() + buffer]));
    }
    for (size_t i = 0; i < routine_.inputs.size(); ++i) {
      for (size_t axis = 0; axis < routine_.entry.sizes[i].size(); ++axis)
        sizes_[routine_.entry.sizes[i][axis]] = routine_.inputs[i].type.shape[axis];
    }
    for (const Requirement& requirement : routine_.entry.requirements) write(requirement);
    write(routine_.instructions);
    code_.line("return 0;");
    const std::string start = uses_entropy_ && !program_.seeds_all ? draw_entropy() : "";
    return {start + code_.finish({"inputs", "outputs", "workspace"}), messages_};
  }

 private:
  std::string value_of(const Expr& expr) {
    uses_entropy_ |= depends_on(expr, run_entropy());
    return expr_(substitute(expr, sizes_));
  }

  /// C99 has no source of entropy, so this takes POSIX's, which bare metal must define.
  std::string draw_entropy() {
    messages_.emplace_back("getentropy failed, and the model's random numbers have no seed");
    return text(
        "  extern int getentropy(void* buffer, size_t bytes);\n"
        "  uint64_t entropy;\n"
        "  if (getentropy(&entropy, sizeof entropy) != 0) return {};\n",
        kFirstMessage + std::ssize(messages_) - 1);
  }

  std::string locate(const Place& place) const {
    switch (place.space) {
      case Place::Space::Input: return text("inputs[{}]", place.index);
      case Place::Space::Output: return text("outputs[{}]", place.index);
      case Place::Space::Weight: return weight_name(place.index);
      case Place::Space::Slot: return text("(workspace + {})", workspace_.offsets[place.index]);
      default: return text("buffer{}", place.index);
    }
  }

  /// An empty weight has no array.
  std::string locate(const Place& place, const Expr& size) const {
    return size == 0 ? "NULL" : locate(place);
  }

  std::string element(const Place& place, DType type, size_t position) const {
    return text("((const {}*)(const void*){})[{}]", type_name(type), locate(place), position);
  }

  void write(const host::Instructions& instructions) {
    for (const host::Instruction& instruction : instructions)
      std::visit([&](const auto& one) { write(one); }, instruction);
  }

  void write(const host::Call& call) {
    const loop::Function& function = program_.functions[call.function];
    std::vector<std::string> arguments;
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const bool is_written =
          function.buffers[function.arguments[i]].space == loop::Buffer::Space::Writable;
      arguments.push_back(text("({}void*){}", is_written ? "" : "const ",
                               locate(call.arguments[i], product(call.types[i].shape))));
    }
    if (call.scratch) arguments.push_back(locate(*call.scratch));
    for (const Expr& symbol : function.symbols) arguments.push_back(value_of(call.at_call(symbol)));
    code_.line(text("{}({});", function.name, join(arguments, ", ")));
  }

  void write(const Requirement& requirement) {
    const std::string holds = value_of(requirement.condition);
    if (holds != "1") require(holds, requirement.message);
  }
  void write(const host::Check& check) {
    require(element(check.flag, DType::Bool, 0), check.message);
  }

  /// A number in the message that only the run knows is printed as `?`.
  void require(const std::string& holds, const Message& message) {
    const std::string words = message.render(
        [](const Expr& number) { return number.is_constant() ? to_string(number) : "?"; });
    if (!contains(messages_, words)) messages_.push_back(words);
    const int64_t number = std::ranges::find(messages_, words) - messages_.begin();
    code_.line(text("if (!{}) return {};", holds, kFirstMessage + number));
  }

  void write(const host::Load& load) {
    for (size_t i = 0; i < load.symbols.size(); ++i) {
      const DType type = load.symbols[i].type();
      const std::string value =
          element(load.source, type, i) + (type == DType::Bool ? " != 0" : "");
      expr_.bind(load.symbols[i], code_.define(type_name(type), value));
    }
  }

  void write(const host::Reserve& /*unused*/) {}
  void write(const host::Share& share) {
    write(host::Copy{share.source, share.target, 0, share.bytes});
  }

  void write(const host::Copy& copy) {
    if (copy.bytes == 0) return;
    const std::string offset = value_of(copy.target_offset);
    code_.line(text("memcpy((unsigned char*){} + {}, {}, (size_t){});", locate(copy.target), offset,
                    locate(copy.source), value_of(copy.bytes)));
  }

  void write(const host::Swap& swap) {
    const std::string held = code_.define("unsigned char*", locate(swap.first));
    code_.line(text("{} = {};", locate(swap.first), locate(swap.second)));
    code_.line(text("{} = {};", locate(swap.second), held));
  }

  void write(const host::Assign& assign) {
    declare_cells(assign.symbols);
    for (size_t i = 0; i < assign.symbols.size(); ++i)
      code_.line(text("{} = {};", cells_.at(assign.symbols[i]), value_of(assign.values[i])));
  }

  void write(const host::Branch& branch) {
    declare_cells(branch.binds);
    expr_.block(text("if ({})", value_of(branch.condition)), [&] { write(branch.then); });
    if (!branch.otherwise.empty()) expr_.block("else", [&] { write(branch.otherwise); });
    bind_from_cells(branch.binds);
  }

  void write(const host::Repeat& repeat) {
    const Exprs symbols = concat(repeat.binds, {repeat.counter});
    declare_cells(symbols);
    const std::string flag = repeat.flag ? " && " + element(*repeat.flag, DType::Bool, 0) : "";
    expr_.block(text("for (; {0} < {1}{2}; ++{0})", cells_.at(repeat.counter),
                     value_of(repeat.limit), flag),
                [&] {
                  bind_from_cells(symbols);
                  write(repeat.body);
                });
    bind_from_cells(symbols);
  }

  /// All the other instructions are for objects and functions.
  [[noreturn]] static void write(const auto& /*unused*/) {
    unsupported("target c has no heap, and so no recursion and no values of data types");
  }

  /// Declares the variables that hold the symbols' next values.
  void declare_cells(const Exprs& symbols) {
    for (const Expr& symbol : symbols) {
      if (cells_.contains(symbol)) continue;
      cells_[symbol] = code_.define("int64_t", "0");
      code_.line(text("(void){};", cells_.at(symbol)));
    }
  }

  void bind_from_cells(const Exprs& symbols) {
    for (const Expr& symbol : symbols)
      expr_.bind(symbol, code_.define("int64_t", cells_.at(symbol)));
  }

  const host::Program& program_;
  const host::Routine& routine_;
  const host::Workspace& workspace_;
  Code code_;
  ExprWriter expr_{code_, kC};
  /// The fixed size that each of the inputs' symbols stands for.
  Substitution sizes_;
  std::unordered_map<Expr, std::string> cells_;
  std::vector<std::string> messages_;
  bool uses_entropy_ = false;
};

}  // namespace

Entry write_entry(const host::Program& program, const host::Workspace& workspace) {
  return EntryWriter(program, workspace).run();
}

}  // namespace tenon::source
