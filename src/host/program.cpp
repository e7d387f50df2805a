#include "host/program.h"

#include <array>

#include "graph/printer.h"

namespace tenon::host {
namespace {

std::string print_place(const Place& place) {
  constexpr auto kSpaces =
      std::to_array<std::string_view>({"input", "output", "weights+", "slot", "heap"});
  return text("{}{}", kSpaces[static_cast<size_t>(place.space)], place.index);
}

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program) {}

  std::string run(const Routine& routine) {
    std::string result;
    for (size_t i = 0; i < routine.inputs.size(); ++i) {
      const Port& port = routine.inputs[i];
      result += text("bind input{}: {}[{}] {}\n", i, port.type.dtype, expr_(routine.entry.sizes[i]),
                     quote(port.name));
    }
    for (const Requirement& requirement : routine.entry.requirements)
      result += print(requirement) + "\n";
    for (size_t i = 0; i < routine.slots.size(); ++i) {
      result += text("reserve slot{}: max({}) bytes\n", i, expr_(routine.slots[i]));
    }
    result += print(routine.instructions);
    return routine.name.empty() ? result : text("{}:\n{}", routine.name, indent(result));
  }

 private:
  std::string print(const Instructions& instructions) {
    return join(instructions, "", [&](const Instruction& instruction) {
      return std::visit([&](const auto& one) { return print(one); }, instruction) + "\n";
    });
  }

  std::string print(const Call& call) const {
    return text("call {}({})  # {}", program_.functions[call.function].name,
                join(call.arguments, ", ", print_place), join(call.origins, ", "));
  }

  static std::string print(const Check& check) {
    return text("check {} else {}", print_place(check.flag), quote(to_string(check.message)));
  }

  std::string print(const Requirement& requirement) {
    return print_requirement(expr_, requirement);
  }
  std::string print(const Load& load) {
    return text("load {} from {}", expr_(load.symbols), print_place(load.source));
  }
  std::string print(const Assign& assign) {
    return text("assign {} = {}", expr_(assign.symbols), expr_(assign.values));
  }

  std::string print(const Reserve& reserve) {
    return text("reserve {}: {} bytes, keeping {}", print_place(reserve.place),
                expr_(reserve.bytes), expr_(reserve.kept));
  }

  std::string print(const Copy& copy) {
    return text("copy {} bytes from {} to {} + {}", expr_(copy.bytes), print_place(copy.source),
                print_place(copy.target), expr_(copy.target_offset));
  }

  static std::string print(const Swap& swap) {
    return text("swap {}, {}", print_place(swap.first), print_place(swap.second));
  }

  static std::string print(const Share& share) {
    return text("share {} with {}", print_place(share.source), print_place(share.target));
  }

  std::string print(const Payload& payload) {
    const auto print_size = [&](const Expr& size) { return size.defined() ? expr_(size) : "_"; };
    return text("[{}]({})", join(payload.sizes, ", ", print_size),
                join(payload.values, ", ", print_place));
  }

  std::string print(const Pack& pack) {
    return text("pack {} in {}", print(pack.fields), print_place(pack.target));
  }

  std::string print(const Enter& enter) {
    return text("{} {}{}{}{}", enter.is_tail ? "jump to" : "enter",
                program_.routines[enter.routine].name, print(enter.arguments),
                enter.dead.empty() ? "" : ", dropping ", join(enter.dead, ", ", print_place));
  }

  std::string print(const Leave& leave) { return "leave with " + print(leave.results); }

  std::string print(const Receive& receive) {
    return text("receive {}{}", print(receive.targets),
                receive.object ? " from " + print_place(*receive.object) : "");
  }

  std::string print(const Branch& branch) {
    return text("if {}:\n{}else:\n{}end", expr_(branch.condition), indent(print(branch.then)),
                indent(print(branch.otherwise)));
  }

  std::string print(const Repeat& repeat) {
    return text("for {} < {}{}:\n{}end", expr_(repeat.counter), expr_(repeat.limit),
                repeat.flag ? " while " + print_place(*repeat.flag) : "",
                indent(print(repeat.body)));
  }

  const Program& program_;
  ExprPrinter expr_;
};

}  // namespace

std::string to_string(const Program& program) {
  return join(program.routines, "", [&](const Routine& one) { return Printer(program).run(one); });
}

}  // namespace tenon::host
