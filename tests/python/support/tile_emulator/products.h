// The arithmetic of the five tile products, in AVX2.
#pragma once

#include <cstdint>

#include "instruction.h"

namespace tile_emulator {

constexpr int kMostRows = 16;
constexpr int kMostRowBytes = 64;
/// A word holds one sum, or two bfloat16 or four int8 neighbours along the depth.
constexpr int kWordBytes = 4;

struct alignas(kMostRowBytes) Tile {
  uint8_t rows[kMostRows][kMostRowBytes];
};

struct Product {
  Tile& sums;
  const Tile& left;
  const Tile& right;
  int rows;
  /// The depth, in words.
  int depth;
};

/// Adds the product to its sums. All sixteen columns are computed, whatever the tiles' width.
void multiply(Operation operation, const Product& product);

}  // namespace tile_emulator
