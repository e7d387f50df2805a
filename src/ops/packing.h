#pragma once

// Bit packing of small integers. The least significant bits and digits come first.

#include "graph/builder.h"

namespace tenon::ops {

/// Along `axis`, every `group` codes are the digits of one number in base `radix`, which is stored
/// in as few bits as possible.
struct Packing {
  int64_t axis;
  int64_t radix;
  int64_t group;

  Attributes attributes() const { return {{"axis", axis}, {"radix", radix}, {"group", group}}; }
};

/// Packs uint8 codes into words, which are uint8 or uint32.
struct Pack {
  Packing packing;
  DType word;

  static std::string_view name() { return "pack"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

/// Unpacks `count` codes from words.
struct Unpack {
  Packing packing;
  Expr count;

  static std::string_view name() { return "unpack"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
