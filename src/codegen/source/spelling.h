#pragma once

// Types, constants and operations in source code. `expr/scalar.h` says what they must compute.

#include <string>
#include <vector>

#include "codegen/source/dialect.h"
#include "expr/expr.h"

namespace tenon::source {

/// In memory. A narrow type is held as its bits.
std::string_view type_name(DType type);
std::string spell_string(std::string_view words);

class Spelling {
 public:
  using Names = std::vector<std::string>;

  explicit Spelling(const Dialect& dialect) : dialect_(dialect) {}

  /// In a variable. An index takes 32 bits if its bounds allow.
  std::string_view type_of(const Expr& expr) const;
  std::string convert(std::string_view type, const std::string& x) const;

  // These three need no brackets around them.
  std::string number(DType type, double value) const;
  std::string number(DType type, int64_t value) const;
  std::string constant(const Expr& constant) const;

  /// Of one that is not a leaf, a load or a guard. The operands are names or constants. It has yet
  /// to be converted to the expression's type, as a variable's initialiser is in C.
  std::string operation(const Expr& expr, Names operands) const;

 private:
  /// What comes before a bracket to convert its contents.
  std::string to(std::string_view type) const;
  std::string function(std::string_view name, DType type, const Names& operands) const;
  std::string cast(const Expr& expr, const std::string& x) const;
  std::string bitcast(DType from, DType into, const std::string& x) const;
  std::string float_operation(const Expr& expr, const Names& x) const;
  /// Integers of the type of `expr`'s operands.
  std::string compare(const Expr& expr, const std::string& a, std::string_view sign,
                      const std::string& b) const;
  std::string division(const Expr& expr, const std::string& a, const std::string& b) const;
  std::string integer_operation(const Expr& expr, const Names& x) const;

  const Dialect& dialect_;
};

}  // namespace tenon::source
