#include "ops/quantization.h"

#include "expr/narrow.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "support/error.h"

namespace tenon::ops {
namespace {

/// Rounds `x` to the precision of `type`, and widens it again to a type that has arithmetic.
Expr rounded_to(DType type, const Expr& x) { return cast(wide_type(type), cast(type, x)); }

Expr saturated_integer(DType type, const Expr& x) {
  const int64_t count = int64_t{1} << info(type).bits;
  const int64_t lowest = is_signed(wide_type(type)) ? -count / 2 : 0;
  return cast(type, cast(DType::Int32, clamp(x, lowest, lowest + count - 1)));
}

/// Computes `x - zero`. Integers over 16 bits are subtracted exactly, before the cast to `type`.
Expr difference(const Expr& x, const Expr& zero, DType type) {
  const DType exact = is_integer(x.type()) && info(x.type()).bits > 16 ? DType::Int64 : type;
  return cast(type, cast(exact, x) - cast(exact, zero));
}

}  // namespace

Value Quantize::define(Builder& b, const Values& inputs) const {
  const bool to_integer = is_integer(wide_type(to));
  if (to == DType::Bool || info(to).bits > (to_integer ? 16 : 8)) {
    model_error("it cannot quantize to {}", to);
  }
  if (!is_float(wide_type(precision))) model_error("it cannot divide in {}", precision);
  const bool has_zero = inputs.size() > 2;
  if (has_zero && b.dtype(inputs[2]) != to) {
    model_error("the zero point is {}, but the result is {}", b.dtype(inputs[2]), to);
  }
  return map_elements(b, inputs, [&](const Exprs& x) {
    Expr value = rounded_to(precision, rounded_to(precision, x[0]) / rounded_to(precision, x[1]));
    if (to_integer) value = unary(Kind::Round, value);
    if (has_zero) value = value + cast(value.type(), x[2]);
    return to_integer ? saturated_integer(to, value) : narrow(to, value, {saturate});
  });
}

Value Dequantize::define(Builder& b, const Values& inputs) const {
  if (!is_float(wide_type(to))) model_error("it makes floats, not {}", to);
  const DType type = wide_type(to);
  if (inputs.size() > 2) common_type(b, {inputs[0], inputs[2]});
  return map_elements(b, inputs, [&](const Exprs& x) {
    return cast(
        to, (x.size() > 2 ? difference(x[0], x[2], type) : cast(type, x[0])) * cast(type, x[1]));
  });
}

Value centered(Builder& b, Value x, Value zero, DType type) {
  if (!zero.defined()) return b(Cast{type}, {x});
  common_type(b, {x, zero});
  return map_elements(b, {x, zero},
                      [&](const Exprs& one) { return difference(one[0], one[1], type); });
}

}  // namespace tenon::ops
