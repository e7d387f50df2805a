#pragma once

#include "host/program.h"
#include "runtime/abi_table.h"

namespace tenon::host {

using runtime::Opcode;

struct Register {
  int number = 0;
};

/// The address of something in the artefact.
struct Address {
  enum class Of : uint8_t { Weights, Text, Kernel, Helper, Region };

  Of of;
  /// The text itself, or the name of a function.
  std::string name;

  auto operator<=>(const Address&) const = default;
};

using Operand = std::variant<Register, int64_t, Address, runtime::Function>;

struct Operation {
  Opcode opcode;
  std::vector<Operand> operands;
  Register result = {};
  /// The position of the operation that it may jump to.
  size_t destination = 0;
};

/// A native function for scalar arithmetic that has no opcode, as on floats. It takes a list with
/// the bits of each parameter, and returns the bits of its value.
struct Helper {
  std::string name;
  Exprs parameters;
  Expr value;
};

/// A host program as one flat list. Both compiled executors take it from here.
struct Bytecode {
  std::vector<Operation> operations;
  std::vector<Helper> helpers;
  std::vector<runtime::Routine> routines;
  /// The resumption points, at which a frame may continue: the start of each routine, and then the
  /// return point of each call.
  std::vector<size_t> resumptions;
  /// For a GPU: where each weight starts, in rising order.
  Integers weight_offsets;

  int64_t longest_list() const;
};

bool has_result(Opcode opcode);
bool may_jump(Opcode opcode);

/// If `is_profiled`, each call of a kernel records an event.
Bytecode assemble(const Program& program, bool is_profiled);

std::string disassemble(const Program& program, bool is_profiled);

}  // namespace tenon::host
