// The gradient of a formula. Each point of the formula's iteration space contributes to the adjoint
// of each element that it loads: the point's own adjoint times a partial derivative. If the load's
// index map can be inverted, each element sums its contributions. That turns a broadcast into a
// sum, a matmul into matmuls, and a convolution into its transpose. Otherwise, as for a gather, the
// contributions are scatter-added.

#include <cmath>

#include "gradient/derivative.h"
#include "gradient/inverse_index_map.h"
#include "gradient/tape.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "ops/scatter.h"
#include "support/ranges.h"

namespace tenon::gradient {
namespace {

/// Each point of `axes` adds `term_adjoint * slope` to the adjoint of the element at `indices`.
struct Contribution {
  Exprs axes;
  Exprs indices;
  Expr term_adjoint;
  Expr slope;
  /// Whether a plain product can replace `chain_product`, as the slope is finite where unused.
  bool is_plain = false;
};

/// The adjoint of one term of a reduction, or of a map's body.
Expr adjoint_of_term(Builder& b, const Formula& formula, const Expr& term, Value result,
                     Value adjoint) {
  const Exprs at = positions_of(formula.axes);
  const DType type = term.type();
  Expr result_adjoint = b.load(adjoint, at);
  if (!formula.is_reduction() || formula.reducer == Reducer::Sum) return result_adjoint;
  const auto reduced = [&](Reducer reducer, const Expr& body) {
    const Value value = b.reduce(
        reducer, extents_of(formula.axes), extents_of(formula.reduce_axes),
        [&](const Exprs& own, const Exprs& over) {
          return substitute(body, concat(formula.axes, formula.reduce_axes), concat(own, over));
        });
    return b.load(value, at);
  };
  if (formula.reducer != Reducer::Product) {
    // In a minimum or maximum, tied terms split the adjoint evenly.
    const Expr wins = equal(term, b.load(result, at)) | is_nan(term);
    return select(wins, result_adjoint / reduced(Reducer::Sum, cast(type, wins)), 0);
  }
  // A product's slope is the product of the other terms, found here without dividing by zero.
  const Expr is_zero = equal(term, 0);
  const Expr other_zeros = reduced(Reducer::Sum, cast(type, is_zero)) - cast(type, is_zero);
  const Expr nonzero = select(is_zero, 1, term);
  return select(other_zeros > 0, 0,
                chain_product(result_adjoint, reduced(Reducer::Product, nonzero) / nonzero));
}

Value gather_sum(Builder& b, const Contribution& contribution, const InverseIndexMap& inverse,
                 const Exprs& element) {
  const Expr zero = real(contribution.slope.type(), 0);
  const Expr term_adjoint = substitute(contribution.term_adjoint, inverse.solved);
  const Expr slope = substitute(contribution.slope, inverse.solved);
  // A product of two views keeps that form, so that it is still a contraction.
  const Expr amount = contribution.is_plain && slope == contribution.slope && slope.is(Kind::Load)
                          ? guarded(inverse.exists, term_adjoint, zero) * slope
                          : guarded(inverse.exists,
                                    contribution.is_plain ? term_adjoint * slope
                                                          : chain_product(term_adjoint, slope),
                                    zero);
  return b.reduce(Reducer::Sum, extents_of(element), extents_of(inverse.free),
                  [&](const Exprs& at, const Exprs& over) {
                    return substitute(amount, concat(element, inverse.free), concat(at, over));
                  });
}

Value scatter(Builder& b, const Contribution& contribution, const TensorType& type) {
  // Trailing axes that the load reads unchanged are scattered as entire rows.
  Exprs points = contribution.axes;
  Exprs row;
  Exprs indices = contribution.indices;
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
  const Value amount = b.compute(updates, [&](const Exprs& at) {
    return at_point(chain_product(contribution.term_adjoint, contribution.slope), at);
  });
  const Value zeros = ops::zeros_of(b, type.dtype, {product(rows), updates[1]});
  return b(ops::Reshape{type.shape},
           {ops::scatter_rows(b, zeros, targets, amount, ops::ScatterReduction::Add)});
}

/// The condition under which `expr` evaluates `access`. Where it is false, loads within the indices
/// of `access` may be out of bounds.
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

/// Sums the contributions to each element of a tensor of `type`. The load runs where `is_reached`.
Value accumulate(Builder& b, Contribution contribution, const TensorType& type,
                 const Expr& is_reached) {
  const Exprs element = make_axes("e", type.shape);
  if (const auto inverse = invert_indices(contribution.axes, contribution.indices,
                                          positions_of(element), type.shape))
    return gather_sum(b, contribution, *inverse, element);
  for (Expr& index : contribution.indices) {
    if (index.has_loads()) index = guarded(is_reached, index, 0);
  }
  contribution.term_adjoint = select(is_reached, contribution.term_adjoint, 0);
  return scatter(b, contribution, type);
}

class FormulaReverser {
 public:
  FormulaReverser(Builder& b, const Step& step, const Formula& formula)
      : b_(b),
        step_(step),
        formula_(formula),
        term_adjoint_(
            adjoint_of_term(b, formula, copied(formula.body), step.outputs[0], step.adjoints[0])) {}

  Values run() {
    Values adjoints(step_.inputs.size());
    for (const Expr& access : loads_in(formula_.body)) {
      const size_t input = position_of(access);
      const Expr slope = step_.wanted[input] ? derivative(formula_.body, access) : Expr();
      if (!slope.defined()) continue;
      const TensorType type = b_.type(step_.inputs[input]);
      const Expr factor = shared_factor(access);
      Values sources = step_.inputs;
      if (factor.defined()) sources[position_of(viewed_load(factor))] = without_unused_nans(factor);
      const Contribution contribution{concat(formula_.axes, formula_.reduce_axes),
                                      indices_of(access), cast(type.dtype, term_adjoint_),
                                      cast(type.dtype, loading(sources, slope)), factor.defined()};
      const Value amount =
          accumulate(b_, contribution, type, copied(reached_when(formula_.body, access)));
      adjoints[input] = add_adjoints(b_, adjoints[input], amount);
    }
    return adjoints;
  }

 private:
  size_t position_of(const Expr& access) const {
    const Values& inputs = step_.node.inputs;
    return std::ranges::find(inputs, Value{access.source()}) - inputs.begin();
  }

  Expr loading(const Values& sources, const Expr& expr) const {
    return rewrite_loads(expr, [&](const Expr& access) {
      return b_.load(sources[position_of(access)], access.operands());
    });
  }

  Expr copied(const Expr& expr) const { return loading(step_.inputs, expr); }

  Exprs indices_of(const Expr& access) const {
    return map(access.operands(), [&](const Expr& index) { return copied(index); });
  }

  /// In a contraction, the view that multiplies `access`, if several results share its elements.
  Expr shared_factor(const Expr& access) const {
    const auto term = formula_.contraction();
    if (!term) return {};
    const Expr& other = term->lhs.load() == access ? term->rhs.view : term->lhs.view;
    const auto is_read = [&](const Expr& one) { return depends_on(other, one); };
    const bool is_shared = !std::ranges::all_of(moving_axes(formula_.axes), is_read);
    return is_shared && other.type() == term_adjoint_.type() ? other : Expr();
  }

  /// Returns the tensor that `factor` views, with 0 for each infinity or NaN that reaches only
  /// results whose adjoints are 0. This costs a pass over each operand, but `chain_product` in
  /// every term would rule out the contraction template.
  Value without_unused_nans(const Expr& factor) const {
    const Expr access = viewed_load(factor);
    const Value source = step_.inputs[position_of(access)];
    if (step_.finite[position_of(access)]) return source;
    const auto is_read = [&](const Expr& one) { return depends_on(factor, one); };
    const Exprs kept = filter(formula_.axes, is_read);
    const Exprs shared = filter(formula_.axes, std::not_fn(is_read));
    const Value magnitudes =
        b_.reduce(Reducer::Sum, extents_of(kept), extents_of(shared),
                  [&](const Exprs& at, const Exprs& over) {
                    return substitute(abs(term_adjoint_), concat(kept, shared), concat(at, over));
                  });
    const Contribution contribution{concat(kept, filter(formula_.reduce_axes, is_read)),
                                    indices_of(access), b_.load(magnitudes, positions_of(kept)),
                                    real(factor.type(), 1)};
    const Value uses = accumulate(b_, contribution, b_.type(source), copied(guard_of(factor)));
    return b_.compute(b_.shape(source), [&](const Exprs& at) {
      const Expr x = b_.load(source, at);
      return select(equal(b_.load(uses, at), 0) & !(abs(x) < real(x.type(), HUGE_VAL)), 0, x);
    });
  }

  Builder& b_;
  const Step& step_;
  const Formula& formula_;
  Expr term_adjoint_;
};

}  // namespace

Values through_formula(Builder& b, const Step& step, const Formula& formula) {
  return FormulaReverser(b, step, formula).run();
}

}  // namespace tenon::gradient
