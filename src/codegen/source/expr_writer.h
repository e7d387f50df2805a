#pragma once

#include "codegen/known_values.h"
#include "codegen/source/code.h"

namespace tenon::source {

/// Writes each expression as a variable, once where that is safe, and gives its name.
class ExprWriter : public codegen::KnownValues<std::string> {
 public:
  struct Memory {
    std::string name;
    bool is_read_only;
  };

  explicit ExprWriter(Code& code) : code_(code) {}

  std::string operator()(const Expr& expr);
  /// A block in which what is computed is forgotten.
  void block(const std::string& head, const std::function<void()>& body);

  /// By buffer.
  std::unordered_map<int, Memory> memories;

 private:
  std::string compute(const Expr& expr);
  std::string choose(const Expr& condition, const Expr& like,
                     const std::function<std::string()>& then,
                     const std::function<std::string()>& otherwise);

  Code& code_;
};

}  // namespace tenon::source
