#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "expr/expr.h"

namespace tenon {

/// Prints expressions unambiguously: distinct variables get distinct names, which depend only on
/// the order in which they are printed.
class ExprPrinter {
 public:
  using SourceName = std::function<std::string(int)>;

  ExprPrinter() = default;
  explicit ExprPrinter(SourceName source_name) : source_name_(std::move(source_name)) {}

  /// A subexpression that is used twice and is not short appears once, as `($0 = ...)`.
  std::string operator()(const Expr& expr);
  /// Prints a list, with commas between its items.
  std::string operator()(const Exprs& exprs);
  void rename(const Expr& variable, std::string name) { names_[variable] = std::move(name); }

 private:
  std::string print(const Expr& expr, int outer_precedence);
  std::string print_operation(const Expr& expr, int outer_precedence);
  const std::string& name_of(const Expr& variable);

  SourceName source_name_;
  std::unordered_map<Expr, std::string> names_;
  std::unordered_map<std::string, int> name_uses_;
  std::unordered_map<Expr, int> uses_;
  std::unordered_map<Expr, std::string> shared_;
  int next_shared_ = 0;
};

}  // namespace tenon
