// Each point of a formula owes each element that it loads the point's adjoint times a derivative.
// Where the points that load an element can be solved for, the element sums what they owe. That
// turns a broadcast into a sum, a product into products, and a convolution into its transpose.
// Otherwise, as for a gather, the points scatter what they owe.

#include <cmath>

#include "gradient/derivative.h"
#include "gradient/preimage.h"
#include "gradient/tape.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "ops/scatter.h"
#include "support/ranges.h"

namespace tenon::gradient {
namespace {

/// What a point owes is `share * slope`.
struct Debt {
  Exprs axes;
  Exprs indices;
  Expr share;
  Expr slope;
};

/// The adjoint of one term of a reduction, or of a map's body.
Expr share_of_term(Builder& b, const Formula& formula, const Expr& term, Value result,
                   Value adjoint) {
  const Exprs at = positions_of(formula.axes);
  const DType type = term.type();
  Expr whole = b.load(adjoint, at);
  if (!formula.is_reduction() || formula.reducer == Reducer::Sum) return whole;
  const auto reduced = [&](Reducer reducer, const Expr& body) {
    const Value value = b.reduce(
        reducer, extents_of(formula.axes), extents_of(formula.reduce_axes),
        [&](const Exprs& own, const Exprs& over) {
          return substitute(body, concat(formula.axes, formula.reduce_axes), concat(own, over));
        });
    return b.load(value, at);
  };
  if (formula.reducer != Reducer::Product) {
    // Terms that tie share evenly.
    const Expr wins = equal(term, b.load(result, at)) | is_nan(term);
    return select(wins, whole / reduced(Reducer::Sum, cast(type, wins)), 0);
  }
  // The product of the other terms, found without dividing by a zero.
  const Expr is_zero = equal(term, 0);
  const Expr other_zeros = reduced(Reducer::Sum, cast(type, is_zero)) - cast(type, is_zero);
  const Expr nonzero = select(is_zero, 1, term);
  return select(other_zeros > 0, 0, whole * reduced(Reducer::Product, nonzero) / nonzero);
}

Value collect(Builder& b, const Debt& debt, const Preimage& preimage, const Exprs& element) {
  const Expr zero = real(debt.slope.type(), 0);
  const Expr share = substitute(debt.share, preimage.solved);
  const Expr slope = substitute(debt.slope, preimage.solved);
  // A product of two views stays one, for the contraction template.
  const Expr owed = slope == debt.slope && slope.is(Kind::Load)
                        ? guarded(preimage.exists, share, zero) * slope
                        : guarded(preimage.exists, share * slope, zero);
  return b.reduce(Reducer::Sum, extents_of(element), extents_of(preimage.free),
                  [&](const Exprs& at, const Exprs& over) {
                    return substitute(owed, concat(element, preimage.free), concat(at, over));
                  });
}

Value scatter(Builder& b, const Debt& debt, const TensorType& type) {
  // The last axes move as whole rows, if they are read as they are.
  Exprs points = debt.axes;
  Exprs row;
  Exprs indices = debt.indices;
  while (!indices.empty() && !points.empty() && indices.back() == points.back() &&
         points.back().extent() == type.shape[indices.size() - 1] &&
         !contains(variables_in(take(indices, indices.size() - 1)), points.back())) {
    row.insert(row.begin(), points.back());
    points.pop_back();
    indices.pop_back();
  }
  const Shape rows = take(type.shape, indices.size());
  const Shape updates{product(extents_of(points)), product(extents_of(row))};
  const auto at_point = [&](const Expr& expr, const Exprs& at) {
    return substitute(
        expr, concat(points, row),
        concat(unflatten(at[0], extents_of(points)), unflatten(at[1], extents_of(row))));
  };
  const Value targets = b.compute({updates[0]}, [&](const Exprs& at) {
    return cast(DType::Int64, at_point(flatten(indices, rows), {at[0], 0}));
  });
  const Value owed =
      b.compute(updates, [&](const Exprs& at) { return at_point(debt.share * debt.slope, at); });
  const Value zeros = ops::zeros_of(b, type.dtype, {product(rows), updates[1]});
  return b(ops::Reshape{type.shape},
           {ops::scatter_rows(b, zeros, targets, owed, ops::ScatterReduction::Add)});
}

/// Where a load takes place: elsewhere, the loads within its indices may lie outside their tensors.
Expr reached_when(const Expr& expr, const Expr& access) {
  if (expr == access) return boolean(true);
  if (!contains(loads_in(expr), access)) return boolean(false);
  Expr result = boolean(false);
  for (size_t i = 0; i < expr.operands().size(); ++i) {
    Expr own = reached_when(expr.operand(i), access);
    if (expr.is(Kind::Guarded) && i > 0)
      own = guarded(i == 1 ? expr.operand(0) : !expr.operand(0), own, boolean(false));
    result = result | own;
  }
  return result;
}

}  // namespace

Values through_formula(Builder& b, const Step& step, const Formula& formula) {
  const auto position_of = [&](const Expr& access) {
    return static_cast<size_t>(std::ranges::find(step.node.inputs, Value{access.source()}) -
                               step.node.inputs.begin());
  };
  const auto copied = [&](const Expr& expr) {
    return rewrite_loads(expr, [&](const Expr& access) {
      return b.load(step.inputs[position_of(access)], access.operands());
    });
  };
  const Expr share =
      share_of_term(b, formula, copied(formula.body), step.outputs[0], step.adjoints[0]);
  Values adjoints(step.inputs.size());
  for (const Expr& access : loads_in(formula.body)) {
    const size_t input = position_of(access);
    const Expr slope = step.wanted[input] ? derivative(formula.body, access) : Expr();
    if (!slope.defined()) continue;
    const TensorType type = b.type(step.inputs[input]);
    Debt debt{concat(formula.axes, formula.reduce_axes), map(access.operands(), copied),
              cast(type.dtype, share), cast(type.dtype, copied(slope))};
    if (!formula.is_reduction() && debt.slope.has_loads()) {
      // A value that the loss does not use owes nothing, even where its slope is infinite or NaN.
      debt.slope = select(equal(debt.share, 0) & !(abs(debt.slope) < real(type.dtype, HUGE_VAL)), 0,
                          debt.slope);
    }
    const Exprs element = make_axes("e", type.shape);
    Value owed;
    if (const auto preimage =
            find_preimage(debt.axes, debt.indices, positions_of(element), type.shape)) {
      owed = collect(b, debt, *preimage, element);
    } else {
      const Expr is_reached = copied(reached_when(formula.body, access));
      for (Expr& index : debt.indices) {
        if (index.has_loads()) index = guarded(is_reached, index, 0);
      }
      debt.share = select(is_reached, debt.share, 0);
      owed = scatter(b, debt, type);
    }
    adjoints[input] = add_adjoints(b, adjoints[input], owed);
  }
  return adjoints;
}

}  // namespace tenon::gradient
