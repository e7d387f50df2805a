#pragma once

// How the factors of a contraction may be spelt.

#include "expr/reducer.h"

namespace tenon {

/// A number as `(codes - zero) * scale`, computed in the number's type.
struct QuantizedView {
  /// An integer of 8 or 16 bits, or a float16.
  Expr codes;
  /// Either may be undefined.
  Expr zero = {};
  Expr scale = {};

  Expr decoded(DType type) const;
};

std::optional<QuantizedView> quantized_view_of(const Expr& number);

/// The load that `expr` is, or that it is wherever a guard holds; else undefined.
Expr viewed_load(const Expr& expr);

/// Where a view is its load, and what it is elsewhere. With no guard, true and 0.
Expr guard_of(const Expr& view);
Expr fill_of(const Expr& view);

/// What a factor reads: its codes, or else itself.
Expr view_of(const Expr& factor);
inline Expr load_of(const Expr& factor) { return viewed_load(view_of(factor)); }

/// The number of bits in which two uint16 differ, as an int32. It counts as their product.
Expr differing_bits(const Expr& a, const Expr& b);

/// The two factors, if `body` reduced by `reducer` is a sum of products of two views, which may be
/// codes.
std::optional<std::pair<Expr, Expr>> contraction_factors(Reducer reducer, const Expr& body);
/// The views of those.
std::optional<std::pair<Expr, Expr>> contraction_views(Reducer reducer, const Expr& body);

}  // namespace tenon
