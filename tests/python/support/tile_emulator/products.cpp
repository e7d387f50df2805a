// Intel's manual defines `tdpbf16ps` with separate sums of the even and the odd elements:
//
//   for each row, for each column:
//     even = odd = 0
//     for each word of the depth:
//       even += left[row][word].even * right[word][column].even
//       odd += left[row][word].odd * right[word][column].odd
//     sums[row][column] += even + odd
//
// Integer sums wrap around, so their order is free, and the same loop serves them.
#include "products.h"

#include <immintrin.h>

#include <cstring>

namespace tile_emulator {
namespace {

using Words = __m256i;

constexpr int kVectorsInRow = kMostRowBytes / sizeof(Words);

/// Each word of `even` and `odd` is a float32.
struct Bfloat16 {
  static constexpr int kBits = 16;
  static Words even(Words words) { return _mm256_slli_epi32(words, kBits); }
  static Words odd(Words words) { return even(_mm256_srli_epi32(words, kBits)); }
};

/// Each word of `even` and `odd` is a pair of int16.
template <bool is_signed>
struct Byte {
  static constexpr int kBits = 8;
  static Words even(Words words) { return odd(_mm256_slli_epi16(words, kBits)); }
  static Words odd(Words words) {
    return is_signed ? _mm256_srai_epi16(words, kBits) : _mm256_srli_epi16(words, kBits);
  }
};

using Signed = Byte<true>;
using Unsigned = Byte<false>;

struct FloatSums {
  static __m256 floats(Words words) { return _mm256_castsi256_ps(words); }
  static Words add(Words a, Words b) {
    return _mm256_castps_si256(_mm256_add_ps(floats(a), floats(b)));
  }
  static Words multiply_add(Words a, Words b, Words sum) {
    return _mm256_castps_si256(_mm256_fmadd_ps(floats(a), floats(b), floats(sum)));
  }
};

struct IntegerSums {
  static Words add(Words a, Words b) { return _mm256_add_epi32(a, b); }
  static Words multiply_add(Words a, Words b, Words sum) {
    return add(_mm256_madd_epi16(a, b), sum);
  }
};

Words* vectors(Tile& tile, int row) { return reinterpret_cast<Words*>(tile.rows[row]); }

Words vector_at(const Tile& tile, int row, int part) {
  return reinterpret_cast<const Words*>(tile.rows[row])[part];
}

Words broadcast(const Tile& tile, int row, int word) {
  int32_t value = 0;
  std::memcpy(&value, &tile.rows[row][word * kWordBytes], sizeof value);
  return _mm256_set1_epi32(value);
}

struct Widened {
  Tile even;
  Tile odd;
};

template <typename Element>
Widened widen(const Tile& tile) {
  Widened widened;
  for (int row = 0; row < kMostRows; ++row) {
    for (int part = 0; part < kVectorsInRow; ++part) {
      vectors(widened.even, row)[part] = Element::even(vector_at(tile, row, part));
      vectors(widened.odd, row)[part] = Element::odd(vector_at(tile, row, part));
    }
  }
  return widened;
}

template <typename Sums, typename Left, typename Right>
void accumulate(const Product& product) {
  const Widened left = widen<Left>(product.left);
  const Widened right = widen<Right>(product.right);
  for (int row = 0; row < product.rows; ++row) {
    Words even[kVectorsInRow] = {};
    Words odd[kVectorsInRow] = {};
    for (int word = 0; word < product.depth; ++word) {
      const Words left_even = broadcast(left.even, row, word);
      const Words left_odd = broadcast(left.odd, row, word);
      for (int part = 0; part < kVectorsInRow; ++part) {
        even[part] = Sums::multiply_add(left_even, vector_at(right.even, word, part), even[part]);
        odd[part] = Sums::multiply_add(left_odd, vector_at(right.odd, word, part), odd[part]);
      }
    }
    Words* sums = vectors(product.sums, row);
    for (int part = 0; part < kVectorsInRow; ++part) {
      sums[part] = Sums::add(sums[part], Sums::add(even[part], odd[part]));
    }
  }
}

/// Whatever MXCSR says, the unit rounds to nearest, never traps, and takes denormals as zero.
/// The return from the signal handler restores the program's own MXCSR.
void set_float_mode() {
  _mm_setcsr(_MM_MASK_MASK | _MM_ROUND_NEAREST | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
}

}  // namespace

void multiply(Operation operation, const Product& product) {
  switch (operation) {
    case Operation::ProductSS: return accumulate<IntegerSums, Signed, Signed>(product);
    case Operation::ProductSU: return accumulate<IntegerSums, Signed, Unsigned>(product);
    case Operation::ProductUS: return accumulate<IntegerSums, Unsigned, Signed>(product);
    case Operation::ProductUU: return accumulate<IntegerSums, Unsigned, Unsigned>(product);
    default: set_float_mode(); return accumulate<FloatSums, Bfloat16, Bfloat16>(product);
  }
}

}  // namespace tile_emulator
