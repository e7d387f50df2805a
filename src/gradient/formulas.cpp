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
  /// Whether the plain product will do for `chain_product`, as the slope is finite where unused.
  bool is_plain = false;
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
  return select(other_zeros > 0, 0,
                chain_product(whole, reduced(Reducer::Product, nonzero) / nonzero));
}

Value collect(Builder& b, const Debt& debt, const Preimage& preimage, const Exprs& element) {
  const Expr zero = real(debt.slope.type(), 0);
  const Expr share = substitute(debt.share, preimage.solved);
  const Expr slope = substitute(debt.slope, preimage.solved);
  // A product of two views stays one, for the contraction template.
  const Expr owed =
      debt.is_plain && slope == debt.slope && slope.is(Kind::Load)
          ? guarded(preimage.exists, share, zero) * slope
          : guarded(preimage.exists, debt.is_plain ? share * slope : chain_product(share, slope),
                    zero);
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
  const Value owed = b.compute(updates, [&](const Exprs& at) {
    return at_point(chain_product(debt.share, debt.slope), at);
  });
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

/// What each element of a tensor of `type` is owed. The load takes place where `is_reached`.
Value settle(Builder& b, Debt debt, const TensorType& type, const Expr& is_reached) {
  const Exprs element = make_axes("e", type.shape);
  if (const auto preimage =
          find_preimage(debt.axes, debt.indices, positions_of(element), type.shape))
    return collect(b, debt, *preimage, element);
  for (Expr& index : debt.indices) {
    if (index.has_loads()) index = guarded(is_reached, index, 0);
  }
  debt.share = select(is_reached, debt.share, 0);
  return scatter(b, debt, type);
}

class FormulaReverser {
 public:
  FormulaReverser(Builder& b, const Step& step, const Formula& formula)
      : b_(b),
        step_(step),
        formula_(formula),
        share_(share_of_term(b, formula, copied(formula.body), step.outputs[0], step.adjoints[0])) {
  }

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
      const Debt debt{concat(formula_.axes, formula_.reduce_axes), indices_of(access),
                      cast(type.dtype, share_), cast(type.dtype, loading(sources, slope)),
                      factor.defined()};
      const Value owed = settle(b_, debt, type, copied(reached_when(formula_.body, access)));
      adjoints[input] = add_adjoints(b_, adjoints[input], owed);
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
    return is_shared && other.type() == share_.type() ? other : Expr();
  }

  /// The tensor that a factor views, with 0 for each infinity or NaN that reaches only results
  /// whose adjoints are 0. That takes a pass over each operand, where `chain_product` in every term
  /// would rule out the contraction template.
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
                    return substitute(abs(share_), concat(kept, shared), concat(at, over));
                  });
    const Debt debt{concat(kept, filter(formula_.reduce_axes, is_read)), indices_of(access),
                    b_.load(magnitudes, positions_of(kept)), real(factor.type(), 1)};
    const Value uses = settle(b_, debt, b_.type(source), copied(guard_of(factor)));
    return b_.compute(b_.shape(source), [&](const Exprs& at) {
      const Expr x = b_.load(source, at);
      return select(equal(b_.load(uses, at), 0) & !(abs(x) < real(x.type(), HUGE_VAL)), 0, x);
    });
  }

  Builder& b_;
  const Step& step_;
  const Formula& formula_;
  Expr share_;
};

}  // namespace

Values through_formula(Builder& b, const Step& step, const Formula& formula) {
  return FormulaReverser(b, step, formula).run();
}

}  // namespace tenon::gradient
