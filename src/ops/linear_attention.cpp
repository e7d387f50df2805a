#include "ops/linear_attention.h"

#include "ops/attention.h"
#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/movement.h"

namespace tenon::ops {
namespace {

/// Builds the loop iteration for one token.
class Token {
 public:
  Token(Builder& b, Expr time) : b_(b), time_(std::move(time)) {}

  Value update(const LinearAttention& operands, Value state) {
    const Shape shape = b_.shape(state);
    const Value key = of_token(operands.key, shape[1]);
    Value value = of_token(operands.value, shape[1]);
    if (operands.decay.defined()) {
      const Value kept = apply(b_, UnaryFunction::Exp, of_token(operands.decay, shape[1]));
      const Expr stride = select(equal(b_.shape(kept)[2], 1), 0, 1);
      state = b_.compute(shape, [&](const Exprs& at) {
        return b_.load(state, at) * b_.load(kept, {at[0], at[1], at[2] * stride});
      });
    }
    if (operands.rate.defined()) {
      const Value error = sub(b_, value, recall(key, state));
      value = mul(b_, error, of_token(operands.rate, shape[1]));
    }
    return b_.compute(shape, [&](const Exprs& at) {
      return b_.load(state, at) +
             b_.load(key, {at[0], at[1], at[2]}) * b_.load(value, {at[0], at[1], at[3]});
    });
  }

  /// Slices this token's `[batch, heads, width]` from an operand.
  Value of_token(Value outer, const Expr& heads) {
    const Value x = b_.capture(outer);
    const Shape shape = b_.shape(x);
    return b_.compute({shape[0], heads, shape[3]}, [&](const Exprs& at) {
      return b_.load(x, {at[0], shared_head(at[1], heads, shape[1]), time_, at[2]});
    });
  }

  /// Multiplies each head's vector by that head's state matrix.
  Value recall(Value vectors, Value state) {
    const Shape shape = b_.shape(state);
    const Expr heads = b_.shape(vectors)[1];
    return b_.reduce(Reducer::Sum, {shape[0], heads, shape[3]}, {shape[2]},
                     [&](const Exprs& at, const Exprs& over) {
                       const Expr head = shared_head(at[1], heads, shape[1]);
                       return b_.load(vectors, {at[0], at[1], over[0]}) *
                              b_.load(state, {at[0], head, over[0], at[2]});
                     });
  }

 private:
  Builder& b_;
  Expr time_;
};

}  // namespace

LinearAttentionResults attend_linearly(Builder& b, const LinearAttention& operands) {
  const Shape queries = b.shape(operands.query);
  const Expr heads = max(queries[1], b.shape(operands.value)[1]);
  const auto step = [&](Builder& body, const Expr& time, const Values& carried) {
    Token token(body, time);
    const Value state = token.update(operands, carried[0]);
    LoopValues values{{state}, {token.recall(token.of_token(operands.query, heads), state)}};
    if (operands.keeps_states) values.stacked.push_back(state);
    return values;
  };
  const LoopValues values = build_loop(b, queries[2], {operands.state}, step);
  const Value scale = b.scalar(score_scale(b.dtype(operands.query), operands.scale, queries[3]));
  return {mul(b, b(Transpose{{1, 2, 0, 3}}, {values.stacked[0]}), scale), values.carried[0],
          operands.keeps_states ? values.stacked[1] : Value()};
}

}  // namespace tenon::ops
