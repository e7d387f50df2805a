// Between two quantised layers lie a scale, a bias, perhaps a residual, a division and a rounding.
// This pass makes them a multiply-add for each integer, one clamp, and a rounding that takes no
// conversion. Among the quantiser's layers, which need not round as any model says, it also merges
// the scales and biases of floats.

#include <cfloat>
#include <cmath>
#include <unordered_set>

#include "expr/approximate.h"
#include "expr/arithmetic.h"
#include "expr/scalar.h"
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

/// A sum of terms times gains, and an offset. Gains and offset are fixed.
struct Linear {
  using Term = std::pair<Expr, Expr>;

  std::vector<Term> terms;
  Expr offset = real(kType, 0);
  /// Whether a term has a scale, and so was rounded before the division anyway.
  bool is_scaled = false;
  bool has_float = false;
};

/// Whether `access` reads the result of a contraction of codes.
bool sums_codes(const Editor& editor, const Expr& access) {
  const Formula* sum = editor.producer(access);
  const auto term = sum != nullptr ? sum->contraction() : std::nullopt;
  return term && !term->lhs.is_plain() && is_integer(term->lhs.view.type());
}

bool reads_sum_of_codes(const Editor& editor, const Expr& expr) {
  return std::ranges::any_of(loads_in(expr),
                             [&](const Expr& access) { return sums_codes(editor, access); });
}

class Requantizer {
 public:
  Requantizer(Editor& editor, const Formula& formula, bool folds_floats)
      : editor_(editor),
        axes_(concat(formula.axes, formula.reduce_axes)),
        folds_floats_(folds_floats) {}

  Expr rewrite(const Expr& expr) {
    Substitution done;
    for (const Expr& part : subexpressions({expr})) {
      const auto operands = map(part.operands(), [&](const Expr& one) { return done.at(one); });
      const Expr same = operands.empty() ? part : with_operands(part, operands);
      done[part] = fold(same);
    }
    return done.at(expr);
  }

 private:
  Expr fold(const Expr& x) {
    if (x.is(Kind::Add)) return fold_bias(x);
    if (!x.is(Kind::Cast) || x.type() != kType) return fold_rounding(x).value_or(x);
    // A code that is dequantised at once need never be an integer.
    const Expr& stored = x.operand(0);
    const auto code = stored.is(Kind::Cast) ? codes_.find(stored.operand(0)) : codes_.end();
    if (code == codes_.end() || !is_integer(stored.type())) return x;
    const scalar::IntegerType type(stored.type());
    if (!Interval{type.lowest(), type.highest()}.contains(code->second.range)) return x;
    return *integers_.insert(code->second.as_float).first;
  }

  Expr fold_bias(const Expr& sum) {
    if (!folds_floats_ || sum.type() != kType || !reads_sum_of_codes(editor_, sum)) return sum;
    visits_ = 0;
    takes_floats_ = false;
    return scaled(sum, real(kType, 1)).value_or(sum);
  }

  std::optional<Expr> fold_rounding(const Expr& rounded_int) {
    const auto rounding = as_rounding(rounded_int);
    if (!rounding) return std::nullopt;
    // A NaN must give the code 0, and here gives the lowest. A sum of integers is never a NaN.
    const bool serves_nan = rounding->low.as_real() == 0;
    visits_ = 0;
    // The quantiser multiplies by a gain, where a quantised model divides by its scale.
    takes_floats_ = folds_floats_ && serves_nan && rounding->steps.is(Kind::Mul);
    const auto folded = scaled(rounding->steps, real(kType, 1));
    if (!folded && !serves_nan) return std::nullopt;
    Expr steps = folded.value_or(rounding->steps);
    Expr low = rounding->low - cast(kType, rounding->zero);
    Expr high = rounding->high - cast(kType, rounding->zero);
    // An activation's clamp merges with that of the codes.
    for (; folded && is_clamp(steps) && is_parameter(low); steps = Expr(steps.operand(0))) {
      const Expr limit = as_parameter(clamp(steps.operand(1), low, high));
      (steps.is(Kind::Min) ? high : low) = limit;
    }
    steps = select(low < steps, steps, low);
    const Expr bits = rounded_into_bits(select(steps < high, steps, high));
    Expr code = bits + (rounding->zero - kBitsOfZero);
    const auto limit = [](const Expr& x) { return static_cast<int64_t>(x.as_real().value_or(0)); };
    codes_[code] = {bitcast(kType, bits) - bitcast(kType, kBitsOfZero - rounding->zero),
                    {limit(rounding->low), limit(rounding->high)}};
    return code;
  }

  bool is_clamp(const Expr& x) const {
    return (x.is(Kind::Min) || x.is(Kind::Max)) && is_parameter(x.operand(1));
  }

  Expr as_parameter(const Expr& x) { return editor_.hoist(axes_, editor_.uniform(axes_, x)); }

  bool is_positive(const Expr& x) {
    return is_parameter(x) &&
           editor_.uniform(axes_, (x >= real(kType, FLT_MIN)) & (x <= real(kType, FLT_MAX)))
               .is_true();
  }

  /// `x * gain`, for a positive gain, if `x` is linear, perhaps with a clamp around it.
  std::optional<Expr> scaled(const Expr& x, const Expr& gain) {
    if (x.is(Kind::Div) && is_positive(x.operand(1)))
      return scaled(x.operand(0), gain / x.operand(1));
    for (size_t i = 0; takes_floats_ && x.is(Kind::Mul) && i < 2; ++i) {
      if (is_positive(x.operand(i))) return scaled(x.operand(1 - i), gain * x.operand(i));
    }
    if (is_clamp(x) && x.operand(1).is_constant()) {
      const auto inner = scaled(x.operand(0), gain);
      if (!inner) return std::nullopt;
      return binary(x.kind(), *inner, as_parameter(x.operand(1) * gain));
    }
    Linear linear;
    if (!collect(x, gain, linear) || !(linear.is_scaled || takes_floats_)) return std::nullopt;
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
    if (integers_.contains(x)) {
      linear.terms.emplace_back(x, gain);
      return true;
    }
    if (x.is(Kind::MulAdd) && is_parameter(x.operand(1))) {
      linear.is_scaled = true;
      return collect(x.operand(0), gain * x.operand(1), linear) &&
             collect(x.operand(2), gain, linear);
    }
    if (is_binary(x.kind())) {
      const Expr& a = x.operand(0);
      const Expr& b = x.operand(1);
      if (x.is(Kind::Add)) return collect(a, gain, linear) && collect(b, gain, linear);
      if (x.is(Kind::Sub)) return collect(a, gain, linear) && collect(b, -gain, linear);
      if (x.is(Kind::Div) && is_parameter(b)) return collect(a, gain / b, linear);
      if (x.is(Kind::Mul) && (is_parameter(a) || is_parameter(b))) {
        linear.is_scaled = true;
        return is_parameter(a) ? collect(b, gain * a, linear) : collect(a, gain * b, linear);
      }
    }
    linear.terms.emplace_back(x, gain);
    // Two floats might cancel, and must do so before they are scaled.
    return holds_integer(x) || (takes_floats_ && !std::exchange(linear.has_float, true));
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
    if (x.is(Kind::Load)) return sums_codes(editor_, x);
    return x.is(Kind::Cast) && is_integer(x.operand(0).type()) &&
           (byte_size(x.operand(0).type()) == 1 || reads_sum_of_codes(editor_, x));
  }

  Editor& editor_;
  Exprs axes_;
  bool folds_floats_;
  struct Code {
    Expr as_float;
    Interval range;
  };
  /// The roundings that have been folded, by their int32 results, and those taken as floats.
  std::unordered_map<Expr, Code> codes_;
  std::unordered_set<Expr> integers_;
  int visits_ = 0;
  /// Whether one term of the sum being collected may be any float, and not only an integer.
  bool takes_floats_ = false;
};

}  // namespace

Graph fold_requantization(Graph graph, ConstantCache& constant_cache, bool folds_floats) {
  return Editor::run(
      std::move(graph), constant_cache,
      [&](Editor& editor, Formula formula) -> std::optional<Formula> {
        const auto rounds = [](const Expr& part) { return as_rounding(part).has_value(); };
        if ((std::ranges::none_of(subexpressions({formula.body}), rounds) &&
             !reads_sum_of_codes(editor, formula.body)) ||
            editor.is_fixed(formula))
          return std::nullopt;
        formula.body = Requantizer(editor, formula, folds_floats).rewrite(formula.body);
        return formula;
      });
}

}  // namespace tenon
