#pragma once

#include "graph/builder.h"

namespace tenon::onnx {

/// A list of tensors of one type and rank. `Part` says how its two tensors hold them.
struct Sequence {
  Value heap;
  Value table;
  /// The tensors themselves, where the list is known at compile time. The heap is then empty, and
  /// gives only their type, and there is no table.
  std::optional<Values> known = {};
  /// Where a stored list's tensors are known to have one shape, and to fill the heap in their
  /// order.
  std::optional<Shape> uniform = {};
};

/// What a name in an ONNX graph stands for: a tensor or a sequence, either of which may be
/// optional.
struct Item {
  Item() = default;
  Item(Value value) : tensor(value) {}                // NOLINT(*-explicit-*)
  Item(Sequence list) : sequence(std::move(list)) {}  // NOLINT(*-explicit-*)

  bool defined() const { return tensor.defined() || sequence.has_value(); }

  Value tensor;
  std::optional<Sequence> sequence;
  /// Of an optional: a boolean scalar. Where it is false, the rest is a placeholder.
  Value presence;
  /// The model declares its elements as float16, and they are held as float32. See
  /// `narrow_floats.h`.
  bool is_unrounded = false;
  /// Of such an item: a Cast has rounded it, but has left what float16 is too small for.
  bool is_from_cast = false;
};

using Items = std::vector<Item>;

inline Items to_items(const Item& item) { return {item}; }
inline Items to_items(const Values& values) { return {values.begin(), values.end()}; }
inline Items to_items(Items items) { return items; }

}  // namespace tenon::onnx
