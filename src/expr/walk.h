#pragma once

// Walks over expressions. Each visits a shared subexpression once.

#include <functional>
#include <unordered_map>

#include "expr/expr.h"

namespace tenon {

using Substitution = std::unordered_map<Expr, Expr>;

/// Every distinct subexpression of `roots`, operands before their users.
Exprs subexpressions(const Exprs& roots);
Exprs loads_in(const Expr& expr);
/// The variables of `roots`, in order of first use.
Exprs variables_in(const Exprs& roots);

bool depends_on(const Expr& expr, const Expr& variable);
bool depends_on_any(const Expr& expr, const Exprs& variables);

/// Replaces the keys wherever they occur, all at once, and simplifies.
Expr substitute(const Expr& expr, const Substitution& replacements);
Expr substitute(const Expr& expr, const Exprs& variables, const Exprs& values);

/// Replaces each load with `change(load)`, after doing so within its indices.
Expr rewrite_loads(const Expr& expr, const std::function<Expr(const Expr&)>& change);

/// How much `index` grows when `variable` grows by one, if that is the same everywhere.
std::optional<Expr> stride_along(const Expr& index, const Expr& variable);

/// How far `index` is from its first value, for each of the first `count` values of `variable`, if
/// those distances are all constant.
std::optional<std::vector<int64_t>> distances_along(const Expr& index, const Expr& variable,
                                                    int64_t count);

}  // namespace tenon
