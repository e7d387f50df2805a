#pragma once

// The language's names for the operators of `ops/`.

#include <functional>

#include "lang/arguments.h"

namespace tenon::lang {

struct Operator {
  std::string name;
  std::vector<std::string_view> parameters;
  /// The number of leading parameters that have no default.
  size_t required;
  std::function<Item(Arguments&)> build;
};

const std::vector<Operator>& operators();

/// Calls an operator. A labelled argument goes by name, and `labels` may be shorter than
/// `arguments`.
Item apply(Scope& scope, const Operator& op, const Items& arguments,
           const std::vector<std::string>& labels = {});
Item apply_symbol(Scope& scope, const std::string& symbol, const Items& operands);
/// Each subscript is a scalar, or the start, end and step of a slice.
using Subscript = std::vector<std::optional<Item>>;
Item apply_subscripts(Scope& scope, const Item& subject, const std::vector<Subscript>& subscripts);

}  // namespace tenon::lang
