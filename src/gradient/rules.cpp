// Explicit gradient rules, for the primitives, which have no formulas, and for operators whose
// formulas would give a gradient that is slow, imprecise or wrong at a kink.

#include "gradient/derivative.h"
#include "gradient/tape.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/indices.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/operands.h"
#include "ops/reduction.h"
#include "ops/scan.h"
#include "ops/scatter.h"
#include "ops/surrogate.h"
#include "ops/window.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::gradient {
namespace {

using ops::UnaryFunction;

/// Computes the adjoint of a unary operator's input `x`, given its result `y` and the adjoint of
/// `y`.
using Rule = std::function<Value(Builder& b, Value x, Value y, Value adjoint)>;

Value logistic(Builder& b, Value x) { return apply(b, UnaryFunction::Sigmoid, x); }

Value chained(Builder& b, Value adjoint, Value slope) {
  return ops::map_elements(b, {adjoint, slope},
                           [](const Exprs& each) { return chain_product(each[0], each[1]); });
}

Rule rule_for(UnaryFunction function) {
  switch (function) {
    case UnaryFunction::Relu:
      return [](Builder& b, Value, Value y, Value adjoint) {
        return ops::map_elements(
            b, {y, adjoint}, [](const Exprs& each) { return select(each[0] <= 0, 0, each[1]); });
      };
    case UnaryFunction::Sign: return [](Builder&, Value, Value, Value) { return Value{}; };
    case UnaryFunction::Softplus:
      return [](Builder& b, Value x, Value, Value adjoint) {
        return chained(b, adjoint, logistic(b, x));
      };
    case UnaryFunction::Mish:
      return [](Builder& b, Value x, Value, Value adjoint) {
        const Value gate = apply(b, UnaryFunction::Tanh, apply(b, UnaryFunction::Softplus, x));
        return ops::map_elements(b, {x, gate, logistic(b, x), adjoint}, [](const Exprs& each) {
          return chain_product(each[3], each[1] + each[0] * each[2] * (1 - each[1] * each[1]));
        });
      };
    default: return {};
  }
}

Rule rule_for(const ops::Softmax& softmax) {
  return [softmax](Builder& b, Value, Value y, Value adjoint) {
    const ops::Reduce sum{Reducer::Sum, softmax.axes};
    if (softmax.logarithm)
      return ops::sub(b, adjoint, chained(b, b(sum, {adjoint}), apply(b, UnaryFunction::Exp, y)));
    return chained(b, ops::sub(b, adjoint, b(sum, {chained(b, adjoint, y)})), y);
  };
}

/// Max pooling passes a window's adjoint to its first largest element.
Rule rule_for(const ops::Pool& pool) {
  if (pool.kind != ops::PoolKind::Max) return {};
  return [pool](Builder& b, Value x, Value y, Value adjoint) {
    const Value winners = ops::to_vector(b, b(ops::MaxPoolPositions{pool}, {x, y}));
    const Value zeros = ops::zeros_of(b, b.dtype(x), {product(b.shape(x)), 1});
    const Value updates = b(ops::Reshape{{product(b.shape(y)), 1}}, {adjoint});
    return b(ops::Reshape{b.shape(x)},
             {ops::scatter_rows(b, zeros, winners, updates, ops::ScatterReduction::Add)});
  };
}

Rule rule_for(ops::Cumulative scan) {
  if (scan.function != ops::ScanFunction::Sum) return {};
  scan.reverse = !scan.reverse;
  return [scan](Builder& b, Value, Value, Value adjoint) { return b(scan, {adjoint}); };
}

Rule rule_for(const Op& op) {
  if (const auto* unary = op.as<ops::Unary>()) return rule_for(unary->function);
  if (const auto* softmax = op.as<ops::Softmax>()) return rule_for(*softmax);
  if (const auto* pool = op.as<ops::Pool>()) return rule_for(*pool);
  if (const auto* scan = op.as<ops::Cumulative>()) return rule_for(*scan);
  if (op.as<ops::Surrogate>() != nullptr)
    return [](Builder&, Value, Value, Value adjoint) { return adjoint; };
  if (op.as<ops::Reshape>() == nullptr) return {};
  return [](Builder& b, Value x, Value, Value adjoint) {
    return b(ops::Reshape{b.shape(x)}, {adjoint});
  };
}

/// For each of a scatter's `rows`, the number of the last update that targets it.
Value last_updates(Builder& b, const Expr& rows, Value targets) {
  const Value numbers = b.compute({b.shape(targets)[0], 1},
                                  [](const Exprs& at) { return cast(DType::Int64, at[0]); });
  return ops::scatter_rows(b, ops::zeros_of(b, DType::Int64, {rows, 1}), targets, numbers);
}

}  // namespace

bool has_rule(const Op& op) { return rule_for(op) != nullptr; }

Values through_operator(Builder& b, const Step& step, const Op& op) {
  return {rule_for(op)(b, step.inputs[0], step.outputs[0], step.adjoints[0])};
}

Values through_primitive(Builder& b, const Step& step, const Primitive& primitive) {
  if (primitive.algorithm != Primitive::Algorithm::Scatter)
    unsupported("there is no gradient for this {}", primitive.algorithm);
  const bool adds = primitive.combine == primitive.operands[0] + primitive.operands[1];
  if (!adds && primitive.combine != primitive.operands[1])
    unsupported("a scatter has a gradient only if it replaces or adds");
  const Value adjoint = step.adjoints[0];
  const Value targets = step.inputs[1];
  const Shape updates = b.shape(step.inputs[2]);
  const Value last = adds ? Value{} : last_updates(b, b.shape(adjoint)[0], targets);
  const Value gathered = b.compute(updates, [&](const Exprs& at) {
    const Expr row = cast(DType::Index, b.load(targets, {at[0]}));
    Expr contribution = ops::guarded_load(b, adjoint, {row, at[1]});
    if (adds) return contribution;
    // An update that a later one replaces has no effect.
    return select(equal(ops::guarded_load(b, last, {row, 0}), cast(DType::Int64, at[0])),
                  contribution, 0);
  });
  return {adds
              ? adjoint
              : ops::scatter_rows(b, adjoint, targets, ops::zeros_of(b, b.dtype(adjoint), updates)),
          {},
          gathered};
}

}  // namespace tenon::gradient
