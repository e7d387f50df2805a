#include "import/onnx/converters.h"
#include "import/onnx/quantization.h"
#include "ops/attention.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

int64_t checked_size(int64_t size, int64_t least, std::string_view what) {
  if (size < least || size > kLargestSize) model_error("{} is {}", what, size);
  return size;
}

void refuse_option(Call& call, std::string_view attribute) {
  if (call.flag(attribute)) unsupported("attribute {} is supported only as 0", quote(attribute));
}

void refuse_input(const Call& call, size_t position, std::string_view name) {
  if (call.has_input(position)) unsupported("input {} is not supported", quote(name));
}

std::optional<double> stated_scale(Call& call) {
  const double scale = call.real("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

Expr load_broadcast(const Builder& b, Value x, const Shape& shape, const Exprs& at) {
  return b.load(x, ops::broadcast_indices(b.shape(x), b.resolve(shape), at));
}

/// Cuts the last axis into the query, the key and the value.
Values split_projections(Builder& b, Value x, const Exprs& widths) {
  const int64_t axis = b.rank(x) - 1;
  b.require(equal(b.shape(x)[axis], widths[0] + widths[1] + widths[2]),
            Message("{} elements do not split into {}", b.shape(x)[axis], widths));
  Expr start = 0;
  return map(widths, [&](const Expr& width) {
    return ops::slice_axis(b, x, axis, std::exchange(start, start + width), width);
  });
}

using Padding = std::function<Expr(const ops::ScorePosition& at)>;

/// Returns a test for padded keys. The mask holds a flag for each key, a flag for each query and
/// key, or each sequence's end, optionally followed by each one's start.
Padding read_padding(Builder& b, Value mask, const Shape& scores) {
  ops::common_type(b, {mask}, ops::Domain::Integer);
  const int64_t rank = b.rank(mask);
  const Expr& batch = scores[0];
  if (rank == 2 || rank == 3) {
    const Integers axes = rank == 2 ? Integers{0, 3} : Integers{0, 2, 3};
    ops::expect_shape(b, mask, permute(scores, axes), "the mask");
    return [=, &b](const ops::ScorePosition& at) {
      return b.load(mask, permute(at.indices(), axes)) <= 0;
    };
  }
  if (rank != 1 || b.shape(mask)[0] == 3 * batch + 2) {
    unsupported("a mask of type {} is not supported", b.type(mask));
  }
  const Expr size = b.shape(mask)[0];
  b.require(equal(size, batch) | equal(size, 2 * batch),
            Message("a mask of {} elements does not fit a batch of {}", size, batch));
  return [=, &b](const ops::ScorePosition& at) {
    const Expr end = b.load(mask, {at.batch});
    const Expr start =
        guarded(batch < size, b.load(mask, {batch + at.batch}), integer(end.type(), 0));
    const Expr key = cast(end.type(), at.key);
    return (key < start) | (key >= end);
  };
}

/// The core of Attention and MultiHeadAttention. The keys and values include `past` earlier ones,
/// and there may be a mask, and a bias for the scores.
Value attend_with_padding(Call& call, const Values& operands, const Expr& past, Value mask,
                          Value bias) {
  Builder& b = call.b;
  const Shape scores = ops::score_shape(b, operands[0], operands[1], operands[2]);
  const bool is_causal = call.flag("unidirectional");
  const double penalty = call.real("mask_filter_value", -10000);
  const Padding is_padding = mask.defined() ? read_padding(b, mask, scores) : Padding();
  if (bias.defined()) {
    ops::common_type(b, {operands[0], bias});
    ops::require_broadcast_to(b, bias, scores);
  }
  ops::AttentionOptions options;
  options.scale = stated_scale(call);
  options.mask = [&](const ops::ScorePosition& at, Expr score) {
    if (bias.defined()) score = score + load_broadcast(b, bias, scores, at.indices());
    if (is_padding) score = select(is_padding(at), score + real(score.type(), penalty), score);
    // A lone query sees every key.
    return is_causal ? ops::hide_unless(equal(scores[2], 1) | (at.key <= at.query + past), score)
                     : score;
  };
  return ops::merge_heads(b, ops::attend(b, operands[0], operands[1], operands[2], options).result);
}

/// Attention and QAttention, from the product of their input and weights on.
Values attend_projected(Call& call, Value projected, Value mask, Value earlier_cache, Value bias) {
  Builder& b = call.b;
  refuse_option(call, "do_rotary");
  call.integer("rotary_embedding_dim", 0);
  refuse_option(call, "past_present_share_buffer");
  ops::shape_of_rank(b, call.input(0), 3, "the input");
  const Expr width = ops::shape_of_rank(b, call.input(1), 2, "the weights")[1];
  if (call.has_input(2)) {
    ops::expect_shape(b, call.input(2), {width}, "the bias");
    projected = ops::add(b, projected, call.input(2));
  }
  Exprs widths = map(call.integers("qkv_hidden_sizes", {}),
                     [](int64_t size) { return Expr(checked_size(size, 0, "a hidden size")); });
  if (widths.empty()) widths.assign(3, floor_div(width, 3));
  if (widths.size() != 3) model_error("qkv_hidden_sizes has {} entries", widths.size());
  Values operands = map(split_projections(b, projected, widths), [&](Value part) {
    return ops::split_heads(b, part, call.positive_size("num_heads"));
  });

  Expr past = 0;
  if (earlier_cache.defined()) {
    const Shape shape = ops::shape_of_rank(b, earlier_cache, 5, "the past");
    b.require(equal(shape[0], 2), Message("the past has {} parts, not 2", shape[0]));
    past = shape[3];
    for (const int64_t part : {0, 1}) {
      const Value earlier =
          b(ops::Reshape{drop(shape, 1)}, {ops::slice_axis(b, earlier_cache, 0, part, 1)});
      operands[1 + part] = b(ops::Concat{2}, {earlier, operands[1 + part]});
    }
  }
  const Value result = attend_with_padding(call, operands, past, mask, bias);
  if (!call.wants_output(1)) return {result};
  const Values present = map(drop(operands, 1), [&](Value part) {
    return b(ops::Reshape{concat({1}, b.shape(part))}, {part});
  });
  return {result, b(ops::Concat{0}, present)};
}

Values attention(Call& call) {
  refuse_input(call, 6, "past_sequence_length");
  const Value projected = call.b(ops::MatMul{}, {call.input(0), call.input(1)});
  return attend_projected(call, projected, optional_input(call, 3), optional_input(call, 4),
                          optional_input(call, 5));
}

Values quantized_attention(Call& call) {
  const auto factor = [&](size_t i) {
    return Values{call.input(i), call.input(3 + i), optional_input(call, 6 + i)};
  };
  return attend_projected(call, product_as_floats(call.b, factor(0), factor(1)),
                          optional_input(call, 5), optional_input(call, 8), {});
}

/// With more new keys than queries, a causal mask may align the queries with the first of those
/// keys or with the last, and engines differ. A lone query sees every key in all of them.
void require_aligned_queries(Builder& b, const Values& operands, const Expr& past) {
  constexpr std::string_view kCause =
      "unidirectional attention with more new keys than queries has no agreed meaning";
  const Expr queries = b.shape(operands[0])[2];
  const Expr is_aligned = (queries <= 1) | (b.shape(operands[1])[2] - past <= queries);
  if (b.resolve(is_aligned).is_false()) unsupported("{}", kCause);
  b.require(is_aligned, Message("{}", std::string(kCause)));
}

Values multi_head_attention(Call& call) {
  Builder& b = call.b;
  refuse_input(call, 8, "past_sequence_length");
  refuse_input(call, 9, "cache_indirection");
  if (!call.has_input(1) || !call.has_input(2)) unsupported("packed inputs are not supported");
  const int64_t heads = call.positive_size("num_heads");
  Values operands{call.input(0), call.input(1), call.input(2)};
  // Keys and values that come with an axis of heads have had their bias added.
  const bool has_heads = b.rank(operands[1]) == 4;
  const int64_t packed = has_heads ? 1 : 3;
  for (const int64_t i : iota(0, 3)) {
    ops::shape_of_rank(b, operands[i], i < packed ? 3 : 4, "a query, key or value");
  }
  if (call.has_input(3)) {
    ops::shape_of_rank(b, call.input(3), 1, "the bias");
    const Exprs widths =
        map(operands, [&](Value x) { return b.shape(x).back() * (b.rank(x) == 4 ? heads : 1); });
    const Values biases = split_projections(b, call.input(3), widths);
    for (const int64_t i : iota(0, packed)) operands[i] = ops::add(b, operands[i], biases[i]);
  }
  for (const int64_t i : iota(0, packed)) operands[i] = ops::split_heads(b, operands[i], heads);

  Expr past = 0;
  if (call.has_input(6) || call.has_input(7)) {
    if (has_heads) unsupported("a past is not supported for keys that have an axis of heads");
    past = ops::shape_of_rank(b, call.input(6), 4, "past_key")[2];
    for (const int64_t i : {1, 2})
      operands[i] = b(ops::Concat{2}, {call.input(5 + i), operands[i]});
  }
  if (call.flag("unidirectional")) require_aligned_queries(b, operands, past);
  const Value result =
      attend_with_padding(call, operands, past, optional_input(call, 4), optional_input(call, 5));
  return {result, operands[1], operands[2]};
}

/// Rotary embedding by table. `tables` holds cosines and sines, and `positions` is
/// `[batch, length]`.
Value rotate_by_position(Builder& b, Value x, const Values& tables, Value positions,
                         bool interleaved) {
  const auto angles = [&](Value table) {
    return ops::look_up_rows(b, table, positions, "a position");
  };
  return b(ops::Rotate{interleaved}, concat({x}, map(tables, angles)));
}

/// ONNX Runtime takes a table that is wider than the rotation for a buffer with room to spare, in
/// which the rows of `pairs` angles follow each other.
Value with_rows_of(Builder& b, Value table, int64_t pairs) {
  const Shape shape = ops::shape_of_rank(b, table, 2, "a table");
  b.require(pairs <= shape[1], Message("a table of {} is too narrow", shape));
  if (shape[1] == pairs) return table;
  const Value flat = b(ops::Reshape{{product(shape)}}, {table});
  return b(ops::Reshape{{shape[0], pairs}}, {ops::slice_axis(b, flat, 0, 0, shape[0] * pairs)});
}

Value rotary_embedding(Call& call) {
  Builder& b = call.b;
  refuse_option(call, "is_packed_batching");
  if (call.real("scale", 1) != 1) unsupported("a scale is not supported");
  const Expr pairs = ops::shape_of_rank(b, call.input(2), 2, "cos_cache")[1];
  const int64_t heads = checked_size(call.integer("num_heads", 0), 0, "num_heads");
  Value x = call.input(0);
  if (b.rank(x) == 3) {
    x = ops::split_heads(b, x,
                         heads > 0 ? Expr(heads) : floor_div(b.shape(x)[2], max(2 * pairs, 1)));
  }
  const Shape shape = ops::shape_of_rank(b, x, 4, "an input whose heads are not packed");
  const int64_t stated =
      checked_size(call.integer("rotary_embedding_dim", 0), 0, "rotary_embedding_dim");
  Values tables{call.input(2), call.input(3)};
  if (stated > 0) {
    b.require(equal(2 * pairs, stated) | (equal(2 * pairs, shape[3]) & (stated <= shape[3])),
              Message("the tables rotate {} elements, not {}", 2 * pairs, stated));
    tables = map(tables, [&](Value table) { return with_rows_of(b, table, stated / 2); });
  }

  Value positions = call.input(1);
  if (b.rank(positions) < 2) {
    const Value first = call.scalar_input(1);
    positions = b(ops::Range{shape[2]}, {first, ops::number(b, first, 1)});
    positions = b(ops::Reshape{{1, shape[2]}}, {positions});
  }
  x = rotate_by_position(b, x, tables, positions, call.flag("interleaved"));
  return b.rank(call.input(0)) == 3 ? ops::merge_heads(b, x) : x;
}

/// GroupQueryAttention. Each sequence fills the key/value cache up to a length of its own.
class GroupQuery {
 public:
  explicit GroupQuery(Call& call) : call_(call), b_(call.b) {
    refuse_options();
    read_operands();
    read_lengths();
  }

  Values build() {
    rotate();
    const Value keys = cached(kPastKey, operands_[1]);
    const Value values = cached(kPastValue, operands_[2]);
    const Shape scores = ops::score_shape(b_, operands_[0], keys, values);
    ops::AttentionOptions options;
    options.scale = stated_scale(call_);
    options.softcap = call_.real("softcap", 0);
    options.mask = mask(scores);
    if (call_.integer("smooth_softmax", 0) == 1) {
      options.sinks = ops::zeros_of(b_, b_.dtype(keys), {scores[1]});
    }
    if (call_.has_input(kSinks)) options.sinks = call_.input(kSinks);
    const Value result = ops::attend(b_, operands_[0], keys, values, options).result;
    return {ops::merge_heads(b_, result), keys, values};
  }

 private:
  // The positions of the inputs.
  static constexpr size_t kPastKey = 3;
  static constexpr size_t kPastValue = 4;
  static constexpr size_t kLastPositions = 5;
  static constexpr size_t kTotal = 6;
  static constexpr size_t kCosines = 7;
  static constexpr size_t kSines = 8;
  static constexpr size_t kPositions = 9;
  static constexpr size_t kBias = 10;
  static constexpr size_t kSinks = 11;

  void refuse_options() {
    for (const std::string_view option :
         {"qk_output", "sliding_window_cache", "kv_cache_bit_width"}) {
      refuse_option(call_, option);
    }
    call_.choice("k_quant_type", {"NONE"});
    call_.choice("v_quant_type", {"NONE"});
    refuse_input(call_, kPositions, "position_ids");
    size_t position = kSinks;
    for (const std::string_view name :
         {"k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"}) {
      refuse_input(call_, ++position, name);
    }
  }

  void read_operands() {
    const int64_t key_heads = call_.positive_size("kv_num_heads");
    const Exprs heads{call_.positive_size("num_heads"), key_heads, key_heads};
    const Shape shape = ops::shape_of_rank(b_, call_.input(0), 3, "the query");
    if (call_.has_input(1) || call_.has_input(2)) {
      operands_ = {call_.input(0), call_.input(1), call_.input(2)};
    } else {
      const Expr width = floor_div(shape[2], heads[0] + 2 * key_heads);
      operands_ = split_projections(b_, call_.input(0),
                                    map(heads, [&](const Expr& count) { return count * width; }));
    }
    for (const int64_t i : iota(0, 3)) operands_[i] = ops::split_heads(b_, operands_[i], heads[i]);
    const Shape scores = ops::score_shape(b_, operands_[0], operands_[1], operands_[2]);
    b_.require(equal(scores[2], scores[3]),
               Message("there are {} new keys for {} queries", scores[3], scores[2]));
  }

  Expr batch() const { return b_.shape(operands_[0])[0]; }
  Expr length() const { return b_.shape(operands_[0])[2]; }

  void read_lengths() {
    const Exprs total = call_.indices(kTotal);
    if (total.size() != 1) model_error("total_sequence_length has {} elements", total.size());
    total_ = total[0];
    const bool has_past = call_.has_input(kPastKey) || call_.has_input(kPastValue);
    const Expr held =
        has_past ? ops::shape_of_rank(b_, call_.input(kPastKey), 4, "past_key")[2] : 0;
    capacity_ = max(total_, held);
    b_.require(length() <= total_,
               Message("{} tokens exceed the total length, {}", length(), total_));

    // A first prompt may be padded at its end. Any later call adds all of its tokens.
    const Expr is_first = equal(length(), total_);
    const Value given = b_(ops::Reshape{{batch()}}, {call_.input(kLastPositions)});
    ops::expect_between(b_, given, select(is_first, 0, length() - 1),
                        min(total_, held + length()) - 1, "an element of seqlens_k");
    ends_ = b_.compute({batch()},
                       [&](const Exprs& at) { return cast(DType::Int64, b_.load(given, at)) + 1; });
    starts_ = b_.compute({batch()}, [&](const Exprs& at) {
      return max(b_.load(ends_, at) - cast(DType::Int64, length()), 0);
    });
  }

  /// The position of a sequence's first new token.
  Expr start(const Expr& sequence) const {
    return ops::clamped_index(b_.load(starts_, {sequence}), 0, capacity_);
  }

  void rotate() {
    const bool interleaved = call_.flag("rotary_interleaved");
    if (!call_.flag("do_rotary")) return;
    const Value positions = b_.compute({batch(), length()}, [&](const Exprs& at) {
      return b_.load(starts_, {at[0]}) + cast(DType::Int64, at[1]);
    });
    const Values tables{call_.input(kCosines), call_.input(kSines)};
    for (const int64_t i : {0, 1}) {
      operands_[i] = rotate_by_position(b_, operands_[i], tables, positions, interleaved);
    }
  }

  /// Builds the updated cache, which holds each sequence's past, then its new entries, then zeros.
  Value cached(size_t input, Value added) {
    Shape shape = b_.shape(added);
    shape[2] = 0;
    Value past = ops::zeros_of(b_, b_.dtype(added), shape);
    if (call_.has_input(kPastKey)) {
      past = call_.input(input);
      shape[2] = b_.shape(call_.input(kPastKey))[2];
      ops::common_type(b_, {past, added});
      ops::expect_shape(b_, past, shape, "the past");
    }
    return b_.compute({shape[0], shape[1], capacity_, shape[3]}, [&](const Exprs& at) {
      const Expr offset = at[2] - start(at[0]);
      const Expr zero = real(b_.dtype(added), 0);
      return guarded(in_range(offset, length()), b_.load(added, {at[0], at[1], offset, at[3]}),
                     guarded((offset < 0) & (at[2] < b_.shape(past)[2]), b_.load(past, at), zero));
    });
  }

  decltype(ops::AttentionOptions::mask) mask(const Shape& scores) {
    const bool is_causal = call_.flag("causal", true);
    const int64_t window =
        checked_size(call_.integer("local_window_size", -1), -1, "local_window_size");
    if (window >= 0 && !is_causal) model_error("a local window must be causal");
    Shape biased = scores;
    if (call_.has_input(kBias)) {
      ops::common_type(b_, {operands_[0], call_.input(kBias)});
      biased[3] = ops::shape_of_rank(b_, call_.input(kBias), 4, "attention_bias")[3];
      b_.require(total_ <= biased[3],
                 Message("attention_bias covers {} keys of {}", biased[3], total_));
      ops::require_broadcast_to(b_, call_.input(kBias), biased);
    }
    return [=, this](const ops::ScorePosition& at, Expr score) {
      const Expr position = start(at.batch) + at.query;
      Expr is_visible = cast(DType::Int64, at.key) < b_.load(ends_, {at.batch});
      if (is_causal) is_visible = is_visible & (at.key <= position);
      if (window >= 0) is_visible = is_visible & (position - window < at.key);
      if (call_.has_input(kBias)) {
        const Expr bias = load_broadcast(b_, call_.input(kBias), biased, at.indices());
        score = score + guarded(at.key < b_.resolve(biased[3]), bias, real(score.type(), 0));
      }
      return ops::hide_unless(is_visible, score);
    };
  }

  Call& call_;
  Builder& b_;
  /// The query, and the new keys and values.
  Values operands_;
  /// The length of the longest sequence.
  Expr total_;
  Expr capacity_;
  /// For each sequence, where its new tokens start and end.
  Value starts_;
  Value ends_;
};

}  // namespace

Converters contrib_attention_converters() {
  return {
      multiplying({"com.microsoft.Attention", 7, attention}),
      {"com.microsoft.GroupQueryAttention", 17,
       [](Call& call) { return GroupQuery(call).build(); }},
      {"com.microsoft.MultiHeadAttention", 10, multi_head_attention},
      {"com.microsoft.QAttention", 9, quantized_attention},
      {"com.microsoft.RotaryEmbedding", 4, rotary_embedding},
  };
}

}  // namespace tenon::onnx
