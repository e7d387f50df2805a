#pragma once

// Small numbers, packed into streams of bits. The lowest bits and digits come first.

#include "graph/builder.h"

namespace tenon::ops {

/// Along `axis`, each `group` codes are the digits of one number in base `radix`, which takes as
/// few bits as it can.
struct Packing {
  int64_t axis;
  int64_t radix;
  int64_t group;

  Attributes attributes() const { return {{"axis", axis}, {"radix", radix}, {"group", group}}; }
};

/// From uint8 codes to words, which are uint8 or uint32.
struct Pack {
  Packing packing;
  DType word;

  static std::string_view name() { return "pack"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

/// From words to `count` codes.
struct Unpack {
  Packing packing;
  Expr count;

  static std::string_view name() { return "unpack"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
