// A contraction of dequantised tensors becomes a contraction of their integer codes, with the zero
// points and the scales applied to its sums, as in gemmlowp:
//
//   sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * (sum(a) - K * za)
//
// A contraction of floats with dequantised weights keeps the weights quantised, as a typed operand.

#include <cmath>
#include <map>

#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "expr/scalar.h"
#include "expr/walk.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "support/ranges.h"
#include "target/target.h"

namespace tenon {
namespace {

Expr wide(const Expr& x) { return cast(DType::Int32, x); }

/// An operand that is a view of a dequantised tensor.
struct QuantizedOperand {
  /// The axes of that tensor, and its codes, zero point and scale in terms of them, all defined.
  Exprs axes;
  QuantizedView stored_as;
  /// Where the tensor is not padding.
  Expr inside;
  /// The operand's view.
  Expr view;

  /// `part`, which is in terms of `axes`, at the indices at which the operand reads the tensor.
  Expr at_operand(const Expr& part) const {
    return substitute(part, axes, viewed_load(view).operands());
  }
  bool is_padded() const { return view.is(Kind::Guarded) || !inside.is_true(); }
  /// The most that a code can lie from its zero point.
  int64_t largest_difference() const {
    const scalar::IntegerType type(stored_as.codes.type());
    const auto zero = wide(stored_as.zero).as_integer();
    return zero ? std::max(type.highest() - *zero, *zero - type.lowest())
                : type.highest() - type.lowest();
  }
};

/// A float16 model rounds what it dequantises, only to widen it again.
Expr without_rounding(const Expr& body) {
  if (!is_float16_cast(body) || !is_float16_cast(body.operand(0))) return body;
  const Expr& exact = body.operand(0).operand(0);
  return exact.is(Kind::Mul) && quantized_view_of(exact) ? exact : body;
}

std::optional<QuantizedOperand> as_quantized(Editor& editor, const Expr& view) {
  const Formula* producer = editor.producer(viewed_load(view));
  const Expr nothing = integer(view.type(), 0);
  const auto is_padded = [&](const Expr& x) {
    return x.is(Kind::Guarded) && x.operand(2) == nothing;
  };
  if (producer == nullptr || producer->is_reduction() ||
      (view.is(Kind::Guarded) && !is_padded(view)))
    return std::nullopt;
  const Expr& body = producer->body;
  auto stored_as = quantized_view_of(is_padded(body) ? body.operand(1) : without_rounding(body));
  if (!stored_as) return std::nullopt;
  stored_as->zero =
      stored_as->zero.defined() ? editor.uniform(producer->axes, stored_as->zero) : nothing;
  if (!stored_as->scale.defined()) stored_as->scale = integer(view.type(), 1);
  QuantizedOperand result{producer->axes, *stored_as,
                          is_padded(body) ? body.operand(0) : boolean(true), view};
  // A parameter that is read behind a guard cannot be read anywhere else.
  const Exprs tested = variables_in({result.at_operand(result.inside), guard_of(view)});
  if (depends_on_any(result.at_operand(stored_as->zero), tested) ||
      depends_on_any(result.at_operand(stored_as->scale), tested))
    return std::nullopt;
  return result;
}

/// Whether the zero point is a value of the codes' type.
bool has_integer_zero(const QuantizedOperand& operand) {
  const Expr& zero = operand.stored_as.zero;
  const DType type = operand.stored_as.codes.type();
  if (!is_integer(type)) return false;
  if (zero.is_constant()) return cast(zero.type(), cast(type, zero)) == zero;
  return zero.is(Kind::Cast) && zero.operand(0).type() == type;
}

/// A view of codes, whose padding is their zero point, an int32.
struct Codes {
  Expr view;
  Expr zero;
};

/// By the id of a dequantised tensor and a type, the id of its codes in that type. The products
/// that read one tensor share them.
using Recoded = std::map<std::pair<int, DType>, int>;

/// Stores an operand's codes as `type`. A type of the same width holds them shifted into its range,
/// and a wider one holds their differences from the zero point.
Codes recode(Editor& editor, Recoded& recoded, const QuantizedOperand& operand, DType type) {
  const Expr& codes = operand.stored_as.codes;
  const Expr& given = operand.stored_as.zero;
  Expr zero = wide(given.is(Kind::Cast) ? given.operand(0) : given);
  Expr shift = std::exchange(zero, integer(DType::Int32, 0));
  if (byte_size(type) == byte_size(codes.type())) {
    const int64_t step =
        scalar::IntegerType(codes.type()).lowest() - scalar::IntegerType(type).lowest();
    zero = shift - step;
    shift = integer(DType::Int32, step);
  }
  const Expr fill = cast(type, zero);
  const Expr element = type == codes.type() ? codes : cast(type, wide(codes) - shift);
  const Expr access = viewed_load(operand.view);
  const auto [known, is_new] = recoded.try_emplace({access.source(), type});
  if (is_new) {
    known->second =
        editor.add_in_place_of(access, {operand.axes, guarded(operand.inside, element, fill)})
            .source();
  }
  const Expr stored = load(type, known->second, operand.axes);
  return {guarded(guard_of(operand.view), operand.at_operand(stored), fill),
          operand.at_operand(zero)};
}

class IntegerProduct {
 public:
  IntegerProduct(Editor& editor, const Formula& formula, QuantizedOperand data,
                 QuantizedOperand weights)
      : editor_(editor),
        formula_(formula),
        data_(std::move(data)),
        weights_(std::move(weights)),
        k_(product(extents_of(formula.reduce_axes))) {}

  bool is_possible() const {
    const auto suits = [&](const QuantizedOperand& operand) {
      return has_integer_zero(operand) &&
             (byte_size(operand.stored_as.codes.type()) == 1 || has_plain_zero(operand)) &&
             !depends_on_any(operand.at_operand(operand.stored_as.scale), formula_.reduce_axes);
    };
    // A product of integers wraps, but one of floats must not.
    return suits(data_) && suits(weights_) &&
           (!is_float(formula_.body.type()) || sums_are_below(int64_t{1} << 31));
  }

  Expr build(bool has_columns, const QuantizedTypes& types, Recoded& recoded) {
    // Floats hold the sums of a small window exactly, so all targets give the same results.
    const bool is_window = !has_columns && editor_.is_fixed(weights_.view) &&
                           byte_size(weights_.stored_as.codes.type()) == 1 &&
                           sums_are_below(1 << 23);
    const bool in_floats = is_window && types.depthwise_in_floats;
    const DType type = is_window ? DType::Float32 : DType::Int32;
    const DType operand_type = in_floats ? DType::Float32 : DType::Int32;
    const DType window_type = in_floats ? DType::Float32 : DType::Int16;
    const Codes lhs =
        recode(editor_, recoded, data_, type_for(data_, has_columns ? types.lhs : DType::UInt8));
    const Codes rhs = recode(editor_, recoded, weights_,
                             is_window ? window_type : type_for(weights_, DType::Int8));
    const auto sum = [&](const Exprs& axes, const Expr& term) {
      return editor_.add({axes, term, formula_.reduce_axes});
    };
    const auto own_sum = [&](const Codes& codes) {
      return sum(axes_of(codes.view, formula_.axes), cast(type, codes.view));
    };
    Expr total =
        cast(type, sum(formula_.axes,
                       ContractionTerm{{lhs.view, operand_type}, {rhs.view, operand_type}}.expr()));
    if (lhs.zero != wide(0)) total = total - hoisted(cast(type, lhs.zero) * own_sum(rhs));
    if (rhs.zero != wide(0)) total = total - rhs.zero * (own_sum(lhs) - lhs.zero * wide(k_));

    const Expr scale =
        data_.at_operand(data_.stored_as.scale) * weights_.at_operand(weights_.stored_as.scale);
    return cast(scale.type(), total) * hoisted(scale);
  }

 private:
  bool sums_are_below(int64_t limit) const {
    return k_.bounds().high < limit / data_.largest_difference() / weights_.largest_difference();
  }

  /// Whether the zero point can be taken out of the sums.
  bool has_plain_zero(const QuantizedOperand& operand) const {
    return operand.stored_as.zero.is_constant() ||
           (!operand.is_padded() &&
            !depends_on_any(operand.at_operand(operand.stored_as.zero), formula_.reduce_axes));
  }

  DType type_for(const QuantizedOperand& operand, DType bytes) const {
    return byte_size(operand.stored_as.codes.type()) == 1 && has_plain_zero(operand) ? bytes
                                                                                     : DType::Int16;
  }

  Expr hoisted(const Expr& expr) {
    return editor_.is_fixed(expr) ? editor_.hoist(formula_.axes, expr) : expr;
  }

  Editor& editor_;
  const Formula& formula_;
  QuantizedOperand data_;
  QuantizedOperand weights_;
  Expr k_;
};

/// Splits a reduction axis into quantisation groups, if `parameters` index by a quotient of it, so
/// that they are constant within each group. The last group may pass the end of the axis; the
/// result is the condition that a position does not.
Expr split_into_groups(Formula& formula, const Expr& k_axis, const Exprs& parameters) {
  const Exprs divisions = filter(subexpressions(parameters), [&](const Expr& part) {
    return part.is(Kind::FloorDiv) && part.operand(0) == k_axis && part.operand(1).is_constant();
  });
  int64_t size = 0;
  for (const Expr& division : divisions) size = std::gcd(size, division.operand(1).bounds().low);
  if (size == 0) return boolean(true);
  const Exprs parts = make_axes("block", {ceil_div(k_axis.extent(), size), size});
  const Expr position = flatten(positions_of(parts), extents_of(parts));
  Substitution split{{k_axis, position}};
  for (const Expr& division : divisions)
    split[division] = floor_div(positions_of(parts)[0] * size, division.operand(1));
  formula.body = substitute(formula.body, split);
  std::erase(formula.reduce_axes, k_axis);
  formula.reduce_axes = concat(formula.reduce_axes, moving_axes(parts));
  return position < k_axis.extent();
}

/// Makes quantised weights an operand that the micro-kernel dequantises. A convolution keeps
/// float weights, since it is bound by arithmetic and may use Winograd's algorithm.
std::optional<Formula> with_quantized_weights(Editor& editor, Formula formula,
                                              const DataAndWeights& product,
                                              const QuantizedOperand& weights) {
  constexpr int64_t kShortestGroup = 8;
  constexpr DType kType = DType::Float32;
  const auto slides = [&](const Expr& index) { return formula.is_sliding(index); };
  const Expr decoded = weights.at_operand(weights.stored_as.decoded(kType));
  if (!product.has_columns ||
      !editor.is_fixed(
          Formula{axes_of(decoded, concat(formula.axes, formula.reduce_axes)), decoded}) ||
      weights.is_padded() || std::ranges::any_of(viewed_load(product.data).operands(), slides)) {
    return std::nullopt;
  }
  formula.body = product.data * decoded;
  const Exprs parameters{weights.at_operand(weights.stored_as.zero),
                         weights.at_operand(weights.stored_as.scale)};
  Expr exists = boolean(true);
  for (const Expr& k_axis : axes_of(decoded, formula.reduce_axes))
    exists = exists & split_into_groups(formula, k_axis, parameters);

  auto stored_as = quantized_view_of(formula.body.operand(1));
  if (!stored_as) return std::nullopt;
  const Exprs axes = concat(formula.axes, formula.reduce_axes);
  Exprs within = formula.reduce_axes;
  for (Expr* parameter : {&stored_as->zero, &stored_as->scale}) {
    if (!parameter->defined()) continue;
    std::erase_if(within, [&](const Expr& one) { return depends_on(*parameter, one); });
    *parameter = editor.hoist(axes, *parameter);
  }
  if (tenon::product(extents_of(within)).bounds().low < kShortestGroup) return std::nullopt;
  const Formula codes{axes_of(stored_as->codes, axes),
                      guarded(exists, stored_as->codes, real(stored_as->codes.type(), 0))};
  if (!codes.body.is(Kind::Load)) stored_as->codes = editor.add(editor.evaluate(codes), codes.axes);
  formula.body = ContractionTerm{{guarded(exists, formula.body.operand(0), 0)},
                                 {stored_as->codes, kType, stored_as->zero, stored_as->scale}}
                     .expr();
  return formula;
}

std::optional<Formula> lower_product(Editor& editor, const Formula& formula,
                                     const QuantizedTypes& types, Recoded& recoded) {
  const auto product = split_weights(editor, formula);
  if (!product || editor.is_fixed(formula)) return std::nullopt;
  const auto weights = as_quantized(editor, product->weights);
  if (!weights) return std::nullopt;
  if (const auto data = as_quantized(editor, product->data)) {
    IntegerProduct integers(editor, formula, *data, *weights);
    if (integers.is_possible())
      return Formula{formula.axes, integers.build(product->has_columns, types, recoded)};
  }
  if (formula.body.type() != DType::Float32) return std::nullopt;
  return with_quantized_weights(editor, formula, *product, *weights);
}

}  // namespace

Graph lower_quantized_products(Graph graph, ConstantCache& constant_cache,
                               const QuantizedTypes& types) {
  Recoded recoded;
  return Editor::run(std::move(graph), constant_cache, [&](Editor& editor, const Formula& formula) {
    return lower_product(editor, formula, types, recoded);
  });
}

}  // namespace tenon
