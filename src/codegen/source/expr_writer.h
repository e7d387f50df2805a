#pragma once

#include "codegen/known_values.h"
#include "codegen/source/code.h"
#include "codegen/source/syntax.h"

namespace tenon::source {

/// Writes an expression as a variable for each node, and returns the root's name. A node that is
/// already written is reused where that is safe.
class ExprWriter : public codegen::KnownValues<std::string> {
 public:
  struct Memory {
    std::string name;
    bool is_read_only;
    /// Whether `name` is an integer address, as in a dialect with no pointers.
    bool is_address = false;
    /// Whether it is an array of chunks, as shared words are in such a dialect.
    bool is_chunks = false;
  };

  ExprWriter(Code& code, const Dialect& dialect)
      : syntax(dialect), code_(code), dialect_(dialect) {}

  std::string operator()(const Expr& expr);
  /// Defines a variable of the type of `like`, and returns its name.
  std::string define(const Expr& like, const std::string& value);
  /// An element of a buffer, as text that can be read or assigned to.
  std::string element(int buffer, DType type, const Expr& position);
  /// Returns `value` with any conversion that assigning it to `type` needs.
  std::string assignable(std::string_view type, const std::string& value) const;
  /// Writes a braced block. Values that are computed inside are not reused after it.
  void block(const std::string& head, const std::function<void()>& body);

  Syntax syntax;
  /// As `loop::Function::is_coarse`.
  bool is_coarse = false;
  /// How each buffer is reached, by its number.
  std::unordered_map<int, Memory> memories;

 private:
  std::string compute(const Expr& expr);
  std::string choose(const Expr& condition, const Expr& like,
                     const std::function<std::string()>& then,
                     const std::function<std::string()>& otherwise);

  Code& code_;
  const Dialect& dialect_;
};

}  // namespace tenon::source
