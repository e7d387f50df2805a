#include "ops/surrogate.h"

#include "ops/checks.h"
#include "ops/operands.h"

namespace tenon::ops {

Value Surrogate::define(Builder& b, const Values& inputs) {
  common_type(b, inputs);
  if (inputs.size() > 1) expect_shape(b, inputs[1], b.shape(inputs[0]), "the surrogate");
  // Returning the input itself would leave no node to differentiate. Inlining removes this copy.
  return b.compute(b.shape(inputs[0]), [&](const Exprs& at) { return b.load(inputs[0], at); });
}

}  // namespace tenon::ops
