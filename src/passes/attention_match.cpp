#include "passes/attention_match.h"

#include <cmath>

#include "expr/approximate.h"
#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// Substitutes all the formulas behind `expr` that are no reductions, up to a limit on their
/// number.
Expr in_terms_of_reductions(const Editor& editor, Expr expr) {
  constexpr size_t kMostExpressions = 400;
  for (Expr before; expr != before && subexpressions({expr}).size() < kMostExpressions;) {
    before = expr;
    expr = rewrite_loads(expr, [&](const Expr& access) {
      const Formula* producer = editor.producer(access);
      if (producer == nullptr || producer->is_reduction()) return access;
      return substitute(producer->body, producer->axes, access.operands());
    });
  }
  return expr;
}

/// The term of the reduction that `access` reads, at `over`, if it is one of that kind and extent.
Expr term_of(const Editor& editor, const Expr& access, Reducer reducer, const Expr& over) {
  const Formula* producer = editor.producer(access);
  if (producer == nullptr || producer->reducer != reducer || producer->reduce_axes.size() != 1 ||
      producer->reduce_axes[0].extent() != over.extent())
    return {};
  return substitute(open_contraction(producer->body), concat(producer->axes, producer->reduce_axes),
                    concat(access.operands(), {over}));
}

/// The load in `expr` that reduces `term` over `key`.
Expr find_reduction(const Editor& editor, const Expr& expr, Reducer reducer, const Expr& term,
                    const Expr& key) {
  for (const Expr& access : loads_in(expr)) {
    const Expr own = term_of(editor, access, reducer, key);
    if (own.defined() && in_terms_of_reductions(editor, own) == term) return access;
  }
  return {};
}

/// Whether a score is minus infinity, as long as its other parts are finite.
bool is_hidden(const Expr& score) {
  const auto is_positive = [](const Expr& factor) {
    return factor.as_real() > 0 && factor.as_real() < HUGE_VAL;
  };
  const Exprs& x = score.operands();
  switch (score.kind()) {
    case Kind::Constant: return score.as_real() == -HUGE_VAL;
    case Kind::Add: return is_hidden(x[0]) || is_hidden(x[1]);
    case Kind::Mul:
      return is_positive(x[0]) ? is_hidden(x[1]) : is_positive(x[1]) && is_hidden(x[0]);
    case Kind::Div: return is_positive(x[1]) && is_hidden(x[0]);
    case Kind::Select:
    case Kind::Guarded: return is_hidden(x[1]) && is_hidden(x[2]);
    default: return false;
  }
}

/// A sum of positions, as its part that is an index and its part that is int64 data.
struct Position {
  Expr index = 0;
  Expr data = integer(DType::Int64, 0);
};

Position split_position(const Expr& x) {
  if (x.type() == DType::Index) return {.index = x};
  if (x.is(Kind::Cast) && x.operand(0).type() == DType::Index) return {.index = x.operand(0)};
  if (const auto number = x.as_integer(); number > -kLargestSize && number < kLargestSize)
    return {.index = *number};
  if (!x.is(Kind::Add) && !x.is(Kind::Sub)) return {.data = x};
  const Position a = split_position(x.operand(0));
  const Position b = split_position(x.operand(1));
  return {binary(x.kind(), a.index, b.index), binary(x.kind(), a.data, b.data)};
}

/// The difference of two positions, as an index. It saturates where their data is far apart.
Expr distance(const Expr& left, const Expr& right) {
  const Position a = split_position(left);
  const Position b = split_position(right);
  const Expr limit = integer(DType::Int64, kLargestSize);
  const Expr zero = integer(DType::Int64, 0);
  const auto as_index = [&](const Expr& data) {
    return cast(DType::Index, clamp(data, zero - limit, limit));
  };
  const Expr indices = a.index - b.index;
  if (a.data == zero || b.data == zero) return indices + as_index(a.data) - as_index(b.data);
  const Expr wrapped = a.data - b.data;
  return indices + as_index(select(a.data < b.data, select(wrapped < zero, wrapped, zero - limit),
                                   select(wrapped < zero, limit, wrapped)));
}

/// Moves each test that bounds the visible keys from the score to `first` or `end`.
void extract_range(AttentionMatch& match) {
  for (const Expr& test : subexpressions({match.score})) {
    if ((!test.is(Kind::Less) && !test.is(Kind::LessEqual)) || !depends_on(test, match.key))
      continue;
    const DType type = test.operand(0).type();
    if (type != DType::Index && type != DType::Int64) continue;
    for (const bool holds : {true, false}) {
      if (!is_hidden(substitute(match.score, {{test, boolean(!holds)}}))) continue;
      // A key is visible only if `excess <= 0`.
      Expr excess = distance(test.operand(0), test.operand(1)) + (test.is(Kind::Less) ? 1 : 0);
      if (!holds) excess = 1 - excess;
      const auto stride = stride_along(excess, match.key);
      const Expr rest = substitute(excess, {{match.key, 0}});
      if (stride == Expr(1)) {
        match.end = min(match.end, 1 - rest);
      } else if (stride == Expr(-1)) {
        match.first = max(match.first, rest);
      } else {
        break;
      }
      match.score = substitute(match.score, {{test, boolean(holds)}});
      match.visible.push_back(test);
      match.truths.push_back(boolean(holds));
      break;
    }
  }
}

/// Finds the one product of a query and a key in the score.
bool find_product(const Editor& editor, AttentionMatch& match) {
  const auto is_product = [&](const Expr& access) {
    const Formula* producer = editor.producer(access);
    return producer != nullptr && producer->reduce_axes.size() == 1 &&
           access.type() == DType::Float32 && depends_on(access, match.key);
  };
  const Exprs products = filter(loads_in(match.score), is_product);
  if (products.size() != 1) return false;
  match.product = products[0];
  // Where scores are padded, the queries and keys behind them do not exist.
  const auto guards_product = [&](const Expr& part) {
    return part.is(Kind::Guarded) && contains(loads_in(part), match.product);
  };
  if (std::ranges::any_of(subexpressions({match.score}), guards_product)) return false;
  match.element = axis("element", editor.producer(match.product)->reduce_axes[0].extent());
  const Expr term = term_of(editor, match.product, Reducer::Sum, match.element);
  if (!term.defined() || !term.is(Kind::Mul)) return false;
  const size_t side = depends_on(term.operand(0), match.key) ? 0 : 1;
  match.key_element = term.operand(side);
  match.query = term.operand(1 - side);
  return !depends_on(match.query, match.key);
}

/// Splits `weight` into the parts of a softmax along the key.
bool find_softmax(const Editor& editor, const Expr& weight, AttentionMatch& match) {
  const Expr& key = match.key;
  if (!weight.is(Kind::Mul) && !weight.is(Kind::Div)) return false;
  const size_t side = weight.is(Kind::Mul) && depends_on(weight.operand(1), key) ? 1 : 0;
  const Expr& power = weight.operand(side);
  const Exprs exponents = filter(subexpressions({power}), [&](const Expr& part) {
    return part.is(Kind::Sub) && part.type() == DType::Float32 &&
           (exp(part) == power || exp_with_denormals(part) == power);
  });
  if (exponents.empty()) return false;
  match.gain = substitute(weight, {{power, real(power.type(), 1)}});
  match.score = exponents[0].operand(0);
  match.shift = exponents[0].operand(1);
  if (depends_on(match.gain, key) || depends_on(match.shift, key)) return false;
  match.largest = find_reduction(editor, match.shift, Reducer::Max, match.score, key);
  match.total = find_reduction(editor, match.gain, Reducer::Sum, power, key);
  return match.largest.defined() && match.total.defined();
}

}  // namespace

std::optional<AttentionMatch> match_attention(const Editor& editor, const Formula& formula,
                                              Omissions omissions) {
  const Expr term = open_contraction(formula.body);
  if (formula.reducer != Reducer::Sum || formula.reduce_axes.size() != 1 || !term.is(Kind::Mul) ||
      term.type() != DType::Float32 ||
      std::ranges::any_of(term.operands(), [&](const Expr& one) { return editor.is_fixed(one); }))
    return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Expr& key = formula.reduce_axes[0];
    const Expr& weight = term.operand(side);
    const Exprs own = filter(moving_axes(formula.axes),
                             [&](const Expr& one) { return !depends_on(weight, one); });
    if (own.size() != 1) continue;
    AttentionMatch match{.key = key,
                         .value_axis = own[0],
                         .value = term.operand(1 - side),
                         .first = 0,
                         .end = key.extent()};
    Expr softmax = in_terms_of_reductions(editor, weight);
    const bool has_narrow_values =
        match.value.is(Kind::Cast) && is_16_bit_float(match.value.operand(0).type());
    if (omissions.nan_guard && softmax.is(Kind::Select) &&
        softmax == select(is_nan(softmax.operand(1)), 0, softmax.operand(1)))
      softmax = softmax.operand(1);
    while (omissions.rounding && has_narrow_values && softmax.is(Kind::Cast) &&
           is_real(softmax.operand(0).type()) &&
           is_16_bit_float(softmax.type()) != is_16_bit_float(softmax.operand(0).type()))
      softmax = softmax.operand(0);
    if (!find_softmax(editor, softmax, match) || !find_product(editor, match)) continue;
    extract_range(match);
    return match;
  }
  return std::nullopt;
}

}  // namespace tenon
