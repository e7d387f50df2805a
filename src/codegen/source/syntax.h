#pragma once

// Expresses types, constants and operations in a dialect. `expr/scalar.h` defines their results.

#include <string>
#include <vector>

#include "codegen/source/dialect.h"
#include "expr/expr.h"

namespace tenon::source {

/// The type of an element in memory. A low-precision type is held as its bits.
std::string_view type_name(DType type);
std::string string_literal(std::string_view words);

class Syntax {
 public:
  using Names = std::vector<std::string>;

  explicit Syntax(const Dialect& dialect) : dialect_(dialect) {}

  /// The type of a variable that holds `expr`. An index takes 32 bits if its bounds allow.
  std::string_view type_of(const Expr& expr) const;
  std::string convert(std::string_view type, const std::string& x) const;

  // The results of these three functions need no parentheses around them.
  std::string number(DType type, double value) const;
  std::string number(DType type, int64_t value) const;
  std::string constant(const Expr& constant) const;

  /// Expresses a node that is not a leaf, load or guard, on operands that are names or constants.
  /// The result has yet to be converted to the node's type, as C does when it initialises a
  /// variable.
  std::string operation(const Expr& expr, Names operands) const;

 private:
  /// A conversion to `type`, which a parenthesised operand must follow.
  std::string to(std::string_view type) const;
  std::string function(std::string_view name, DType type, const Names& operands) const;
  std::string cast(const Expr& expr, const std::string& x) const;
  std::string bitcast(DType from, DType into, const std::string& x) const;
  std::string float_operation(const Expr& expr, const Names& x) const;
  /// Compares two integers that have the type of `expr`'s operands.
  std::string compare(const Expr& expr, const std::string& a, std::string_view sign,
                      const std::string& b) const;
  std::string division(const Expr& expr, const std::string& a, const std::string& b) const;
  std::string integer_operation(const Expr& expr, const Names& x) const;

  const Dialect& dialect_;
};

}  // namespace tenon::source
