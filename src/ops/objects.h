#pragma once

// Objects and calls. These functions bind symbols, so no operator's `define` may call them.

#include "graph/builder.h"

namespace tenon::ops {

/// The types of values that come from elsewhere, and the symbols that their sizes bind.
struct Arrival {
  std::vector<TensorType> types;
  Exprs binds = {};

  /// A size that is not known until the value arrives.
  Expr new_size() { return binds.emplace_back(size_symbol("size")); }
};

inline TensorType object_type() { return {DType::Object, {}}; }

Value construct(Builder& b, int64_t tag, const Values& fields);
Expr tag_of(Builder& b, Value object);
Values unpack(Builder& b, Value object, const Arrival& fields);
Values invoke(Builder& b, int function, const Values& arguments, const Arrival& results);

/// The type of a function's input that takes values of `type`. Each size that is not constant gets
/// a symbol, which `symbols` keeps for equal sizes.
TensorType parameter_type(TensorType type, Substitution& symbols);

}  // namespace tenon::ops
