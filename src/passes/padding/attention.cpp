// Attention among packed tokens. Each query sees the range of tokens that its sequence has, which
// the pass that recognises attention then turns into the primitive that skips all the others.

#include <cmath>

#include "expr/arithmetic.h"
#include "graph/attention.h"
#include "passes/attention_match.h"
#include "passes/padding/tokens.h"
#include "support/ranges.h"

namespace tenon::padding {
namespace {

/// Whether a score is so low that its weight is exactly 0, as long as its other parts are ordinary.
/// Models add -10,000, the lowest float or minus infinity. A test of positions may go either way.
bool is_hidden(const Expr& score, int cases = 4) {
  constexpr double kHighestHidden = -1e4;
  const Exprs& x = score.operands();
  if (score.is_constant()) return score.as_real().value_or(0) <= kHighestHidden;
  if (score.is(Kind::Add) && (is_hidden(x[0], cases) || is_hidden(x[1], cases))) return true;
  if (score.is(Kind::Cast)) return is_hidden(x[0], cases);
  if (score.is(Kind::Select) && is_hidden(x[1], cases) && is_hidden(x[2], cases)) return true;
  if (cases == 0 || score.is(Kind::Add)) return false;
  for (const Expr& test : subexpressions({score})) {
    if (!is_comparison(test.kind()) || test.has_loads()) continue;
    return is_hidden(substitute(score, {{test, boolean(true)}}), cases - 1) &&
           is_hidden(substitute(score, {{test, boolean(false)}}), cases - 1);
  }
  return false;
}

/// The primitive takes only widths that are a multiple of its step, so others are padded.
Expr padded_axis(const Expr& one) {
  return axis(one.name(), ceil_div(one.extent(), Attention::kWidthStep) * Attention::kWidthStep);
}

Expr along(const Expr& expr, const Expr& one, const Expr& padded) {
  return guarded(padded < one.extent(), substitute(expr, {{one, padded}}), real(expr.type(), 0));
}

}  // namespace

Expr attend_to_tokens(const Tokens& tokens, const Formula& formula, const Substitution& at,
                      const Expr& token, const Exprs& rest,
                      const std::function<bool(int)>& is_data) {
  Editor& editor = tokens.editor;
  const auto match = match_attention(editor, formula, {.nan_guard = true});
  if (!match || match->key.extent() != tokens.position.extent()) return {};
  const Expr& key = match->key;
  const Expr width = substitute(match->value_axis, at);
  if (!contains(rest, width)) return {};

  const Expr product = variable("product", DType::Float32);
  const Expr largest = variable("largest", DType::Float32);
  const Expr total = variable("total", DType::Float32);
  const auto for_query = [&](const Expr& expr) {
    const Expr own =
        substitute(expr, {match->product, match->largest, match->total}, {product, largest, total});
    return tokens.with_mask(substitute(own, at), tokens.sequence, tokens.position, 1);
  };
  const Expr any_score = for_query(match->score);
  const Expr score = tokens.with_mask(any_score, tokens.sequence, key, 1);
  const Expr first = for_query(match->first);
  const Expr end = for_query(match->end);
  const Expr shift = for_query(match->shift);
  const Expr gain = for_query(match->gain);
  // Masked keys must be hidden. A query must see itself, since with no visible key, a softmax would
  // spread over the hidden ones. No other input may hide it.
  const Exprs loads = filter(subexpressions({score, first, end, shift, gain}),
                             [](const Expr& part) { return part.is(Kind::Load); });
  if (!is_hidden(tokens.with_mask(any_score, tokens.sequence, key, 0)) ||
      is_hidden(substitute(score, {{key, tokens.position}})) ||
      !((first <= tokens.position) & (tokens.position < end)).is_true() ||
      std::ranges::any_of(map(loads, &Expr::source), is_data))
    return {};

  const Expr other = axis("key", tokens.count);
  const auto of_key = [&](const Expr& expr) {
    const Expr own = substitute(expr, at);
    return depends_on(own, tokens.position)
               ? Expr()
               : tokens.at_token(substitute(own, {{key, tokens.position}}), other);
  };
  const Expr query = tokens.at_token(substitute(match->query, at), token);
  const Expr key_element = of_key(match->key_element);
  const Expr value = of_key(match->value);
  if (!query.defined() || !key_element.defined() || !value.defined()) return {};

  const auto add = [&](const Exprs& axes, const Expr& body, const Exprs& over = {},
                       Reducer reducer = Reducer::Sum) {
    Formula added{axes, {}, over, reducer};
    added.set_body(body);
    return editor.add(added);
  };
  const auto bound = [&](const Expr& position) {
    const Expr before = tokens.tokens_before(tokens.sequence, clamp(position, 0, key.extent()));
    return tokens.at_token(before, token);
  };
  const Exprs heads = filter(rest, [&](const Expr& one) { return one != width; });
  const Exprs rows = concat(heads, {token});
  const Exprs pairs = concat(rows, {other});
  const Expr element = padded_axis(match->element);
  const Expr products = add(
      pairs, along(query, match->element, element) * along(key_element, match->element, element),
      {element});
  const Expr visible = substitute(tokens.at_token(score, token), {product, key},
                                  {products, tokens.position_of(other)});
  const Expr scores = add(pairs, select((bound(first) <= other) & (other < bound(end)), visible,
                                        real(DType::Float32, -HUGE_VAL)));
  Substitution found{{largest, add(rows, scores, {other}, Reducer::Max)}};
  const Expr powers = add(pairs, exp(scores - substitute(tokens.at_token(shift, token), found)));
  found[total] = add(rows, powers, {other});
  const Expr weights = add(pairs, powers * substitute(tokens.at_token(gain, token), found));
  const Expr column = padded_axis(width);
  const Expr sums =
      add(concat(concat({token}, heads), {column}), weights * along(value, width, column), {other});
  return add(concat({token}, rest), substitute(sums, {{column, width}}));
}

}  // namespace tenon::padding
