#pragma once

#include <string>

#include "graph/builder.h"

namespace tenon::ops {

/// Decodes a vector of bytes in one of GGUF's block formats, such as `gguf:q4_0`, to float32.
struct DecodeBlocks {
  std::string format;
  Integers shape;

  static std::string_view name() { return "decode_blocks"; }
  Attributes attributes() const { return {{"format", std::string_view(format)}, {"shape", shape}}; }
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
