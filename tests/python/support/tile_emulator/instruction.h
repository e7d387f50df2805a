// The decoder of the twelve instructions of AMX-TILE, AMX-BF16 and AMX-INT8.
#pragma once

#include <sys/ucontext.h>

#include <cstdint>

namespace tile_emulator {

/// The two letters of an int8 product say whether its left and right factors are signed.
enum class Operation : uint8_t {
  Other,
  LoadConfiguration,
  StoreConfiguration,
  Release,
  Zero,
  Load,
  Store,
  ProductBfloat16,
  ProductSS,
  ProductSU,
  ProductUS,
  ProductUU,
};

struct Instruction {
  Operation operation = Operation::Other;
  /// The length of the encoding, in bytes.
  int length = 0;
  /// The tile that is zeroed, loaded or stored, or that holds a product's sums.
  int tile = 0;
  int left = 0;
  int right = 0;
  /// The address of a configuration, or of a tile's first row.
  uintptr_t address = 0;
  /// The bytes from one row to the next. A negative stride wraps around.
  uintptr_t stride = 0;
};

/// Decodes the instruction that a thread with these registers would run next.
Instruction decode(const mcontext_t& registers);

}  // namespace tile_emulator
