// Between two quantised layers lie a scale, a bias, perhaps a residual, a division and a rounding.
// This pass makes them a multiply-add for each integer, and a rounding that takes no conversion.

#include <cfloat>
#include <cmath>

#include "expr/approximate.h"
#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

constexpr DType kType = DType::Float32;

/// `clamp(round(steps) + zero, low, high)`, as `ops::Quantize` computes it.
struct Rounding {
  Expr steps;
  Expr zero;
  Expr low;
  Expr high;
};

std::optional<Rounding> as_rounding(const Expr& rounded_int) {
  constexpr double kWidest = 1 << 16;
  const auto is_limit = [&](const Expr& x, Kind kind) {
    const double limit = x.is(kind) ? x.operand(1).as_real().value_or(NAN) : NAN;
    return std::abs(limit) <= kWidest && limit == std::floor(limit);
  };
  if (!rounded_int.is(Kind::Cast) || rounded_int.type() != DType::Int32) return std::nullopt;
  const Expr& capped = rounded_int.operand(0);
  if (capped.type() != kType || !is_limit(capped, Kind::Min) ||
      !is_limit(capped.operand(0), Kind::Max))
    return std::nullopt;
  const Expr& sum = capped.operand(0).operand(0);
  const Expr& rounded = sum.is(Kind::Add) ? sum.operand(0) : sum;
  Expr zero = sum.is(Kind::Add) ? sum.operand(1) : real(kType, 0);
  const double constant = zero.as_real().value_or(NAN);
  if (const auto stored = quantized_view_of(zero);
      stored && zero.is(Kind::Cast) && is_integer(stored->codes.type())) {
    zero = stored->codes;
  } else if (!(std::abs(constant) <= kWidest) || constant != std::floor(constant)) {
    return std::nullopt;
  }
  if (!rounded.is(Kind::Round)) return std::nullopt;
  return Rounding{rounded.operand(0), cast(DType::Int32, zero), capped.operand(0).operand(1),
                  capped.operand(1)};
}

/// A sum of integers times gains, and an offset. Gains and offset are fixed.
struct Linear {
  using Term = std::pair<Expr, Expr>;

  std::vector<Term> terms;
  Expr offset = real(kType, 0);
  /// Whether a term has a scale, and so was rounded before the division anyway.
  bool is_scaled = false;
};

class Requantizer {
 public:
  Requantizer(Editor& editor, const Formula& formula)
      : editor_(editor), axes_(concat(formula.axes, formula.reduce_axes)) {}

  Expr rewrite(const Expr& expr) {
    Substitution done;
    for (const Expr& part : subexpressions({expr})) {
      const auto operands = map(part.operands(), [&](const Expr& one) { return done.at(one); });
      const Expr same = operands.empty() ? part : with_operands(part, operands);
      done[part] = fold_rounding(same).value_or(same);
    }
    return done.at(expr);
  }

 private:
  std::optional<Expr> fold_rounding(const Expr& rounded_int) {
    constexpr double kFarBelow = -(1 << 21);
    const auto rounding = as_rounding(rounded_int);
    if (!rounding) return std::nullopt;
    visits_ = 0;
    const auto folded = scaled(rounding->steps, real(kType, 1));
    // A NaN comes out as the lowest code, and must be 0.
    if (!folded && rounding->low.as_real() != 0) return std::nullopt;
    Expr steps = folded.value_or(rounding->steps);
    Expr least = real(kType, kFarBelow);
    // A ReLU's own limit serves as well.
    if (folded && steps.is(Kind::Max) && steps.operand(1).as_real() > kFarBelow) {
      least = steps.operand(1);
      steps = Expr(steps.operand(0));
    }
    // Too large a number still gives too large a code.
    const Expr code =
        rounded_into_bits(select(least < steps, steps, least)) + (rounding->zero - kBitsOfZero);
    return clamp(code, cast(DType::Int32, rounding->low), cast(DType::Int32, rounding->high));
  }

  bool is_positive(const Expr& x) {
    return is_parameter(x) &&
           editor_.uniform(axes_, (x >= real(kType, FLT_MIN)) & (x <= real(kType, FLT_MAX))).is_true();
  }

  /// `x * gain`, for a positive gain, if `x` is linear in integers, perhaps with a clamp around it.
  std::optional<Expr> scaled(const Expr& x, const Expr& gain) {
    const bool is_by_constant = is_binary(x.kind()) && x.operand(1).is_constant();
    if (x.is(Kind::Div) && is_positive(x.operand(1)))
      return scaled(x.operand(0), gain / x.operand(1));
    if (is_by_constant && (x.is(Kind::Min) || x.is(Kind::Max))) {
      const auto inner = scaled(x.operand(0), gain);
      if (!inner) return std::nullopt;
      const Expr limit = editor_.hoist(axes_, editor_.uniform(axes_, x.operand(1) * gain));
      return binary(x.kind(), *inner, limit);
    }
    Linear linear;
    if (!collect(x, gain, linear) || !linear.is_scaled) return std::nullopt;
    const auto is_finite = [&](const Expr& one) {
      return editor_.uniform(axes_, abs(one) < real(kType, HUGE_VAL)).is_true();
    };
    if (!std::ranges::all_of(concat(map(linear.terms, &Linear::Term::second), {linear.offset}),
                             is_finite))
      return std::nullopt;
    Expr result = editor_.hoist(axes_, linear.offset);
    for (const auto& [term, factor] : linear.terms)
      result = mul_add(term, editor_.hoist(axes_, factor), result);
    return result;
  }

  bool collect(const Expr& x, const Expr& gain, Linear& linear) {
    constexpr int kMostVisits = 64;
    if (++visits_ > kMostVisits) return false;
    if (is_parameter(x)) {
      linear.offset = linear.offset + x * gain;
      return true;
    }
    if (holds_integer(x)) {
      linear.terms.emplace_back(x, gain);
      return true;
    }
    if (!is_binary(x.kind())) return false;
    const Expr& a = x.operand(0);
    const Expr& b = x.operand(1);
    switch (x.kind()) {
      case Kind::Add: return collect(a, gain, linear) && collect(b, gain, linear);
      case Kind::Sub: return collect(a, gain, linear) && collect(b, -gain, linear);
      case Kind::Mul:
        linear.is_scaled = true;
        if (is_parameter(a)) return collect(b, gain * a, linear);
        return is_parameter(b) && collect(a, gain * b, linear);
      case Kind::Div: return is_parameter(b) && collect(a, gain / b, linear);
      default: return false;
    }
  }

  /// Whether `x` is fixed, and has few enough values to be one for each channel.
  bool is_parameter(const Expr& x) const {
    constexpr int64_t kMostChannels = 1 << 16;
    const Formula formula{axes_of(x, axes_), x};
    return editor_.is_fixed(formula) &&
           product(extents_of(formula.axes)).bounds().high <= kMostChannels;
  }

  /// Whether `x` is an integer held in a float: a code, or the result of a contraction of codes.
  bool holds_integer(const Expr& x) const {
    const auto sums_codes = [&](const Expr& access) {
      const Formula* sum = editor_.producer(access);
      const auto term = sum != nullptr ? sum->contraction() : std::nullopt;
      return term && term->lhs.is_widened() && is_integer(term->lhs.view.type());
    };
    if (x.is(Kind::Load)) return sums_codes(x);
    return x.is(Kind::Cast) && is_integer(x.operand(0).type()) &&
           (byte_size(x.operand(0).type()) == 1 || std::ranges::any_of(loads_in(x), sums_codes));
  }

  Editor& editor_;
  Exprs axes_;
  int visits_ = 0;
};

}  // namespace

Graph fold_requantization(Graph graph, ConstantCache& constant_cache) {
  return Editor::run(std::move(graph), constant_cache,
                     [](Editor& editor, Formula formula) -> std::optional<Formula> {
                       const auto rounds = [](const Expr& part) {
                         return as_rounding(part).has_value();
                       };
                       if (std::ranges::none_of(subexpressions({formula.body}), rounds) ||
                           editor.is_fixed(formula))
                         return std::nullopt;
                       formula.body = Requantizer(editor, formula).rewrite(formula.body);
                       return formula;
                     });
}

}  // namespace tenon
