// Every tile instruction has this form, in which R, X, B and vvvv are inverted:
//
//   C4   R X B 00010   0 vvvv 0 pp   opcode   mod reg rm   [scale index base]   [displacement]
#include "instruction.h"

#include <cstring>

namespace tile_emulator {
namespace {

constexpr uint8_t kThreeByteVex = 0xC4;
constexpr int kMap0F38 = 2;
constexpr int kBytesThroughModRm = 5;

/// The values of `pp`.
enum Prefix : uint8_t { NoPrefix, Prefix66, PrefixF3, PrefixF2 };

/// The values of `mod`.
enum Mode : uint8_t { NoDisplacement, ShortDisplacement, LongDisplacement, Direct };

/// In `rm`, this says that a byte of scale, index and base follows.
constexpr int kIndexed = 4;
constexpr int kNoIndex = 4;
/// With `NoDisplacement`, this puts 32 bits of displacement in the place of the base.
constexpr int kNoBase = 5;

/// What the bytes after the opcode name.
enum class Form : uint8_t { Nothing, Memory, Tile, TileAndRows, ThreeTiles };

struct Encoding {
  uint8_t opcode;
  Prefix prefix;
  Form form;
  Operation operation;
};

constexpr Encoding kEncodings[] = {
    {0x49, NoPrefix, Form::Memory, Operation::LoadConfiguration},    // ldtilecfg
    {0x49, Prefix66, Form::Memory, Operation::StoreConfiguration},   // sttilecfg
    {0x49, NoPrefix, Form::Nothing, Operation::Release},             // tilerelease
    {0x49, PrefixF2, Form::Tile, Operation::Zero},                   // tilezero
    {0x4B, PrefixF2, Form::TileAndRows, Operation::Load},            // tileloadd
    {0x4B, Prefix66, Form::TileAndRows, Operation::Load},            // tileloaddt1
    {0x4B, PrefixF3, Form::TileAndRows, Operation::Store},           // tilestored
    {0x5C, PrefixF3, Form::ThreeTiles, Operation::ProductBfloat16},  // tdpbf16ps
    {0x5E, PrefixF2, Form::ThreeTiles, Operation::ProductSS},        // tdpbssd
    {0x5E, PrefixF3, Form::ThreeTiles, Operation::ProductSU},        // tdpbsud
    {0x5E, Prefix66, Form::ThreeTiles, Operation::ProductUS},        // tdpbusd
    {0x5E, NoPrefix, Form::ThreeTiles, Operation::ProductUU},        // tdpbuud
};

/// The fields of an encoding, under Intel's names, with the inversions undone.
struct Fields {
  uint8_t opcode;
  Prefix prefix;
  /// Whether W or L is set, as neither is in a tile instruction.
  bool is_wide;
  Mode mode;
  int reg;
  int rm;
  int vvvv;
  /// These are 0 or 8, and are added to the numbers of the index and of the base or `rm`.
  int index_extension;
  int base_extension;
};

constexpr int bits(int byte, int lowest, int count) {
  return (byte >> lowest) & ((1 << count) - 1);
}

Fields fields_of(const uint8_t* code) {
  return {.opcode = code[3],
          .prefix = static_cast<Prefix>(bits(code[2], 0, 2)),
          .is_wide = bits(code[2], 7, 1) != 0 || bits(code[2], 2, 1) != 0,
          .mode = static_cast<Mode>(bits(code[4], 6, 2)),
          .reg = bits(code[4], 3, 3) + (8 * bits(~code[1], 7, 1)),
          .rm = bits(code[4], 0, 3),
          .vvvv = bits(~code[2], 3, 4),
          .index_extension = 8 * bits(~code[1], 6, 1),
          .base_extension = 8 * bits(~code[1], 5, 1)};
}

bool has_form(const Fields& fields, Form form) {
  const bool is_direct = fields.mode == Direct;
  if (fields.is_wide || (form != Form::ThreeTiles && fields.vvvv != 0)) return false;
  switch (form) {
    case Form::Nothing: return is_direct && fields.reg == 0 && fields.rm == 0;
    case Form::Memory: return !is_direct && fields.reg == 0;
    case Form::Tile: return is_direct && fields.rm == 0;
    case Form::TileAndRows: return !is_direct && fields.rm == kIndexed;
    case Form::ThreeTiles: return is_direct;
  }
  return false;
}

Operation operation_of(const Fields& fields) {
  for (const auto& [opcode, prefix, form, operation] : kEncodings) {
    if (opcode == fields.opcode && prefix == fields.prefix && has_form(fields, form)) {
      return operation;
    }
  }
  return Operation::Other;
}

uintptr_t value_of(const mcontext_t& registers, int number) {
  constexpr int kSlots[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                            REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  return registers.gregs[kSlots[number]];
}

const uint8_t* code_of(const mcontext_t& registers) {
  return __builtin_bit_cast(const uint8_t*, registers.gregs[REG_RIP]);
}

/// Reads the next part of the encoding, and adds its size to the length.
template <typename Part>
Part take(const mcontext_t& registers, Instruction& instruction) {
  Part part;
  std::memcpy(&part, code_of(registers) + instruction.length, sizeof part);
  instruction.length += sizeof part;
  return part;
}

/// Sets `address` to the base plus the displacement, and `stride` to the scaled index.
void decode_memory(const mcontext_t& registers, const Fields& fields, Instruction& instruction) {
  int base = fields.rm;
  if (fields.rm == kIndexed) {
    const auto byte = take<uint8_t>(registers, instruction);
    const int index = bits(byte, 3, 3) + fields.index_extension;
    if (index != kNoIndex) instruction.stride = value_of(registers, index) << bits(byte, 6, 2);
    base = bits(byte, 0, 3);
  }
  if (fields.mode == NoDisplacement && base == kNoBase) {
    instruction.address = take<int32_t>(registers, instruction);
    if (fields.rm != kIndexed) instruction.address += registers.gregs[REG_RIP] + instruction.length;
    return;
  }
  instruction.address = value_of(registers, base + fields.base_extension);
  if (fields.mode == ShortDisplacement) instruction.address += take<int8_t>(registers, instruction);
  if (fields.mode == LongDisplacement) instruction.address += take<int32_t>(registers, instruction);
}

}  // namespace

Instruction decode(const mcontext_t& registers) {
  const uint8_t* code = code_of(registers);
  if (code[0] != kThreeByteVex || bits(code[1], 0, 5) != kMap0F38) return {};
  const Fields fields = fields_of(code);
  const Operation operation = operation_of(fields);
  if (operation == Operation::Other) return {};
  Instruction instruction = {.operation = operation,
                             .length = kBytesThroughModRm,
                             .tile = fields.reg,
                             .left = fields.rm + fields.base_extension,
                             .right = fields.vvvv};
  if (fields.mode != Direct) decode_memory(registers, fields, instruction);
  // A configuration has no rows, so its index is a part of its address.
  if (operation == Operation::LoadConfiguration || operation == Operation::StoreConfiguration) {
    instruction.address += instruction.stride;
  }
  return instruction;
}

}  // namespace tile_emulator
