#pragma once

// Builds object and call nodes. These bind symbols, so no operator's `define` may call them.

#include "graph/builder.h"

namespace tenon::ops {

/// The result types of an `Invoke` or `Unpack` node, and the size symbols that the node binds.
struct ResultTypes {
  std::vector<TensorType> types;
  Exprs binds = {};

  /// Adds a symbol for a size that is known only once the node has run.
  Expr new_size() { return binds.emplace_back(size_symbol("size")); }
};

inline TensorType object_type() { return {DType::Object, {}}; }

Value construct(Builder& b, int64_t tag, const Values& fields);
Expr tag_of(Builder& b, Value object);
Values unpack(Builder& b, Value object, const ResultTypes& fields);
Values invoke(Builder& b, int function, const Values& arguments, const ResultTypes& results);

/// The type of a function parameter that accepts values of `type`. Each non-constant size becomes a
/// new symbol, and equal sizes share one through `symbols`.
TensorType parameter_type(TensorType type, Substitution& symbols);

}  // namespace tenon::ops
