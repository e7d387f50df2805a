#pragma once

// The instructions of a host program. Native code is a translation of them, and the VM interprets
// them. Each works on a frame of 64-bit registers.

#include <stdint.h>

namespace tenon::runtime {

enum class Opcode : uint32_t {  // NOLINT(performance-enum-size): see `InstructionHead`.
  Move,
  Add,  ///< Wraps, as does `Multiply`.
  Multiply,
  CheckedAdd,  ///< Jumps on overflow, as does `CheckedMultiply`.
  CheckedMultiply,
  FloorDivide,  ///< A divisor of 0 counts as 1.
  FloorModulo,
  Min,
  Max,
  Equal,
  Less,
  LessEqual,
  And,
  Or,
  Select,
  Load,  ///< Operands: an address, and a constant count of bytes. The other bits are zero.
  List,  ///< Gives the address of a copy of its operands, which lasts until the next list.
  Call,  ///< Operands: a native function, and its arguments, which are integers and pointers.
  Jump,
  JumpIf,
  JumpUnless,
  Return,  ///< Returns to the runtime. Operand: a `Status`, or a `Transfer`.
};

// Every frame starts with these registers. Then come two for each heap buffer: its data and its
// owner.
constexpr int kContextRegister = 0;
constexpr int kInputsRegister = 1;
constexpr int kOutputsRegister = 2;
/// The number of the resumption point at which the frame continues. Routine `i` starts at `i`.
constexpr int kResumeRegister = 3;
constexpr int kFirstBufferRegister = 6;

constexpr int kMostCallArguments = 8;

/// An instruction is this head, and then a word for each operand: a register's number, or the
/// complement of a constant's number.
struct InstructionHead {
  Opcode opcode : 8;
  uint32_t operand_count : 24;
  int32_t result;
  /// The target of a jump, in words from the start of the code.
  int32_t destination;
};
// On Windows, bit-fields share a word only if their types have one size.
static_assert(sizeof(InstructionHead) == 3 * sizeof(int32_t));

constexpr int kHeadWords = sizeof(InstructionHead) / sizeof(int32_t);

/// In the VM, the callee of a `Call` is a generated thunk. It passes the words on as the true
/// function's parameter types, since WebAssembly traps on a call through any other signature.
using Thunk = int64_t (*)(const int64_t* arguments);

/// What the VM runs. An artefact holds the VM that its bytecode was made for.
struct Bytecode {
  const int32_t* code;
  const int64_t* constants;
  /// The position of each resumption point, in words.
  const int32_t* resumptions;
};

}  // namespace tenon::runtime
