#include "ops/attention.h"

#include "import/onnx/converters.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/linear_attention.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// Reads an input as `[batch, heads, length, width]`. For rank 3, `attribute` gives the heads.
Value with_heads(Call& call, size_t position, std::string_view attribute) {
  Builder& b = call.b;
  const Value x = call.input(position);
  if (b.rank(x) == 3) return ops::split_heads(b, x, call.positive_size(attribute));
  const Expr heads = ops::shape_of_rank(b, x, 4, "an input whose heads are not packed")[1];
  if (const int64_t stated = call.integer(attribute, 0); stated != 0) {
    b.require(equal(heads, call.positive_size(attribute)),
              Message("{} is {}, but the input has {} heads", attribute, stated, heads));
  }
  return x;
}

/// Applies Attention's mask, causality, windows and key lengths to a score.
class ScoreMask {
 public:
  ScoreMask(Call& call, Shape scores, Expr past)
      : b_(call.b), scores_(std::move(scores)), past_(std::move(past)) {
    if (call.opset() >= 25) {
      before_ = window(call, "left_window_size");
      after_ = window(call, "right_window_size");
    }
    if (call.flag("is_causal")) after_ = 0;
    if (call.has_input(3)) read_mask(call);
    if (!call.has_input(6)) return;
    if (call.opset() < 24) model_error("nonpad_kv_seqlen needs opset 24");
    if (call.has_input(4)) model_error("nonpad_kv_seqlen cannot be used with a past");
    lengths_ = call.input(6);
    ops::expect_shape(b_, lengths_, {scores_[0]}, "nonpad_kv_seqlen");
    ops::expect_between(b_, lengths_, 0, scores_[3], "a length in nonpad_kv_seqlen");
  }

  Expr operator()(const ops::ScorePosition& at, Expr score) const {
    Expr is_visible = boolean(true);
    Expr position = at.query + past_;
    if (lengths_.defined()) {
      const Expr length = ops::clamped_index(b_.load(lengths_, {at.batch}), 0, scores_[3]);
      is_visible = at.key < length;
      position = at.query + length - scores_[2];
    }
    if (before_ >= 0) is_visible = is_visible & (position - before_ <= at.key);
    if (after_ >= 0) is_visible = is_visible & (at.key <= position + after_);
    if (mask_.defined()) {
      const Shape covered = b_.resolve(concat(take(scores_, 3), {masked_keys_}));
      const Expr element =
          b_.load(mask_, ops::broadcast_indices(b_.shape(mask_), covered, at.indices()));
      const Expr is_covered = at.key < covered[3];
      const Expr given = guarded(is_covered, element, integer(element.type(), 0));
      if (given.type() == DType::Bool) {
        is_visible = is_visible & given;
      } else {
        is_visible = is_visible & is_covered;
        score = score + cast(score.type(), given);
      }
    }
    return ops::hide_unless(is_visible, score);
  }

 private:
  static int64_t window(Call& call, std::string_view attribute) {
    const int64_t size = call.integer(attribute, -1);
    if (size < -1) model_error("{} is {}", attribute, size);
    return std::min(size, 2 * kLargestSize);
  }

  /// From opset 24 a mask may be shorter than the keys, which hides the remaining ones.
  void read_mask(const Call& call) {
    mask_ = ops::computable(b_, call.input(3));
    masked_keys_ = call.opset() >= 24 && b_.rank(mask_) > 0 ? b_.shape(mask_).back() : scores_[3];
    b_.require(masked_keys_ <= scores_[3],
               Message("the mask covers {} keys, but there are {}", masked_keys_, scores_[3]));
    ops::require_broadcast_to(b_, mask_, concat(take(scores_, 3), {masked_keys_}));
  }

  Builder& b_;
  Shape scores_;
  Expr past_;
  /// How many keys a query sees on each side of its own, or -1 for all.
  int64_t before_ = -1;
  int64_t after_ = -1;
  Value mask_;
  Expr masked_keys_;
  Value lengths_;
};

Values attention(Call& call) {
  Builder& b = call.b;
  const int64_t rank = b.rank(call.input(0));
  if (b.rank(call.input(1)) != rank || b.rank(call.input(2)) != rank) {
    model_error("the query, key and value differ in rank");
  }
  const Value query = with_heads(call, 0, "q_num_heads");
  Value key = with_heads(call, 1, "kv_num_heads");
  Value value = with_heads(call, 2, "kv_num_heads");
  ops::common_type(b, {query, key});
  Expr past = 0;
  if (call.has_input(4) || call.has_input(5)) {
    past = ops::shape_of_rank(b, call.input(4), 4, "past_key")[2];
    const Expr values = ops::shape_of_rank(b, call.input(5), 4, "past_value")[2];
    b.require(equal(past, values), Message("the past has {} keys, but {} values", past, values));
    ops::score_shape(b, query, key, value);
    key = b(ops::Concat{2}, {call.input(4), key});
    value = b(ops::Concat{2}, {call.input(5), value});
  }

  ops::AttentionOptions options;
  if (call.has("scale")) options.scale = call.real("scale", 1);
  options.softcap = call.real("softcap", 0);
  options.softmax_in_float64 = to_dtype(call.integer("softmax_precision", 1)) == DType::Float64;
  options.mask = ScoreMask(call, ops::score_shape(b, query, key, value), past);
  const Value wide = ops::computable(b, query);
  const ops::AttentionStages stages =
      ops::attend(b, wide, ops::computable(b, key), ops::cast_like(b, value, wide), options);

  const Values shown{stages.scaled, stages.capped, stages.masked, stages.weights};
  const int64_t mode = call.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode >= std::ssize(shown)) model_error("qk_matmul_output_mode is {}", mode);
  const Value result = rank == 3 ? ops::merge_heads(b, stages.result) : stages.result;
  return {ops::cast_like(b, result, query), key, value, ops::cast_like(b, shown[mode], query)};
}

Value rotary_embedding(Call& call) {
  Builder& b = call.b;
  const Value x = with_heads(call, 0, "num_heads");
  const int64_t stated = call.integer("rotary_embedding_dim", 0);
  if (stated < 0 || stated > kLargestSize) model_error("rotary_embedding_dim is {}", stated);
  const Expr rotated = stated > 0 ? Expr(stated) : b.shape(x)[3];
  const auto angles = [&](size_t position) {
    Value table = call.input(position);
    if (call.has_input(3)) table = b(ops::Gather{0}, {table, call.input(3)});
    const Expr pairs = ops::shape_of_rank(b, table, 3, "the angles of the tokens")[2];
    b.require(equal(2 * pairs, rotated),
              Message("{} angles cannot rotate {} elements", pairs, rotated));
    return table;
  };
  ops::require_rank_at_least(b, call.input(1), 2);
  ops::require_rank_at_least(b, call.input(2), 2);
  const Value result = b(ops::Rotate{call.flag("interleaved")}, {x, angles(1), angles(2)});
  return b.rank(call.input(0)) == 3 ? ops::merge_heads(b, result) : result;
}

/// Reads the inputs that the update rule calls for.
void read_update_rule(Call& call, ops::LinearAttention& operands) {
  Builder& b = call.b;
  const std::string_view rule =
      call.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  if (call.has_input(4) != rule.starts_with("gated") ||
      call.has_input(5) != rule.ends_with("delta")) {
    model_error("decay and beta are not given as update rule {} needs", quote(rule));
  }
  const Shape values = b.shape(operands.value);
  const auto by_token = [&](size_t position, const Expr& narrow, const Expr& wide,
                            std::string_view what) {
    ops::common_type(b, {call.input(0), call.input(position)});
    const Value x = call.input(position);
    const Expr width = ops::shape_of_rank(b, x, 3, what)[2];
    ops::expect_shape(b, x, {values[0], values[2], width}, what);
    b.require(equal(width, narrow) | equal(width, wide),
              Message("{} has width {}, but must have {} or {}", what, width, narrow, wide));
    return x;
  };
  if (call.has_input(4)) {
    const Value decay = by_token(4, values[1], values[1] * b.shape(operands.key)[3], "decay");
    operands.decay = ops::split_heads(b, decay, values[1]);
  }
  if (call.has_input(5)) {
    const Value rate = by_token(5, 1, values[1], "beta");
    const Value each = b(ops::Expand{{values[1]}}, {rate});
    operands.rate =
        ops::split_heads(b, b(ops::Reshape{{values[0], values[2], values[1]}}, {each}), values[1]);
  }
}

Values linear_attention(Call& call) {
  Builder& b = call.b;
  call.integer("chunk_size", 0);  // It is a hint, which changes no result.
  const int64_t query_heads = call.positive_size("q_num_heads");
  const int64_t key_heads = call.positive_size("kv_num_heads");
  const bool has_value_heads = call.opset() >= 29 && call.integer("v_num_heads", 0) != 0;
  const int64_t value_heads = has_value_heads ? call.positive_size("v_num_heads") : key_heads;
  if (query_heads % key_heads != 0 || value_heads % key_heads != 0 ||
      (has_value_heads && query_heads != key_heads)) {
    model_error("{} query heads, {} key heads and {} value heads do not fit", query_heads,
                key_heads, value_heads);
  }

  ops::LinearAttention operands;
  ops::common_type(b, {call.input(0), call.input(1), call.input(2)});
  operands.query = ops::split_heads(b, call.input(0), query_heads);
  operands.key = ops::split_heads(b, call.input(1), key_heads);
  operands.value = ops::split_heads(b, call.input(2), value_heads);
  const DType type = ops::common_type(b, {operands.query}, ops::Domain::Float);
  const Shape queries = b.shape(operands.query);
  const Expr width = b.shape(operands.value)[3];
  ops::expect_shape(b, operands.key, {queries[0], key_heads, queries[2], queries[3]}, "the key");
  ops::expect_shape(b, operands.value, {queries[0], value_heads, queries[2], width}, "the value");
  const Shape state{queries[0], value_heads, queries[3], width};
  if (call.has_input(3)) {
    ops::expect_shape(b, call.input(3), state, "past_state");
    const Value past = ops::cast_like(b, call.input(3), operands.query);
    operands.state = b.compute(state, [&](const Exprs& at) { return b.load(past, at); });
  } else {
    operands.state = ops::zeros_of(b, type, state);
  }
  read_update_rule(call, operands);
  if (const double scale = call.real("scale", 0); scale != 0) operands.scale = scale;
  operands.keeps_states = call.opset() >= 29 && call.wants_output(2);

  const ops::LinearAttentionResults results = ops::attend_linearly(b, operands);
  const Value state_like = call.input(call.has_input(3) ? 3 : 0);
  Values outputs{ops::cast_like(b, ops::merge_heads(b, results.result), call.input(0)),
                 ops::cast_like(b, results.last_state, state_like)};
  if (!operands.keeps_states) return outputs;
  const Value states = b(ops::Transpose{{1, 0, 2, 3, 4}}, {results.states});
  return concat(outputs, {ops::cast_like(b, states, state_like)});
}

Values causal_conv_with_state(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const Value weights = call.input(1);
  const DType type = ops::common_type(b, {x, weights}, ops::Domain::Float);
  const Shape shape = ops::shape_of_rank(b, x, 3, "the input");
  const Expr taps = ops::shape_of_rank(b, weights, 3, "the weights")[2];
  ops::expect_shape(b, weights, {shape[1], 1, taps}, "the weights");
  b.require(taps > 0, Message("the kernel is empty"));
  const int64_t stated = call.opset() >= 29 ? call.integer("dilation", 1) : 1;
  if (stated < 1) model_error("the dilation is {}", stated);
  const int64_t dilation = taps == 1 ? 1 : stated;
  if (dilation > std::numeric_limits<int32_t>::max())
    unsupported("dilation {} is too large", dilation);

  const Shape state{shape[0], shape[1], (taps - 1) * dilation};
  const Value past = call.has_input(3) ? call.input(3) : ops::zeros_of(b, type, state);
  ops::expect_shape(b, past, state, "past_state");
  const Value history = b(ops::Concat{2}, {past, x});
  Value result = b.reduce(Reducer::Sum, shape, {taps}, [&](const Exprs& at, const Exprs& over) {
    return b.load(history, {at[0], at[1], at[2] + over[0] * dilation}) *
           b.load(weights, {at[1], 0, over[0]});
  });
  if (call.has_input(2)) {
    ops::expect_shape(b, call.input(2), {shape[1]}, "the bias");
    result = ops::add(b, result, ops::along_axis(b, call.input(2), 1, 3));
  }
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") {
    result = ops::mul(b, result, apply(b, ops::UnaryFunction::Sigmoid, result));
  }
  return {result, ops::slice_axis(b, history, 2, shape[2], state[2])};
}

Value grouped_matmul(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const Value groups = call.input(2);
  Value weights = call.input(1);
  const DType type = ops::common_type(b, {x, weights}, ops::Domain::Float);
  ops::shape_of_rank(b, weights, 3, "the weights");
  if (call.flag("transB")) weights = b(ops::Transpose{{0, 2, 1}}, {weights});
  const Shape matrices = b.shape(weights);
  const Shape choices = ops::shape_of_rank(b, groups, 2, "group_indices");
  ops::expect_shape(b, x, {choices[0], matrices[1]}, "the input");
  ops::expect_between(b, groups, 0, matrices[0] - 1, "a group index");
  const Value products = b.reduce(
      Reducer::Sum, concat(choices, {matrices[2]}), {matrices[1]},
      [&](const Exprs& at, const Exprs& over) {
        const Expr group = ops::clamped_index(b.load(groups, take(at, 2)), 0, matrices[0] - 1);
        return b.load(x, {at[0], over[0]}) *
               guarded(matrices[0] > 0, b.load(weights, {group, over[0], at[2]}), real(type, 0));
      });
  if (!call.has_input(3)) return products;
  ops::expect_shape(b, call.input(3), {matrices[0], matrices[2]}, "the bias");
  return ops::add(b, products, b(ops::Gather{0}, {call.input(3), groups}));
}

Value tensor_scatter(Call& call) {
  Builder& b = call.b;
  const Value cache = call.input(0);
  const Value update = call.input(1);
  ops::common_type(b, {cache, update});
  const int64_t axis = call.axis(-2);
  if (axis == 0) model_error("axis 0 is that of the batch");
  const Expr capacity = b.shape(cache)[axis];
  const Expr length = ops::shape_of_rank(b, update, b.rank(cache), "the update")[axis];
  Shape shape = b.shape(cache);
  shape[axis] = length;
  ops::expect_shape(b, update, shape, "the update");
  b.require(length <= capacity, Message("{} entries do not fit a cache of {}", length, capacity));

  const bool wraps = call.choice("mode", {"linear", "circular"}) == "circular";
  const Value starts =
      call.has_input(2) ? call.input(2) : ops::zeros_of(b, DType::Int64, {shape[0]});
  ops::common_type(b, {starts}, ops::Domain::Integer);
  ops::expect_shape(b, starts, {shape[0]}, "write_indices");
  if (!wraps) ops::expect_between(b, starts, 0, capacity - length, "a write index");
  return b.compute(b.shape(cache), [&](const Exprs& at) {
    Expr start = cast(DType::Int64, b.load(starts, {at[0]}));
    if (wraps) start = floor_mod(start, cast(DType::Int64, capacity));
    Exprs source = at;
    source[axis] = at[axis] - ops::clamped_index(start, 0, capacity);
    if (wraps) source[axis] = select(source[axis] < 0, source[axis] + capacity, source[axis]);
    return guarded(in_range(source[axis], length), b.load(update, source), b.load(cache, at));
  });
}

}  // namespace

Converters attention_converters() {
  return {
      // Float16 cannot overflow here, since the result lies within the range of the values.
      taking_narrow({"Attention", 7, attention}),
      {"CausalConvWithState", 4, causal_conv_with_state},
      {"GroupedMatMul", 4, grouped_matmul},
      typed_like({0, 3, 3}, {"LinearAttention", 6, linear_attention}),
      {"RotaryEmbedding", 4, rotary_embedding},
      moving({"TensorScatter", 3, tensor_scatter}),
  };
}

}  // namespace tenon::onnx
