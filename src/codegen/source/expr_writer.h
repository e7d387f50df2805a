#pragma once

#include "codegen/known_values.h"
#include "codegen/source/code.h"
#include "codegen/source/spelling.h"

namespace tenon::source {

/// Writes each expression as a variable, once where that is safe, and gives its name.
class ExprWriter : public codegen::KnownValues<std::string> {
 public:
  struct Memory {
    std::string name;
    bool is_read_only;
    /// Whether it is a number, as it is in a dialect with no pointers.
    bool is_address = false;
  };

  ExprWriter(Code& code, const Dialect& dialect) : spell(dialect), code_(code), dialect_(dialect) {}

  std::string operator()(const Expr& expr);
  /// A variable with the type of `like`.
  std::string define(const Expr& like, const std::string& value);
  /// What can be read or assigned to.
  std::string element(int buffer, DType type, const Expr& position);
  /// As it is to be assigned to something of that type.
  std::string assignable(std::string_view type, const std::string& value) const;
  /// A block in which what is computed is forgotten.
  void block(const std::string& head, const std::function<void()>& body);

  Spelling spell;
  /// By buffer.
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
