#include "host/program.h"

#include <array>

#include "graph/printer.h"

namespace tenon::host {
namespace {

std::string print_place(const Place& place) {
  constexpr auto kSpaces = std::to_array<std::string_view>({"input", "output", "weights+", "slot"});
  return text("{}{}", kSpaces[static_cast<size_t>(place.space)], place.index);
}

}  // namespace

std::string to_string(const Program& program) {
  ExprPrinter printer;
  std::string result;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const Port& port = program.inputs[i];
    result += text("bind input{}: {}[{}] {}\n", i, port.type.dtype, printer(program.entry.sizes[i]),
                   quote(port.name));
  }
  for (const Requirement& requirement : program.entry.requirements) {
    result += print_requirement(printer, requirement) + "\n";
  }
  for (size_t i = 0; i < program.slots.size(); ++i) {
    result += text("reserve slot{}: max({}) bytes\n", i, printer(program.slots[i]));
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const Port& port = program.outputs[i];
    result += text("allocate output{}: {}[{}] {}\n", i, port.type.dtype, printer(port.type.shape),
                   quote(port.name));
  }
  for (const Instruction& instruction : program.instructions) {
    if (const auto* call = std::get_if<Call>(&instruction)) {
      result += text("call {}({})  # {}\n", program.functions[call->function].name,
                     join(call->arguments, ", ", print_place), call->origin);
    } else {
      const auto& check = std::get<Check>(instruction);
      result +=
          text("check {} else {}\n", print_place(check.flag), quote(to_string(check.message)));
    }
  }
  return result;
}

}  // namespace tenon::host
