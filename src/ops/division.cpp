#include "ops/division.h"

#include "ops/broadcast.h"

namespace tenon::ops {
namespace {

/// Whether `holds` is known to be true of every element.
bool is_known_everywhere(const Builder& b, Value x, const std::function<Expr(const Expr&)>& holds) {
  constexpr int64_t kMostElements = 4096;
  const auto elements =
      product(b.shape(x)).bounds().high <= kMostElements ? b.contents(x) : std::nullopt;
  return elements &&
         std::ranges::all_of(*elements, [&](const Expr& one) { return holds(one).is_true(); });
}

}  // namespace

void require_divisors(Builder& b, Value divisor, const Shape& result) {
  const auto is_nonzero = [](const Expr& x) { return !equal(x, 0); };
  if (!is_integer(b.dtype(divisor)) || is_known_everywhere(b, divisor, is_nonzero)) return;
  const Expr is_empty = equal(product(result), 0);
  b.require_everywhere(
      b.shape(divisor), [&](const Exprs& at) { return is_nonzero(b.load(divisor, at)) | is_empty; },
      division_by_zero());
}

void require_integer_powers(Builder& b, Value base, Value exponent, const Shape& result) {
  const auto is_natural = [](const Expr& x) { return x >= 0; };
  if (!is_integer(b.dtype(base)) || !is_signed(b.dtype(exponent)) ||
      is_known_everywhere(b, exponent, is_natural))
    return;
  const auto holds = [&](const Exprs& at) {
    const auto element = [&](Value x) {
      return b.load(x, broadcast_indices(b.shape(x), result, at));
    };
    return is_natural(element(exponent)) | !equal(element(base), 0);
  };
  b.require_everywhere(result, holds, Message("the integer 0 is raised to a negative power"));
}

Message division_by_zero() { return Message("an integer is divided by zero"); }

}  // namespace tenon::ops
