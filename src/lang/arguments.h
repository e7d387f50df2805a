#pragma once

#include "lang/item.h"

namespace tenon::lang {

/// The arguments of a call to an operator, indexed by the positions of its parameters.
class Arguments {
 public:
  Arguments(Scope& scope, const Operator& op, std::vector<std::optional<Item>> items)
      : b(scope.b), scope(scope), op_(op), items_(std::move(items)) {}

  bool has(size_t position) const { return items_[position].has_value(); }
  const Item& item(size_t position) const { return items_[position].value(); }

  Value tensor(size_t position) { return tensors({position})[0]; }
  /// Reads several tensors together, so that an untyped number takes the type of the others.
  Values tensors(const std::vector<size_t>& positions);
  /// Reads a tuple of tensors.
  Values tensor_tuple(size_t position);
  Expr index(size_t position, int64_t fallback = 0);
  /// Reads a tuple of integers, or a single integer that is repeated `count` times.
  Exprs indices(size_t position, size_t count = 1);

  // The arguments that the functions below read must be known at compile time.
  int64_t integer(size_t position, int64_t fallback = 0);
  Integers integers(size_t position, size_t count, const Integers& fallback);
  /// Reads an axis of a tensor of `rank` axes, and counts it from the front.
  int64_t axis(size_t position, int64_t rank, int64_t fallback = 0);
  double real(size_t position, double fallback);
  bool flag(size_t position, bool fallback = false);
  const std::string& words(size_t position) const;
  /// Reads a string, and returns its position in `options`. An omitted argument gives 0.
  size_t choice(size_t position, const std::vector<std::string_view>& options) const;

  Item result(Value value) { return scope.tensor(value); }
  Item results(const Values& values);

  Builder& b;
  Scope& scope;

 private:
  Values use_together(const Items& items);
  Expr constant(size_t position, const Item& item);
  [[noreturn]] void reject(size_t position, std::string_view wanted, const Item& item) const;

  const Operator& op_;
  std::vector<std::optional<Item>> items_;
};

}  // namespace tenon::lang
