// Tensor cores multiply float16, while the operators of a float16 model compute in float32. The
// first pass here rounds the operands of that model's products, and the second stores them rounded.

#include "expr/narrow.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/half_factor.h"
#include "passes/editor.h"
#include "passes/passes.h"

namespace tenon {
namespace {

constexpr DType kWide = DType::Float32;
constexpr DType kHalf = DType::Float16;

/// The float16 that `wide` is a cast of, padded with 0 where `wide` is. Undefined if there is none.
Expr before_widening(const Expr& wide) {
  if (wide.is(Kind::Guarded) && wide.operand(2) == real(kWide, 0)) {
    const Expr inner = before_widening(wide.operand(1));
    return inner.defined() ? guarded(wide.operand(0), inner, real(kHalf, 0)) : inner;
  }
  return is_float16_cast(wide) ? wide.operand(0) : Expr();
}

/// A load of a float16 tensor that equals the float32 tensor which `access` reads. Undefined if
/// float16 is not known to hold it.
Expr float16_form(Editor& editor, const Expr& access) {
  if (const Formula* producer = editor.producer(access)) {
    const Expr half = producer->is_reduction() ? Expr() : before_widening(producer->body);
    const bool exists = half.defined() && half.is(Kind::Load) &&
                        half.operands() == positions_of(producer->axes) &&
                        editor.type(half).shape == editor.type(access).shape;
    return !half.defined() || exists ? half
                                     : editor.add_in_place_of(access, {producer->axes, half});
  }
  // Constant folding has widened some weights.
  const Exprs axes = make_axes("i", editor.type(access).shape);
  const Expr wide = load(kWide, access.source(), axes);
  const Expr half = cast(kHalf, wide);
  if (!editor.uniform(axes, equal(cast(kWide, half), wide)).is_true()) return {};
  return editor.add(editor.evaluate({axes, half}), axes);
}

}  // namespace

Graph round_float16_operands(Graph graph, bool rounds) {
  const auto is_factor = [](const Node& node) { return node.as<ops::HalfFactor>() != nullptr; };
  if (std::ranges::none_of(graph.nodes, is_factor)) return graph;
  return Rewriter::run(graph, [&](Rewriter& rewriter, const Node& node) -> std::optional<Values> {
    if (!is_factor(node)) return std::nullopt;
    Values factor = rewriter[node.inputs];
    if (!rounds) return factor;
    Builder& b = rewriter.builder();
    return b.apply(ops::Cast{DType::Float32}, b.apply(ops::Cast{DType::Float16}, factor));
  });
}

Graph store_float16_operands(Graph graph, ConstantCache& constant_cache) {
  // By the id of a float32 value, its `float16_form`.
  std::unordered_map<int, Expr> forms;
  const auto narrow_operand = [&](Editor& editor, Operand& operand) {
    if (!operand.is_plain()) return operand.view.type() == kHalf;
    const Expr access = operand.load();
    const auto [form, is_new] = forms.try_emplace(access.source());
    if (is_new) form->second = float16_form(editor, access);
    if (!form->second.defined() || fill_of(operand.view) != real(kWide, 0)) return false;
    const Expr half = load(kHalf, form->second.source(), access.operands());
    operand.view = guarded(guard_of(operand.view), half, real(kHalf, 0));
    return true;
  };
  return Editor::run(
      std::move(graph), constant_cache,
      [&](Editor& editor, Formula formula) -> std::optional<Formula> {
        auto term = formula.contraction();
        if (!term || formula.body.type() != kWide) return std::nullopt;
        // Weights come last, since to test them takes a pass over their elements.
        std::pair order(&term->lhs, &term->rhs);
        if (editor.is_fixed(term->lhs.view)) std::swap(order.first, order.second);
        // Attention's values are narrowed alone, since its kernel rounds their weights.
        const bool has_weights = editor.is_fixed(order.second->view);
        const bool is_first_narrow = narrow_operand(editor, *order.first);
        if (has_weights && !is_first_narrow) return std::nullopt;
        if (!narrow_operand(editor, *order.second) && (has_weights || !is_first_narrow))
          return std::nullopt;
        formula.body = term->expr();
        return formula;
      });
}

}  // namespace tenon
