#pragma once

// An item that is passed to a call, or stored in a closure, splits into run-time values and a
// summary of what is known at compile time. The summary is the key for specialisation.

#include "lang/item.h"

namespace tenon::lang {

struct TypeSummary {
  /// The item's structure. Its tensors and objects are only placeholders for the values.
  Item item;
  /// The types of the values, with size symbols of their own.
  std::vector<TensorType> types = {};
  /// A key that is equal for summaries which differ at most in sizes.
  std::string form = {};

  /// A key that is equal only for equal summaries.
  std::string key() const;
  /// Rebuilds the item from `values`.
  Item fill(Scope& scope, const Values& values) const;
  /// Rebuilds the item from new inputs of `scope`.
  Item as_inputs(Scope& scope) const;
  /// Makes a symbol of each constant size that differs in `other`, which has the same form.
  void widen(const TypeSummary& other);
};

/// Summarises `item`, and appends its run-time values to `values`. A size becomes a symbol where
/// `declared` has a `?`.
TypeSummary summarize(Scope& scope, const Item& item, Values& values, const Type& declared = {});

/// Whether a known closure holds another made by the same term. A recursion can nest those without
/// end.
bool is_nested_in_itself(const Item& function);

}  // namespace tenon::lang
