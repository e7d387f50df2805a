#include "import/safe_loads.h"

#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// A value that several arms share is checked in each, which can double with every level.
constexpr int kMostArms = 4096;

/// Conditions that all hold where `condition` has the value `truth`.
Exprs facts_from(const Expr& condition, bool truth) {
  if (condition.is(Kind::Not)) return facts_from(condition.operand(0), !truth);
  if (!condition.is(truth ? Kind::And : Kind::Or)) return {truth ? condition : !condition};
  return concat(facts_from(condition.operand(0), truth), facts_from(condition.operand(1), truth));
}

/// The slack of an index comparison, which is non-negative just where it holds, or else undefined.
Expr slack_of(const Expr& test) {
  if ((!test.is(Kind::Less) && !test.is(Kind::LessEqual)) || test.operand(0).type() != DType::Index)
    return {};
  return test.operand(1) - test.operand(0) - (test.is(Kind::Less) ? 1 : 0);
}

bool implies(const Expr& fact, const Expr& test) {
  if (fact == test || fact.has_loads() || test.has_loads()) return fact == test;
  const Expr known = slack_of(fact);
  const Expr wanted = slack_of(test);
  return known.defined() && wanted.defined() && (known <= wanted).is_true();
}

/// The least and greatest values of `index`, if it is linear in the axes.
std::optional<Exprs> extremes_of(const Expr& index, const Exprs& axes) {
  if (index.has_loads()) return std::nullopt;
  Exprs extremes(2, substitute(index, axes, Exprs(axes.size(), 0)));
  for (const Expr& one : axes) {
    const auto stride = stride_along(index, one);
    if (!stride || depends_on_any(*stride, axes)) return std::nullopt;
    extremes[0] = extremes[0] + min(*stride, 0) * (one.extent() - 1);
    extremes[1] = extremes[1] + max(*stride, 0) * (one.extent() - 1);
  }
  return extremes;
}

/// The state that the arms of one formula share.
struct Common {
  Builder& b;
  const Exprs& axes;
  /// The rewritten expressions whose loads are in range everywhere.
  Substitution safe;
  int arms = 0;
};

/// Rewrites one arm of a guard, given the conditions that hold there.
class Arm {
 public:
  explicit Arm(Common& common, const Arm* parent = nullptr, Exprs facts = {})
      : common_(common),
        b_(common.b),
        axes_(common.axes),
        parent_(parent),
        facts_(std::move(facts)) {
    if (++common.arms <= kMostArms) return;
    unsupported(
        "its uses of te.where nest in too many ways: give a shared value a compute of its own");
  }

  Expr rewrite(const Expr& expr) {
    if (!expr.has_loads()) return expr;
    if (const auto known = common_.safe.find(expr); known != common_.safe.end())
      return known->second;
    for (const Arm* arm = this; arm != nullptr; arm = arm->parent_) {
      if (const auto known = arm->done_.find(expr); known != arm->done_.end()) return known->second;
    }
    const Expr result = expr.is(Kind::Guarded) ? rewrite_guard(expr) : rewrite_operation(expr);
    return (is_safe(expr) ? common_.safe : done_)[expr] = result;
  }

 private:
  /// Whether every load in `expr` is in range everywhere. Its operands are already rewritten.
  bool is_safe(const Expr& expr) const {
    for (size_t i = 0; i < expr.operands().size(); ++i) {
      const Expr& operand = expr.operand(i);
      if (operand.has_loads() && !common_.safe.contains(operand)) return false;
      if (expr.is(Kind::Load) &&
          !b_.resolve(in_range(operand, b_.shape(Value{expr.source()})[i])).is_true())
        return false;
    }
    return true;
  }

  Expr rewrite_operation(const Expr& expr) {
    const Exprs operands = map(expr.operands(), [&](const Expr& one) { return rewrite(one); });
    return expr.is(Kind::Load) ? safe_load({expr.source()}, operands)
                               : with_operands(expr, operands);
  }

  Expr rewrite_guard(const Expr& guard) {
    const Expr condition = rewrite(guard.operand(0));
    Arm taken(common_, this, concat(facts_, facts_from(condition, true)));
    Arm other(common_, this, concat(facts_, facts_from(condition, false)));
    const Expr first = taken.rewrite(guard.operand(1));
    const Expr second = other.rewrite(guard.operand(2));
    if (!taken.needs_facts_ && !other.needs_facts_) return select(condition, first, second);
    needs_facts_ = true;
    // Padding is recognised with its load in the first arm.
    return taken.needs_facts_ ? guarded(condition, first, second)
                              : guarded(all_of(facts_from(condition, false)), second, first);
  }

  Expr safe_load(Value tensor, const Exprs& indices) {
    const Shape shape = b_.shape(tensor);
    Expr safe = boolean(true);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Message message("an index is out of range for axis {} of {}", axis, shape);
      const Exprs tests = conjuncts(b_.resolve(in_range(indices[axis], shape[axis])));
      const Exprs open = filter(tests, [&](const Expr& test) {
        return std::ranges::none_of(facts_, [&](const Expr& x) { return implies(x, test); });
      });
      needs_facts_ |= open != tests;
      if (open.empty()) continue;
      if (const auto ends = facts_.empty() ? extremes_of(indices[axis], axes_) : std::nullopt) {
        b_.require(is_empty(axes_) | (((*ends)[0] >= 0) & ((*ends)[1] < shape[axis])), message);
      } else {
        assert_everywhere(all_of(open), message);
        safe = safe & all_of(open);
      }
    }
    return guarded(safe, b_.load(tensor, indices), integer(b_.dtype(tensor), 0));
  }

  void assert_everywhere(Expr holds, const Message& message) {
    // A fact may hold loads too, so each is guarded by the facts before it.
    for (size_t i = facts_.size(); i-- > 0;) holds = guarded(facts_[i], holds, boolean(true));
    const Exprs used = filter(axes_, [&](const Expr& one) { return depends_on(holds, one); });
    holds = holds | is_empty(filter(axes_, [&](const Expr& one) { return !contains(used, one); }));
    b_.require_everywhere(
        extents_of(used), [&](const Exprs& at) { return substitute(holds, used, at); }, message);
  }

  static Expr is_empty(const Exprs& axes) {
    Expr result = boolean(false);
    for (const Expr& one : axes) result = result | equal(one.extent(), 0);
    return result;
  }

  Common& common_;
  Builder& b_;
  const Exprs& axes_;
  const Arm* parent_;
  Exprs facts_;
  bool needs_facts_ = false;
  Substitution done_;
};

}  // namespace

Expr with_safe_loads(Builder& b, const Expr& body, const Exprs& axes) {
  Common common{b, axes};
  return Arm(common).rewrite(body);
}

}  // namespace tenon
