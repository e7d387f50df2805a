#include <algorithm>

#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "passes/editor.h"
#include "passes/passes.h"

namespace tenon {
namespace {

constexpr DType kWide = DType::Float32;
constexpr DType kHalf = DType::Float16;

/// The float16 that `wide` is the widening of, wherever it is not a padding of 0; else undefined.
Expr narrowed(const Expr& wide) {
  if (wide.is(Kind::Guarded) && wide.operand(2) == real(kWide, 0)) {
    const Expr inner = narrowed(wide.operand(1));
    return inner.defined() ? guarded(wide.operand(0), inner, cast(kHalf, wide.operand(2))) : inner;
  }
  return half_of(wide);
}

/// A factor is padded before it is widened.
Expr widened_last(const Expr& factor) {
  const Expr half = narrowed(factor);
  return half.defined() ? cast(kWide, half) : factor;
}

/// A small weight may have been folded to float32.
Expr with_half_weights(Editor& editor, const Expr& factor) {
  if (!factor.is(Kind::Load) || !editor.is_fixed(factor)) return factor;
  const Exprs axes = make_axes("i", editor.type(factor).shape);
  const Expr wide = load(kWide, factor.source(), axes);
  const Expr half = cast(kHalf, wide);
  if (!editor.uniform(axes, equal(cast(kWide, half), wide)).is_true()) return factor;
  return cast(kWide, editor.add(editor.evaluate({axes, half}), factor.operands()));
}

}  // namespace

Graph keep_halves(Graph graph, ConstantCache& constant_cache) {
  // By the id of a float32 value, a load of its float16 twin, if it can have one.
  std::unordered_map<int, Expr> twins;
  const auto through_twin = [&](Editor& editor, const Expr& access) {
    const auto [twin, is_new] = twins.try_emplace(access.source());
    const Formula* producer = editor.producer(access);
    if (is_new && producer != nullptr && !producer->is_reduction() && !editor.is_fixed(*producer)) {
      const Expr half = narrowed(producer->body);
      if (half.defined() && half.is(Kind::Load) &&
          std::ranges::equal(half.operands(), producer->axes) &&
          editor.type(half).shape == editor.type(access).shape)
        twin->second = half;
      else if (half.defined())
        twin->second = editor.add_in_place_of(access, {producer->axes, half});
    }
    if (!twin->second.defined()) return access;
    return cast(kWide, load(kHalf, twin->second.source(), access.operands()));
  };
  return Editor::run(std::move(graph), constant_cache, [&](Editor& editor, Formula formula) {
    const auto factors = [&] {
      return formula.is_reduction() ? contraction_factors(formula.reducer, formula.body)
                                    : std::nullopt;
    };
    const bool was_contraction = factors().has_value();
    const Expr before = formula.body;
    formula.body = rewrite_loads(before, [&](const Expr& x) { return through_twin(editor, x); });
    if (was_contraction && formula.body.is(Kind::Mul))
      formula.body = widened_last(formula.body.operand(0)) * widened_last(formula.body.operand(1));
    if (was_contraction && !factors()) formula.body = before;
    if (const auto both = factors(); both && formula.body.type() == kWide) {
      const auto [a, b] = *both;
      if (view_of(a).type() == kHalf) formula.body = a * with_half_weights(editor, b);
      if (view_of(b).type() == kHalf) formula.body = with_half_weights(editor, a) * b;
    }
    return formula.body != before ? std::optional(formula) : std::nullopt;
  });
}

}  // namespace tenon
