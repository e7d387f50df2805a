#include "host/bytecode.h"

#include <array>
#include <map>

#include "expr/printer.h"
#include "support/ranges.h"

namespace tenon::host {
namespace {

constexpr auto kOpcodeNames = std::to_array<std::string_view>(
    {"move",         "add",          "multiply", "checked_add", "checked_multiply",
     "floor_divide", "floor_modulo", "min",      "max",         "equal",
     "less",         "less_equal",   "and",      "or",          "select",
     "load",         "list",         "call",     "jump",        "jump_if",
     "jump_unless",  "return"});
static_assert(kOpcodeNames.size() == static_cast<size_t>(Opcode::Return) + 1);

std::string print(const Operand& operand) {
  const auto print_one = Overloaded{
      [](const Register& one) { return text("r{}", one.number); },
      [](int64_t number) { return std::to_string(number); },
      [](const Address& address) {
        return address.of == Address::Of::Text ? quote(address.name) : "@" + address.name;
      },
      [](runtime::Function function) { return text("@{}", info(function).symbol); },
  };
  return std::visit(print_one, operand);
}

}  // namespace

int64_t Bytecode::longest_list() const {
  size_t longest = 0;
  for (const Operation& operation : operations) {
    if (operation.opcode == Opcode::List) longest = std::max(longest, operation.operands.size());
  }
  return static_cast<int64_t>(longest);
}

bool has_result(Opcode opcode) { return opcode < Opcode::Jump; }

bool may_jump(Opcode opcode) {
  return opcode == Opcode::CheckedAdd || opcode == Opcode::CheckedMultiply ||
         (opcode >= Opcode::Jump && opcode != Opcode::Return);
}

std::string disassemble(const Program& program, bool is_profiled) {
  const Bytecode bytecode = assemble(program, is_profiled);
  std::map<size_t, std::string> headings;
  for (size_t i = 0; i < bytecode.resumptions.size(); ++i) {
    std::string& heading = headings[bytecode.resumptions[i]];
    if (i >= program.routines.size()) {
      heading = text("resumption {}:\n", i);
    } else {
      const std::string& name = program.routines[i].name;
      heading = text("{}{} registers\n", name.empty() ? "" : text("routine {}, {}: ", i, name),
                     bytecode.routines[i].register_count);
    }
  }
  std::string result;
  for (size_t position = 0; position < bytecode.operations.size(); ++position) {
    const Operation& operation = bytecode.operations[position];
    result += text("{}{:>6}  ", headings[position], position);
    if (has_result(operation.opcode)) result += print(operation.result) + " = ";
    result += kOpcodeNames[static_cast<size_t>(operation.opcode)];
    if (!operation.operands.empty()) result += " " + join(operation.operands, ", ", print);
    result += may_jump(operation.opcode) ? text(" -> {}\n", operation.destination) : "\n";
  }
  for (const Helper& helper : bytecode.helpers) {
    ExprPrinter printer;
    result += text("@{}({}) = ", helper.name, printer(helper.parameters));
    result += printer(helper.value) + "\n";
  }
  return result;
}

}  // namespace tenon::host
