#pragma once

#include "graph/builder.h"

namespace tenon::onnx {

/// An ONNX sequence: a list of tensors of one type and rank. `heap` holds their elements, and
/// `table` each one's start and shape; see `Part`.
struct Sequence {
  Value heap;
  Value table;
  /// The tensors, if the list is known at compile time. The heap is then empty and only gives their
  /// type, and there is no table.
  std::optional<Values> known = {};
  /// The tensors' common shape, if they are known to have one and to fill the heap in order.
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
  /// For an optional, a boolean scalar. Where it is false, the other fields are placeholders.
  Value presence;
  /// Whether elements that the model declares as float16 are held as float32; see narrow_floats.h.
  bool is_unrounded = false;
  /// Whether a Cast has rounded this unrounded item, except for values beyond float16's range.
  bool is_from_cast = false;
  /// Whether the tensor holds the codes of strings; see strings.h.
  bool is_text = false;
  /// For a sequence of maps, their keys as a JSON list. The tensor has a row for each map.
  std::string keys = {};
};

using Items = std::vector<Item>;

inline Items to_items(const Item& item) { return {item}; }
inline Items to_items(const Values& values) { return {values.begin(), values.end()}; }
inline Items to_items(Items items) { return items; }

}  // namespace tenon::onnx
