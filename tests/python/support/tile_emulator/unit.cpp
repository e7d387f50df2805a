#include "unit.h"

#include <cstring>

#include "counts.h"
#include "fault.h"
#include "products.h"

namespace tile_emulator {
namespace {

constexpr int kTiles = 8;
/// A configuration has room for more tiles than palette 1 has.
constexpr int kTileSlots = 16;
constexpr int kCacheLineBytes = 64;
constexpr int kBfloat16Bytes = 2;

struct Configuration {
  /// Palette 0 is the state of a unit that is not configured.
  uint8_t palette;
  /// The row at which the next load or store resumes.
  uint8_t start_row;
  uint8_t reserved[14];
  uint16_t row_bytes[kTileSlots];
  uint8_t rows[kTileSlots];
};
static_assert(sizeof(Configuration) == 64);

struct Shape {
  int rows;
  int words;
};

struct Unit {
  Configuration configuration;
  Tile tiles[kTiles];
};

/// The other models of thread-local storage may allocate, which a signal handler must not.
[[gnu::tls_model("initial-exec")]] thread_local Unit unit;

bool is_permitted = false;

void* pointer_to(uintptr_t address) { return __builtin_bit_cast(void*, address); }

void check(const Configuration& configuration) {
  require(configuration.palette == 1, "bad configuration: the palette is neither 0 nor 1");
  for (const uint8_t byte : configuration.reserved) {
    require(byte == 0, "bad configuration: a reserved byte is not zero");
  }
  for (int tile = 0; tile < kTileSlots; ++tile) {
    const int rows = configuration.rows[tile];
    const int row_bytes = configuration.row_bytes[tile];
    require(rows <= kMostRows, "bad configuration: a tile has more than 16 rows");
    require(row_bytes <= kMostRowBytes, "bad configuration: a row has more than 64 bytes");
    require((rows == 0) == (row_bytes == 0), "bad configuration: only one of two sizes is zero");
    require(tile < kTiles || rows == 0, "bad configuration: there are more than 8 tiles");
  }
}

void load_configuration(uintptr_t address) {
  Configuration configuration;
  std::memcpy(&configuration, pointer_to(address), sizeof configuration);
  count(Counter::Configurations);
  unit = {};
  if (configuration.palette == 0) return;
  check(configuration);
  unit.configuration = configuration;
}

void store_configuration(uintptr_t address) {
  std::memcpy(pointer_to(address), &unit.configuration, sizeof unit.configuration);
}

void release() {
  count(Counter::Releases);
  unit = {};
}

/// As on Linux, it is the use of a tile that needs the permission, and not the configuration.
void check_usable(int tile) {
  require(__atomic_load_n(&is_permitted, __ATOMIC_RELAXED), "no permission to use tile data");
  require(unit.configuration.palette != 0, "no configuration is loaded on this thread");
  require(tile < kTiles && unit.configuration.rows[tile] != 0,
          "the configuration gives this tile no shape");
}

/// The shape of a tile that is about to be loaded, stored or multiplied.
Shape checked_shape(int tile) {
  check_usable(tile);
  const int row_bytes = unit.configuration.row_bytes[tile];
  require(row_bytes % kWordBytes == 0, "a row's bytes are not a multiple of 4");
  return {.rows = unit.configuration.rows[tile], .words = row_bytes / kWordBytes};
}

void zero(int tile) {
  check_usable(tile);
  unit.tiles[tile] = {};
  unit.configuration.start_row = 0;
}

/// Loads or stores a tile, and touches no memory outside its rows.
void transfer(const Instruction& instruction) {
  const bool is_load = instruction.operation == Operation::Load;
  const Shape shape = checked_shape(instruction.tile);
  const int row_bytes = shape.words * kWordBytes;
  require(unit.configuration.start_row < shape.rows, "the start row is beyond the tile's rows");
  int straddling_rows = 0;
  for (int row = unit.configuration.start_row; row < shape.rows; ++row) {
    const uintptr_t address = instruction.address + (row * instruction.stride);
    void* in_memory = pointer_to(address);
    void* in_tile = unit.tiles[instruction.tile].rows[row];
    std::memcpy(is_load ? in_tile : in_memory, is_load ? in_memory : in_tile, row_bytes);
    if ((address % kCacheLineBytes) + row_bytes > kCacheLineBytes) ++straddling_rows;
  }
  unit.configuration.start_row = 0;
  count(is_load ? Counter::Loads : Counter::Stores);
  count(Counter::StraddlingRows, straddling_rows);
}

void add_product(const Instruction& instruction) {
  const Shape sums = checked_shape(instruction.tile);
  const Shape left = checked_shape(instruction.left);
  const Shape right = checked_shape(instruction.right);
  require(instruction.tile != instruction.left && instruction.tile != instruction.right &&
              instruction.left != instruction.right,
          "a product has a repeated tile");
  require(sums.rows == left.rows, "mismatched shapes: the sums and the left factor differ in rows");
  require(sums.words == right.words,
          "mismatched shapes: the sums and the right factor differ in columns");
  require(left.words == right.rows, "mismatched shapes: the factors differ in depth");
  multiply(instruction.operation, {.sums = unit.tiles[instruction.tile],
                                   .left = unit.tiles[instruction.left],
                                   .right = unit.tiles[instruction.right],
                                   .rows = sums.rows,
                                   .depth = left.words});
  unit.configuration.start_row = 0;
  const bool is_bfloat16 = instruction.operation == Operation::ProductBfloat16;
  const int depth = left.words * kWordBytes / (is_bfloat16 ? kBfloat16Bytes : 1);
  count(Counter::Products);
  count(Counter::MultiplyAdds, sums.rows * sums.words * depth);
}

}  // namespace

void permit_tile_data() { __atomic_store_n(&is_permitted, true, __ATOMIC_RELAXED); }

void perform(const Instruction& instruction) {
  switch (instruction.operation) {
    case Operation::Other: return;
    case Operation::LoadConfiguration: return load_configuration(instruction.address);
    case Operation::StoreConfiguration: return store_configuration(instruction.address);
    case Operation::Release: return release();
    case Operation::Zero: return zero(instruction.tile);
    case Operation::Load:
    case Operation::Store: return transfer(instruction);
    case Operation::ProductBfloat16:
    case Operation::ProductSS:
    case Operation::ProductSU:
    case Operation::ProductUS:
    case Operation::ProductUU: return add_product(instruction);
  }
}

}  // namespace tile_emulator
