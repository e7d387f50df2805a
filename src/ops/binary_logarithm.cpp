#include "ops/binary_logarithm.h"

#include <numbers>

#include "ops/broadcast.h"

namespace tenon::ops {

Value BinaryLogarithm::define(Builder& b, const Values& inputs) {
  constexpr int kFractionBits = 23;
  return map_elements(b, inputs, [](const Exprs& each) {
    const Expr& x = each[0];
    const Expr near = log(x) * real(x.type(), std::numbers::log2e);
    // A denormal is scaled, so that its leading bit leaves the fraction.
    const Expr bits = bitcast(DType::Int32, select(x < 1, x * (1 << kFractionBits), x));
    return select(equal(bits & ((1 << kFractionBits) - 1), 0), unary(Kind::Round, near), near);
  });
}

}  // namespace tenon::ops
