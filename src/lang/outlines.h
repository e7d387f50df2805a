#pragma once

// What crosses a call, or lies in a stored closure: some values, and an outline of what is known at
// compile time.

#include "lang/item.h"

namespace tenon::lang {

struct Outline {
  /// Its tensors and objects mean nothing but their places.
  Item item;
  /// Of the values, over symbols of their own.
  std::vector<TensorType> types = {};
  /// Equal for outlines that differ at most in sizes.
  std::string form = {};

  /// Equal for equal outlines.
  std::string key() const;
  /// The item, on other values.
  Item fill(Scope& scope, const Values& values) const;
  /// The item, on new inputs of `scope`.
  Item as_inputs(Scope& scope) const;
  /// Forgets each constant size that differs from that of `other`, which has the same form.
  void widen(const Outline& other);
};

/// Also gives the values. A size is forgotten where `declared` has a `?`.
Outline outline_of(Scope& scope, const Item& item, Values& values, const Type& declared = {});

/// Whether a known closure holds another made by the same term. A recursion can nest those without
/// end.
bool is_nested_in_itself(const Item& function);

}  // namespace tenon::lang
