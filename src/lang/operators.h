#pragma once

// The language's names for the operators of `ops/`.

#include <functional>

#include "lang/arguments.h"

namespace tenon::lang {

struct Operator {
  std::string name;
  std::vector<std::string_view> parameters;
  /// So many of them must be given.
  size_t required;
  std::function<Item(Arguments&)> build;
};

const std::vector<Operator>& operators();

/// Arguments with a label go by name. There may be fewer labels than arguments.
Item apply(Scope& scope, const Operator& op, const Items& arguments,
           const std::vector<std::string>& labels = {});
Item apply_symbol(Scope& scope, const std::string& symbol, const Items& operands);
/// Each subscript is a scalar, or the start, end and step of a slice.
using Subscript = std::vector<std::optional<Item>>;
Item apply_subscripts(Scope& scope, const Item& subject, const std::vector<Subscript>& subscripts);

}  // namespace tenon::lang
