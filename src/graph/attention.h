#pragma once

#include "graph/primitive.h"

namespace tenon {

/// The fields of `Primitive::Algorithm::Attend`: attention whose mask is a range of keys for each
/// query. That covers causal masks, sliding windows and padding at either end.
///
/// A group is the queries that share keys and values, as the heads of grouped-query attention do.
/// Each of its queries is a row. A row's keys are cut into `parts()`, so that threads can share a
/// step of decoding, and the result has `value_width + 2` floats for each row and part:
///
///   largest = max(score)
///   the sums of exp(score - largest) * value, then largest, then the sum of exp(score - largest)
///
/// A part with no visible key gives zeros and minus infinity. Formulas then join the parts.
struct Attention {
  /// The positions of the inputs, which are read as flat buffers. Any more are for `score`.
  enum Input : uint8_t {
    Queries,  ///< `[groups, rows, width]`, in float32 or, on a GPU, in 16 bits.
    Keys,     ///< Any float, in rows of `width` that lie `key_stride` elements apart.
    Values,
    Origins,  ///< int64 `[groups, 2]`: where a group's first key starts, and its first value.
    Ranges,   ///< int32 `[groups, rows, 2]`: the first key that a row sees, and the end of them.
    InputCount,
  };

  /// With more rows than this, a group has enough tasks without cutting up its keys.
  static constexpr int64_t kMostRowsToSplit = 32;
  static constexpr int64_t kPartsOfASplit = 8;
  /// Both widths are multiples of this. On a GPU, so are the origins and the strides.
  static constexpr int64_t kWidthStep = 8;

  Expr groups;
  Expr rows;
  /// How many neighbouring rows are heads of one token. They have the same range.
  int64_t heads;
  /// No range ends after this.
  Expr keys;
  int64_t width;
  int64_t value_width;
  Expr key_stride;
  Expr value_stride;
  /// Gives a score in terms of the variables `product`, `group`, `key` and `row`. A
  /// load's source is the position of an input.
  Expr score;
  Expr product;
  Expr group;
  Expr key;
  Expr row;

  Expr parts() const;
  Primitive primitive() const;
  static Attention of(const Primitive& primitive);
};

}  // namespace tenon
