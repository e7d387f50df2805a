#pragma once

// Sequences and optionals, lowered to operations on the plain tensors that hold them.

#include <span>

#include "import/onnx/item.h"

namespace tenon::onnx {

Sequence known_sequence(Builder& b, DType dtype, Values tensors);
Expr length_of(const Builder& b, const Sequence& list);

// A position may count from the end.
Value element_at(Builder& b, const Sequence& list, const Expr& position);
Sequence with_inserted(Builder& b, const Sequence& list, const Expr& position, Value tensor);
Sequence without(Builder& b, const Sequence& list, const Expr& position);

/// Stacks the tensors of a uniform list along a new first axis.
Value stacked(Builder& b, const Sequence& list);

/// Returns an optional's contents, and stops the run if it is empty. Other items are unchanged.
Item unwrapped(Builder& b, Item item);

/// The item with `change` applied to each of its values.
Item map_values(Item item, const std::function<Value(Value)>& change);

/// How an item is flattened into tensors to pass through a branch, a loop or the model's boundary.
class ItemLayout {
 public:
  /// Widens the layout to cover `item`. Returns whether earlier items must be flattened again.
  bool admit(const Builder& b, const Item& item, bool leaves_body = false);

  std::vector<Part> parts() const;
  Values to_values(Builder& b, Item item) const;
  /// Rebuilds an item from the front of `values`, and advances `values` past them.
  Item take_item(std::span<const Value>& values) const;

 private:
  bool is_used_ = false;
  bool is_sequence_ = false;
  bool is_optional_ = false;
  bool is_unrounded_ = false;
  /// The width of a sequence's table. It is undefined while all the sequences are empty.
  Expr width_;
  std::optional<Shape> uniform_;
};

}  // namespace tenon::onnx
