#include "expr/walk.h"

#include <unordered_set>

#include "expr/arithmetic.h"
#include "expr/polynomial.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Seen = std::unordered_set<const ExprNode*>;

void collect(const Expr& expr, Seen& seen, Exprs& order) {
  if (!seen.insert(expr.node()).second) return;
  for (const Expr& operand : expr.operands()) collect(operand, seen, order);
  order.push_back(expr);
}

bool reaches(const Expr& expr, const Expr& variable, Seen& seen) {
  if ((expr.node()->variable_bits & variable.node()->variable_bits) == 0) return false;
  if (expr == variable) return true;
  if (expr.operands().empty() || !seen.insert(expr.node()).second) return false;
  return std::ranges::any_of(expr.operands(),
                             [&](const Expr& operand) { return reaches(operand, variable, seen); });
}

/// Rebuilds from the leaves up. `done` holds what is decided already; `affected` prunes the walk.
template <typename Affected, typename Change>
Expr rebuild(const Expr& expr, Substitution& done, const Affected& affected, const Change& change) {
  if (!affected(expr)) return expr;
  if (const auto known = done.find(expr); known != done.end()) return known->second;
  const Exprs operands = map(expr.operands(), [&](const Expr& operand) {
    return rebuild(operand, done, affected, change);
  });
  Expr result = with_operands(expr, operands);
  if (expr.is(Kind::Load)) result = change(result);
  done.emplace(expr, result);
  return result;
}

}  // namespace

Exprs subexpressions(const Exprs& roots) {
  Seen seen;
  Exprs order;
  for (const Expr& root : roots) collect(root, seen, order);
  return order;
}

Exprs loads_in(const Expr& expr) {
  if (!expr.has_loads()) return {};
  return filter(subexpressions({expr}), [](const Expr& part) { return part.is(Kind::Load); });
}

Exprs variables_in(const Exprs& roots) {
  return filter(subexpressions(roots), [](const Expr& part) { return part.is(Kind::Variable); });
}

bool depends_on(const Expr& expr, const Expr& variable) {
  Seen seen;
  return reaches(expr, variable, seen);
}

bool depends_on_any(const Expr& expr, const Exprs& variables) {
  return std::ranges::any_of(variables, [&](const Expr& one) { return depends_on(expr, one); });
}

Expr substitute(const Expr& expr, const Substitution& replacements) {
  uint64_t bits = 0;
  bool anywhere = false;
  for (const auto& [key, value] : replacements) {
    bits |= key.node()->variable_bits;
    anywhere |= key.node()->variable_bits == 0;
  }
  const auto affected = [&](const Expr& part) {
    return anywhere || (part.node()->variable_bits & bits) != 0;
  };
  if (!affected(expr)) return expr;
  Substitution done = replacements;
  return rebuild(expr, done, affected, [](const Expr& same) { return same; });
}

Expr substitute(const Expr& expr, const Exprs& variables, const Exprs& values) {
  ensure(variables.size() == values.size(), "one value for each variable");
  Substitution replacements;
  for (size_t i = 0; i < variables.size(); ++i) replacements.emplace(variables[i], values[i]);
  return substitute(expr, replacements);
}

Expr rewrite_loads(const Expr& expr, const std::function<Expr(const Expr&)>& change) {
  Substitution done;
  return rebuild(expr, done, [](const Expr& part) { return part.has_loads(); }, change);
}

std::optional<Expr> stride_along(const Expr& index, const Expr& variable) {
  if (!depends_on(index, variable)) return 0;
  const auto [factor, rest] = Polynomial(index).divide(Polynomial(variable));
  Expr stride = factor.to_expr();
  if (depends_on(stride, variable) || depends_on(rest.to_expr(), variable)) return std::nullopt;
  return stride;
}

std::optional<Integers> distances_along(const Expr& index, const Expr& variable, int64_t count) {
  const Expr first = substitute(index, {{variable, 0}});
  Integers distances{0};
  for (int64_t step = 1; step < count; ++step) {
    const auto distance = (substitute(index, {{variable, step}}) - first).as_integer();
    if (!distance) return std::nullopt;
    distances.push_back(*distance);
  }
  return distances;
}

}  // namespace tenon
