#pragma once

#include <string>

#include "graph/builder.h"

namespace tenon::ops {

/// One weight of a block: `code * product(scale) + product(offset)`. The code is an int32 that fits
/// an int8. Each factor has the type in which it is best stored, and there may be no offset.
struct BlockElement {
  Expr code;
  Exprs scale;
  Exprs offset = {};
};

/// The product of the factors, as a float32.
Expr product_of_factors(const Exprs& factors);

struct Block;

/// One of GGUF's block formats.
struct BlockFormat {
  std::string_view name;
  int elements;
  int bytes;
  /// The neighbours that share all their factors.
  int group;
  /// It is null for the unsupported formats, which need a codebook.
  BlockElement (*decode)(const Block& block, const Expr& i);

  /// Element `i` of block `number` in a vector of uint8.
  BlockElement read(Builder& b, Value vector, const Expr& number, const Expr& i) const;
};

/// Finds a supported format by a name such as `gguf:q4_0`.
const BlockFormat& find_block_format(std::string_view name);

/// Decodes a vector of bytes in one of GGUF's block formats, such as `gguf:q4_0`, to float32.
struct DecodeBlocks {
  std::string format;
  Integers shape;

  static std::string_view name() { return "decode_blocks"; }
  Attributes attributes() const { return {{"format", std::string_view(format)}, {"shape", shape}}; }
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
