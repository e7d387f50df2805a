#pragma once

// Sequences and optionals, as arithmetic on the plain tensors that hold them.

#include <span>

#include "import/onnx/item.h"

namespace tenon::onnx {

Sequence known_sequence(Builder& b, DType dtype, Values tensors);
Expr length_of(const Builder& b, const Sequence& list);

// A position may count from the end.
Value element_at(Builder& b, const Sequence& list, const Expr& position);
Sequence with_inserted(Builder& b, const Sequence& list, const Expr& position, Value tensor);
Sequence without(Builder& b, const Sequence& list, const Expr& position);

/// The tensors of a uniform list, along a new first axis.
Value stacked(Builder& b, const Sequence& list);

/// What an optional holds; a run in which it is empty stops. Any other item as it is.
Item unwrapped(Builder& b, Item item);

/// The item with `change` applied to each of its values.
Item map_values(Item item, const std::function<Value(Value)>& change);

/// How items are held in tensors, where they pass through a branch, a loop or a model's boundary.
class Layout {
 public:
  /// Makes room for `item` too. Returns whether the tensors of earlier items are now out of date.
  bool admit(const Builder& b, const Item& item, bool leaves_body = false);

  std::vector<Part> parts() const;
  Values to_values(Builder& b, Item item) const;
  /// Takes its values from the front of `values`.
  Item take_item(std::span<const Value>& values) const;

 private:
  bool is_used_ = false;
  bool is_sequence_ = false;
  bool is_optional_ = false;
  bool is_unrounded_ = false;
  /// Of the table. Unknown while all the sequences are empty.
  Expr width_;
  std::optional<Shape> uniform_;
};

}  // namespace tenon::onnx
