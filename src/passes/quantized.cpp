// A product of dequantised tensors becomes a product of their codes, with the zero points and the
// scales applied to its sums. One that has floats on its left keeps its weights as codes.

#include <cmath>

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

/// A factor that views a dequantised tensor.
struct Quantized {
  /// The axes of that tensor, and its coding in terms of them. Its zero point and scale are
  /// defined.
  Exprs axes;
  QuantizedView coding;
  /// Where the tensor is not padding.
  Expr inside;
  /// The factor.
  Expr view;

  Expr seen(const Expr& part) const { return substitute(part, axes, viewed_load(view).operands()); }
  bool is_padded() const { return view.is(Kind::Guarded) || !inside.is_true(); }
  /// The most that a code can lie from its zero point.
  int64_t reach() const {
    const scalar::IntegerType type(coding.codes.type());
    const auto zero = wide(coding.zero).as_integer();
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

std::optional<Quantized> as_quantized(Editor& editor, const Expr& view) {
  const Formula* producer = editor.producer(viewed_load(view));
  const Expr nothing = integer(view.type(), 0);
  const auto is_padded = [&](const Expr& x) {
    return x.is(Kind::Guarded) && x.operand(2) == nothing;
  };
  if (producer == nullptr || producer->is_reduction() ||
      (view.is(Kind::Guarded) && !is_padded(view)))
    return std::nullopt;
  const Expr& body = producer->body;
  auto coding = quantized_view_of(is_padded(body) ? body.operand(1) : without_rounding(body));
  if (!coding) return std::nullopt;
  coding->zero = coding->zero.defined() ? editor.uniform(producer->axes, coding->zero) : nothing;
  if (!coding->scale.defined()) coding->scale = integer(view.type(), 1);
  Quantized result{producer->axes, *coding, is_padded(body) ? body.operand(0) : boolean(true),
                   view};
  // A parameter that is read behind a guard cannot be read anywhere else.
  const Exprs tested = variables_in({result.seen(result.inside), guard_of(view)});
  if (depends_on_any(result.seen(coding->zero), tested) ||
      depends_on_any(result.seen(coding->scale), tested))
    return std::nullopt;
  return result;
}

/// Whether the zero point is a value of the codes' type.
bool has_whole_zero(const Quantized& factor) {
  const Expr& zero = factor.coding.zero;
  const DType type = factor.coding.codes.type();
  if (!is_integer(type)) return false;
  if (zero.is_constant()) return cast(zero.type(), cast(type, zero)) == zero;
  return zero.is(Kind::Cast) && zero.operand(0).type() == type;
}

/// A view of codes, whose padding is their zero point, an int32.
struct Codes {
  Expr view;
  Expr zero;
};

/// As `type`, which has the codes' width or else takes their differences from the zero point.
Codes recode(Editor& editor, const Quantized& factor, DType type) {
  const Expr& codes = factor.coding.codes;
  const Expr& given = factor.coding.zero;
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
  const Expr stored = editor.add_in_place_of(viewed_load(factor.view),
                                             {factor.axes, guarded(factor.inside, element, fill)});
  return {guarded(guard_of(factor.view), factor.seen(stored), fill), factor.seen(zero)};
}

class IntegerProduct {
 public:
  IntegerProduct(Editor& editor, const Formula& formula, Quantized data, Quantized weights)
      : editor_(editor),
        formula_(formula),
        data_(std::move(data)),
        weights_(std::move(weights)),
        depth_(product(extents_of(formula.reduce_axes))) {}

  bool is_possible() const {
    const auto suits = [&](const Quantized& factor) {
      return has_whole_zero(factor) &&
             (byte_size(factor.coding.codes.type()) == 1 || has_plain_zero(factor)) &&
             !depends_on_any(factor.seen(factor.coding.scale), formula_.reduce_axes);
    };
    // A product of integers wraps, but one of floats must not.
    return suits(data_) && suits(weights_) &&
           (!is_float(formula_.body.type()) || sums_are_below(int64_t{1} << 31));
  }

  Expr build(bool has_columns, const QuantizedTypes& types) {
    // Floats hold the sums of a small window exactly, and all targets go on from them alike.
    const bool is_window = !has_columns && editor_.is_fixed(weights_.view) &&
                           byte_size(weights_.coding.codes.type()) == 1 && sums_are_below(1 << 23);
    const bool in_floats = is_window && types.depthwise_in_floats;
    const DType type = is_window ? DType::Float32 : DType::Int32;
    const DType factor_type = in_floats ? DType::Float32 : DType::Int32;
    const DType window_type = in_floats ? DType::Float32 : DType::Int16;
    const Codes left =
        recode(editor_, data_, type_for(data_, has_columns ? types.lhs : DType::UInt8));
    const Codes right =
        recode(editor_, weights_, is_window ? window_type : type_for(weights_, DType::Int8));
    const auto sum = [&](const Exprs& axes, const Expr& term) {
      return editor_.add({axes, term, formula_.reduce_axes});
    };
    const auto own_sum = [&](const Codes& codes) {
      return sum(axes_of(codes.view, formula_.axes), cast(type, codes.view));
    };
    Expr total = cast(
        type, sum(formula_.axes,
                  ContractionTerm{{left.view, factor_type}, {right.view, factor_type}}.expr()));
    if (left.zero != wide(0)) total = total - hoisted(cast(type, left.zero) * own_sum(right));
    if (right.zero != wide(0))
      total = total - right.zero * (own_sum(left) - left.zero * wide(depth_));

    const Expr scale = data_.seen(data_.coding.scale) * weights_.seen(weights_.coding.scale);
    return cast(scale.type(), total) * hoisted(scale);
  }

 private:
  bool sums_are_below(int64_t limit) const {
    return depth_.bounds().high < limit / data_.reach() / weights_.reach();
  }

  /// Whether the zero point can be taken out of the sums.
  bool has_plain_zero(const Quantized& factor) const {
    return factor.coding.zero.is_constant() ||
           (!factor.is_padded() &&
            !depends_on_any(factor.seen(factor.coding.zero), formula_.reduce_axes));
  }

  DType type_for(const Quantized& factor, DType bytes) const {
    return byte_size(factor.coding.codes.type()) == 1 && has_plain_zero(factor) ? bytes
                                                                                : DType::Int16;
  }

  Expr hoisted(const Expr& expr) {
    return editor_.is_fixed(expr) ? editor_.hoist(formula_.axes, expr) : expr;
  }

  Editor& editor_;
  const Formula& formula_;
  Quantized data_;
  Quantized weights_;
  Expr depth_;
};

/// Respells an axis of the reduction in blocks, if `parameters` divide it, so that they are the
/// same within each. Gives where the blocks, which may overhang it, are within the axis.
Expr split_at_blocks(Formula& formula, const Expr& whole, const Exprs& parameters) {
  const Exprs divisions = filter(subexpressions(parameters), [&](const Expr& part) {
    return part.is(Kind::FloorDiv) && part.operand(0) == whole && part.operand(1).is_constant();
  });
  int64_t size = 0;
  for (const Expr& division : divisions) size = std::gcd(size, division.operand(1).bounds().low);
  if (size == 0) return boolean(true);
  const Exprs halves = make_axes("block", {ceil_div(whole.extent(), size), size});
  const Expr position = flatten(positions_of(halves), extents_of(halves));
  Substitution split{{whole, position}};
  for (const Expr& division : divisions)
    split[division] = floor_div(positions_of(halves)[0] * size, division.operand(1));
  formula.body = substitute(formula.body, split);
  std::erase(formula.reduce_axes, whole);
  formula.reduce_axes = concat(formula.reduce_axes, moving_axes(halves));
  return position < whole.extent();
}

/// A convolution is bound by arithmetic, and is faster with floats, as Winograd's method takes.
std::optional<Formula> with_coded_weights(Editor& editor, Formula formula, const Product& product,
                                          const Quantized& weights) {
  constexpr int64_t kShortestBlock = 8;
  constexpr DType kType = DType::Float32;
  const auto slides = [&](const Expr& index) {
    return depends_on_any(index, formula.axes) && depends_on_any(index, formula.reduce_axes);
  };
  const Expr decoded = weights.seen(weights.coding.decoded(kType));
  if (!product.has_columns ||
      !editor.is_fixed(
          Formula{axes_of(decoded, concat(formula.axes, formula.reduce_axes)), decoded}) ||
      weights.is_padded() || std::ranges::any_of(viewed_load(product.data).operands(), slides)) {
    return std::nullopt;
  }
  formula.body = product.data * decoded;
  const Exprs parameters{weights.seen(weights.coding.zero), weights.seen(weights.coding.scale)};
  Expr exists = boolean(true);
  for (const Expr& whole : axes_of(decoded, formula.reduce_axes))
    exists = exists & split_at_blocks(formula, whole, parameters);

  auto coding = quantized_view_of(formula.body.operand(1));
  if (!coding) return std::nullopt;
  const Exprs axes = concat(formula.axes, formula.reduce_axes);
  Exprs within = formula.reduce_axes;
  for (Expr* parameter : {&coding->zero, &coding->scale}) {
    if (!parameter->defined()) continue;
    std::erase_if(within, [&](const Expr& one) { return depends_on(*parameter, one); });
    *parameter = editor.hoist(axes, *parameter);
  }
  if (tenon::product(extents_of(within)).bounds().low < kShortestBlock) return std::nullopt;
  const Formula codes{axes_of(coding->codes, axes),
                      guarded(exists, coding->codes, real(coding->codes.type(), 0))};
  if (!codes.body.is(Kind::Load)) coding->codes = editor.add(editor.evaluate(codes), codes.axes);
  formula.body = ContractionTerm{{guarded(exists, formula.body.operand(0), 0)},
                                 {coding->codes, kType, coding->zero, coding->scale}}
                     .expr();
  return formula;
}

std::optional<Formula> lower_product(Editor& editor, const Formula& formula,
                                     const QuantizedTypes& types) {
  const auto product = as_product(editor, formula);
  if (!product || editor.is_fixed(formula)) return std::nullopt;
  const auto weights = as_quantized(editor, product->weights);
  if (!weights) return std::nullopt;
  if (const auto data = as_quantized(editor, product->data)) {
    IntegerProduct integers(editor, formula, *data, *weights);
    if (integers.is_possible())
      return Formula{formula.axes, integers.build(product->has_columns, types)};
  }
  if (formula.body.type() != DType::Float32) return std::nullopt;
  return with_coded_weights(editor, formula, *product, *weights);
}

}  // namespace

Graph lower_quantized_products(Graph graph, ConstantCache& constant_cache,
                               const QuantizedTypes& types) {
  return Editor::run(std::move(graph), constant_cache, [&](Editor& editor, const Formula& formula) {
    return lower_product(editor, formula, types);
  });
}

}  // namespace tenon
