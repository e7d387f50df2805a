#include "runtime/abi.h"
#include "runtime/libc.h"

namespace tenon::runtime {
namespace {

int64_t wrapping_multiply(uint64_t a, uint64_t b) { return static_cast<int64_t>(a * b); }
int64_t wrapping_add(uint64_t a, uint64_t b) { return static_cast<int64_t>(a + b); }

int64_t floor_modulo(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return b == 0 ? a : wrapping_multiply(a, -1);
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

// NOLINTBEGIN(performance-no-int-to-ptr): registers hold addresses too.

int64_t load(int64_t address, int64_t bytes) {
  int64_t value = 0;
  memcpy(&value, reinterpret_cast<const void*>(address), bytes);
  return value;
}

int64_t call(const int64_t* operands) { return reinterpret_cast<Thunk>(operands[0])(operands + 1); }

// NOLINTEND(performance-no-int-to-ptr)

}  // namespace
}  // namespace tenon::runtime

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C function cannot be inside it.

int tenon_interpret(int64_t* frame, int64_t* list, const Bytecode* program) {
  int64_t in[1 + kMostCallArguments] = {};
  for (const int32_t* next = program->code + program->resumptions[frame[kResumeRegister]];;) {
    InstructionHead head;
    __builtin_memcpy(&head, next, sizeof head);
    next += kHeadWords;
    int64_t* const operands = head.opcode == Opcode::List ? list : in;
    for (uint32_t i = 0; i < head.operand_count; ++i, ++next)
      operands[i] = *next >= 0 ? frame[*next] : program->constants[~*next];

    int64_t& out = frame[head.result];
    bool jumps = false;
    switch (head.opcode) {
      case Opcode::Move: out = in[0]; break;
      case Opcode::Add: out = wrapping_add(in[0], in[1]); break;
      case Opcode::Multiply: out = wrapping_multiply(in[0], in[1]); break;
      case Opcode::CheckedAdd: jumps = __builtin_add_overflow(in[0], in[1], &out); break;
      case Opcode::CheckedMultiply: jumps = __builtin_mul_overflow(in[0], in[1], &out); break;
      case Opcode::FloorDivide: out = floor_divide(in[0], in[1]); break;
      case Opcode::FloorModulo: out = floor_modulo(in[0], in[1]); break;
      case Opcode::Min: out = in[0] < in[1] ? in[0] : in[1]; break;
      case Opcode::Max: out = in[0] < in[1] ? in[1] : in[0]; break;
      case Opcode::Equal: out = int64_t{in[0] == in[1]}; break;
      case Opcode::Less: out = int64_t{in[0] < in[1]}; break;
      case Opcode::LessEqual: out = int64_t{in[0] <= in[1]}; break;
      case Opcode::And: out = in[0] & in[1]; break;
      case Opcode::Or: out = in[0] | in[1]; break;
      case Opcode::Select: out = in[0] != 0 ? in[1] : in[2]; break;
      case Opcode::Load: out = load(in[0], in[1]); break;
      case Opcode::List: out = reinterpret_cast<int64_t>(list); break;
      case Opcode::Call: out = call(in); break;
      case Opcode::Jump: jumps = true; break;
      case Opcode::JumpIf: jumps = in[0] != 0; break;
      case Opcode::JumpUnless: jumps = in[0] == 0; break;
      case Opcode::Return: return static_cast<int>(in[0]);
    }
    if (jumps) next = program->code + head.destination;
  }
}
