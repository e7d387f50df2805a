#include "passes/quantizer/quantizer.h"

#include <cfloat>

#include "expr/approximate.h"
#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "passes/editor.h"
#include "passes/quantizer/plan.h"
#include "support/ranges.h"

namespace tenon::quantizer {
namespace {

constexpr DType kFloat = DType::Float32;
constexpr int kLargestCode = UINT8_MAX;

Expr f32(double value) { return real(kFloat, value); }

/// The code of a number of steps, in the form that `fold_requantization` knows.
Expr to_code(const Expr& steps, const Expr& zero) {
  const Expr code = clamp(unary(Kind::Round, steps) + zero, f32(0), f32(kLargestCode));
  return cast(DType::UInt8, cast(DType::Int32, code));
}

/// The step that cuts this span of values into `steps`. It is a NaN or infinite if the span is, and
/// so is every result.
Expr step_for(const Expr& span, int steps) { return max(span * f32(1.0 / steps), f32(FLT_MIN)); }

/// Whether all that `formula` does with a tensor is to add it to another, element by element.
bool is_residual(const Formula& formula, const Expr& access) {
  return !formula.is_reduction() && access.operands() == positions_of(formula.axes) &&
         formula.body != access &&
         std::ranges::all_of(subexpressions({formula.body}), [&](const Expr& part) {
           if (!contains(part.operands(), access)) return true;
           const auto is_whole = [&](const Expr& term) {
             return axes_of(term, formula.axes) == moving_axes(formula.axes);
           };
           return part.is(Kind::Add) && std::ranges::all_of(part.operands(), is_whole);
         });
}

class Quantizer {
 public:
  Quantizer(const Graph& graph, const Policy& policy)
      : graph_(graph), uses_(graph), policy_(policy), plans_(plan_layers(graph, policy)) {
    for (const LayerPlan& plan : plans_) {
      by_result_[plan.layer.node->outputs[0].id] = &plan;
      const Value input = plan.layer.input();
      const auto is_formula = [](const Node* node) { return node->as<Formula>() != nullptr; };
      if (plan.input->replaces_floats && !uses_.is_output(input) &&
          uses_.producer(input) != nullptr && graph.type(input).dtype == kFloat &&
          std::ranges::all_of(uses_.readers(input), is_formula))
        replaced_[input.id] = plan.input.get();
    }
  }

  std::optional<Formula> rewrite(Editor& editor, Formula formula) {
    editor_ = &editor;
    if (const auto plan = by_result_.find(editor.result().id); plan != by_result_.end())
      return quantize(*plan->second);
    // The graph's outputs are computed from the floats, which have not been rounded.
    if (uses_.is_output(editor.result())) return std::nullopt;
    const Expr body = rewrite_loads(formula.body, [&](const Expr& access) {
      const auto input = replaced_.find(access.source());
      if (input == replaced_.end() || !is_residual(formula, access)) return access;
      return load(kFloat, dequantized({access.source()}, *input->second, true), access.operands());
    });
    if (body == formula.body) return std::nullopt;
    formula.set_body(body);
    return formula;
  }

 private:
  /// Adds a constant that has an element for each point of `axes`, and gives its load.
  template <typename T>
  Expr constant(DType type, const Exprs& axes, const std::vector<T>& elements) {
    return editor_->add(
        Tensor::copy_of(type, to_integers(extents_of(axes)).value(), elements.data()), axes);
  }

  /// Applies `factor` to each channel's gain, and gives the result for the element at `indices`.
  Expr of_gain(const InputPlan& plan, const Exprs& indices,
               const std::function<float(float)>& factor) {
    if (!plan.channel_axis) return f32(factor(1));
    const Expr channel = axis("channel", plan.range.gains.size());
    return substitute(constant(kFloat, {channel}, map(plan.range.gains, factor)),
                      {{channel, indices[*plan.channel_axis]}});
  }

  /// Adds a formula that belongs with the producer of `access`, if that has one.
  Expr add_after(const Expr& access, const Formula& formula) {
    return uses_.producer({access.source()}) != nullptr ? editor_->add_in_place_of(access, formula)
                                                        : editor_->add(formula);
  }

  /// The codes of a tensor, by fixed scales, at `axes`.
  Expr fixed_codes(Value value, const InputPlan& plan, const Exprs& axes) {
    const Expr access = load(graph_.type(value).dtype, value.id, axes);
    if (const auto pooled = pooled_codes(value, plan)) return load(DType::UInt8, *pooled, axes);
    const float scale = plan.range.scale;
    const Expr steps =
        cast(kFloat, access) * of_gain(plan, axes, [&](float gain) { return 1 / (gain * scale); });
    return add_after(access, {axes, to_code(steps, f32(plan.range.zero))});
  }

  /// Rounding keeps the order of values, so a max pooling can take the largest of their codes.
  std::optional<int> pooled_codes(Value value, const InputPlan& plan) {
    const Node* node = uses_.producer(value);
    const Formula* pool = node != nullptr ? node->as<Formula>() : nullptr;
    if (pool == nullptr || !pool->is_reduction() || pool->reducer != Reducer::Max ||
        !replaced_.contains(value.id))
      return std::nullopt;
    const Expr access = viewed_load(pool->body);
    if (!access.defined() || uses_.readers({access.source()}).size() > 1 ||
        access.operands().size() != pool->axes.size() ||
        (pool->body != access && fill_of(pool->body) != identity(Reducer::Max, kFloat)) ||
        (plan.channel_axis &&
         (access.operand(*plan.channel_axis) != pool->axes[*plan.channel_axis] ||
          editor_->type(access).shape[*plan.channel_axis] !=
              pool->axes[*plan.channel_axis].extent())))
      return std::nullopt;
    const Expr codes =
        fixed_codes({access.source()}, plan, make_axes("i", editor_->type(access).shape));
    const Expr window =
        guarded(guard_of(pool->body), load(DType::UInt8, codes.source(), access.operands()), 0);
    return editor_
        ->add_in_place_of(load(kFloat, value.id, pool->axes),
                          {pool->axes, window, pool->reduce_axes, Reducer::Max})
        .source();
  }

  /// A tensor that stands for `value`, by way of its codes. Layers read it without the gains, which
  /// their weights have.
  int dequantized(Value value, const InputPlan& plan, bool with_gains) {
    const auto [known, is_new] =
        dequantized_.try_emplace({value.id, with_gains && plan.channel_axis});
    if (!is_new) return known->second;
    const Exprs axes = make_axes("i", graph_.type(value).shape);
    if (!codes_.contains(value.id)) codes_[value.id] = fixed_codes(value, plan, axes).source();
    const float scale = plan.range.scale;
    const QuantizedView stored{
        load(DType::UInt8, codes_[value.id], axes), f32(plan.range.zero),
        with_gains ? of_gain(plan, axes, [&](float gain) { return gain * scale; }) : f32(scale)};
    return known->second = editor_->add({axes, stored.decoded(kFloat)}).source();
  }

  /// A tensor that stands for the layer's input, by way of codes with a scale for each point of the
  /// axes that no sum runs along. Their zero point is a constant, so that they can be padded.
  int dequantized_by_sample(const Layer& layer) {
    const Expr access = viewed_load(layer.data);
    const Integers places = filter(iota(0, std::ssize(access.operands())), [&](int64_t i) {
      return contains(layer.formula().axes, access.operand(i)) &&
             !depends_on(guard_of(layer.data), access.operand(i));
    });
    const auto [known, is_new] = by_sample_.try_emplace({access.source(), places});
    if (!is_new) return known->second;
    const Exprs axes = make_axes("i", editor_->type(access).shape);
    const Exprs kept = permute(axes, places);
    const Exprs others = filter(axes, [&](const Expr& one) { return !contains(kept, one); });
    const Expr element = load(access.type(), access.source(), axes);
    const bool is_signed = !is_nonnegative(element);
    const Expr largest =
        add_after(element, {kept, abs(cast(kFloat, element)), others, Reducer::Max});
    const Expr zero = f32(is_signed ? -INT8_MIN : 0);
    const Expr step =
        add_after(element, {kept, step_for(largest, is_signed ? INT8_MAX : kLargestCode)});
    const Expr gain = add_after(element, {kept, f32(1) / step});
    const Expr codes = add_after(element, {axes, to_code(cast(kFloat, element) * gain, zero)});
    return known->second =
               editor_->add({axes, QuantizedView{codes, zero, step}.decoded(kFloat)}).source();
  }

  /// Whether a value comes from a ReLU, perhaps by way of a clamp, a copy or a pooling.
  bool is_nonnegative(const Expr& value, int depth = 0) const {
    constexpr int kDeepest = 8;
    const auto holds = [&](const Expr& operand) { return is_nonnegative(operand, depth + 1); };
    if (value.is_constant()) return value.as_real() >= 0;
    if (depth == kDeepest) return false;
    if (value.is(Kind::Max)) return std::ranges::any_of(value.operands(), holds);
    if (value.is(Kind::Min)) return std::ranges::all_of(value.operands(), holds);
    if (value.is(Kind::Guarded)) return std::ranges::all_of(drop(value.operands(), 1), holds);
    const Formula* producer = value.is(Kind::Load) ? editor_->producer(value) : nullptr;
    if (producer == nullptr) return false;
    const bool is_pooling = producer->is_reduction() && producer->reducer == Reducer::Max;
    const Expr window = is_pooling ? viewed_load(producer->body) : Expr();
    return holds(window.defined() ? window : producer->body);
  }

  /// The codes of a matrix product's rows, at `rows`, `group` and `within`.
  Operand grouped_codes(const Layer& layer, const InputPlan& plan, const Exprs& rows,
                        const Expr& group, const Expr& within) {
    const Expr k = positions_of({group})[0] * within.extent() + within;
    const Expr access = substitute(layer.data, layer.k, unflatten(k, extents_of(layer.k)));
    const Exprs axes = concat(rows, {group, within});
    const auto at_own_axes = [&](const GroupedCodes& one, const Expr& expr) {
      return substitute(expr, one.axes, axes);
    };
    for (const GroupedCodes& one : grouped_[access.source()]) {
      if (extents_of(one.axes) == extents_of(axes) && at_own_axes(one, one.access) == access) {
        return {at_own_axes(one, one.codes.view), kFloat, at_own_axes(one, one.codes.zero),
                at_own_axes(one, one.codes.scale)};
      }
    }
    const Expr element = cast(kFloat, access) *
                         of_gain(plan, access.operands(), [](float gain) { return 1 / gain; });
    const Exprs groups = concat(rows, {group});
    const auto add = [&](const Expr& body) { return add_after(access, {groups, body}); };
    // The range includes 0, so that the zero point is a code. To find the span from the lower end
    // puts both reductions in one kernel.
    const Expr low = add(min(add_after(access, {groups, element, {within}, Reducer::Min}), f32(0)));
    const Expr span = add_after(access, {groups, element - low, {within}, Reducer::Max});
    // The zero point is rounded up. With one step to spare for that, no code needs a clamp.
    const Expr step = add(step_for(max(span, -low), kLargestCode - 1));
    const Expr gain = add(f32(1) / step);
    const DType type = policy_.types.lhs;
    const Expr zero = add(unary(Kind::Ceil, -low * gain) + f32(is_signed(type) ? INT8_MIN : 0));
    const Expr code = rounded_into_bits(element, gain, zero);
    const Operand codes{add_after(access, {axes, cast(type, code)}), kFloat, zero, step};
    grouped_[access.source()].push_back({axes, access, codes});
    return codes;
  }

  Expr sum_by_group(const LayerPlan& plan) {
    const Layer& layer = plan.layer;
    const Exprs& axes = layer.formula().axes;
    const int64_t k = product(extents_of(layer.k)).bounds().low;
    const Expr within = axis("within", plan.input_group);
    const Expr group = axis("group", k / plan.input_group);
    const Operand codes =
        grouped_codes(layer, *plan.input, axes_of(layer.data, axes), group, within);
    const Exprs at = positions_of({group, within});
    const auto fixed = [&](const Expr& expr) { return substitute(expr, {group, within}, at); };
    const Expr weights =
        constant(DType::Int8, concat(layer.columns, {group, within}), plan.weights.codes);
    const bool is_grouped = plan.weight_group < k;
    const Expr scale = constant(kFloat, is_grouped ? concat(layer.columns, {group}) : layer.columns,
                                plan.weights.scales);
    const ContractionTerm term{{fixed(codes.view), kFloat, fixed(codes.zero), fixed(codes.scale)},
                               {fixed(weights), kFloat, {}, is_grouped ? scale : Expr()}};
    const Expr sum = editor_->add({axes, term.expr(), moving_axes({group, within})});
    return is_grouped ? sum : sum * scale;
  }

  Formula quantize(const LayerPlan& plan) {
    const Layer& layer = plan.layer;
    const Formula& old = layer.formula();
    const Expr sum =
        plan.input->scaling == Scaling::ByGroup ? sum_by_group(plan) : sum_with_one_scale(plan);
    const auto is_zero = [](float correction) { return correction == 0; };
    if (std::ranges::all_of(plan.weights.corrections, is_zero)) return {old.axes, sum};
    return {old.axes, sum + constant(kFloat, layer.columns, plan.weights.corrections)};
  }

  Expr sum_with_one_scale(const LayerPlan& plan) {
    const Layer& layer = plan.layer;
    const Expr scale = constant(kFloat, layer.columns, plan.weights.scales);
    const Exprs axes = concat(layer.columns, layer.k);
    const Expr codes = constant(DType::Int8, axes, plan.weights.codes);
    ContractionTerm term{{layer.data, kFloat}, {codes, kFloat, {}, scale}};
    if (const Scaling scaling = plan.input->scaling; scaling != Scaling::None) {
      const int data = scaling == Scaling::Fixed ? dequantized(layer.input(), *plan.input, false)
                                                 : dequantized_by_sample(layer);
      const Expr element = load(kFloat, data, viewed_load(layer.data).operands());
      term = {{guarded(guard_of(layer.data), element, f32(0))},
              {editor_->add({axes, term.rhs.value()})}};
    }
    return editor_->add({layer.formula().axes, term.expr(), layer.formula().reduce_axes});
  }

  /// Codes with run-time scales, and the load that they stand for, in terms of `axes`.
  struct GroupedCodes {
    Exprs axes;
    Expr access;
    Operand codes;
  };

  const Graph& graph_;
  Uses uses_;
  const Policy& policy_;
  std::vector<LayerPlan> plans_;
  Editor* editor_ = nullptr;
  // The keys are the ids of the graph's values.
  std::map<int, const LayerPlan*> by_result_;
  /// The tensors whose codes take their place for all readers.
  std::map<int, const InputPlan*> replaced_;
  std::map<int, int> codes_;
  /// The second part of these keys is whether the gains are applied, and which axes have scales.
  std::map<std::pair<int, bool>, int> dequantized_;
  std::map<std::pair<int, Integers>, int> by_sample_;
  std::map<int, std::vector<GroupedCodes>> grouped_;
};

}  // namespace

Graph quantize_layers(const Graph& graph, const Policy& policy) {
  Quantizer quantizer(graph, policy);
  ConstantCache cache;
  return Editor::run(graph, cache, std::bind_front(&Quantizer::rewrite, &quantizer));
}

bool slides_by_one(const Formula& formula) {
  const auto term = formula.contraction();
  if (!term) return false;
  const Exprs indices = filter(concat(term->lhs.load().operands(), term->rhs.load().operands()),
                               [&](const Expr& index) { return formula.is_sliding(index); });
  return !indices.empty() && std::ranges::all_of(indices, [&](const Expr& index) {
    return std::ranges::all_of(axes_of(index, formula.axes), [&](const Expr& one) {
      return stride_along(index, one) == Expr(1);
    });
  });
}

}  // namespace tenon::quantizer
