// The one definition of a language model's decoder, with the variations that its families need:
//
//   x = embedding[tokens]
//   for each layer
//     queries, keys, values = projections of norm(x), perhaps normalised, and rotated
//     write the keys and values to the cache
//     x += output(attention over the cache)              # perhaps normalised before it is added
//     x += down(activation(gate(norm(x))) * up(norm(x))) # the same
//   logits = head(norm(x)), for the last rows
//
// A step takes the same number of tokens for each of a batch of sequences. Each sequence has a
// cache `[layer][keys or values][head][room][width]`, which lies at its own origin in one input.
// `runtime/sequence/api.cpp` gives the inputs in the order that they are declared here.

#include "import/decoder/decoder.h"

#include <numeric>

#include "expr/estimate.h"
#include "graph/attention.h"
#include "import/decoder/stored_matrix.h"
#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/normalization.h"
#include "ops/operands.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::decoder {
namespace {

using Json = nlohmann::json;

constexpr DType kFloat = DType::Float32;

Expr f32(double value) { return real(kFloat, value); }

Expr capped(const Expr& x, double cap) {
  return cap > 0 ? unary(Kind::Tanh, x * f32(1 / cap)) * f32(cap) : x;
}

int64_t size_named(const Json& model, const std::string& name) {
  const int64_t size = model.at(name);
  if (size < 1 || size > INT32_MAX) model_error("its {} is {}", name, size);
  return size;
}

class Decoder {
 public:
  Decoder(const Json& model, bool may_round, const Bindings& bindings)
      : model_(model),
        batch_(bindings.symbol("batch", kTypicalSize)),
        length_(bindings.symbol("length", kTypicalSize)),
        keys_(bindings.symbol("keys", kTypicalSize)),
        rows_(bindings.symbol("rows", kTypicalSize)) {
    if (heads_ % key_heads_ != 0)
      model_error("{} heads cannot share {} heads of keys", heads_, key_heads_);
    if (layers_.empty()) model_error("it has no layers");
    const std::string format = layers_[0].at("query").at("format");
    language_.cache_type = may_round || !dtype_named(format) ? DType::Float16 : kFloat;
  }

  Module build() && {
    declare_inputs();
    for (const Json& rotation : model_.at("rotations"))
      rotations_.push_back(read_rotation(rotation));
    const StoredMatrix table = matrix(model_, "embedding", {language_.vocabulary, width_});
    Value x = embed(table);
    for (const Json& layer : layers_) {
      prefix_ = text("layers.{}.", &layer - &layers_[0]);
      const Value attended =
          project(attend(layer, norm(layer, "attention_norm", x)), layer, "output", width_);
      x = ops::add(b_, x, norm(layer, "after_attention_norm", attended));
      x = ops::add(b_, x,
                   norm(layer, "after_mlp_norm", feed_forward(layer, norm(layer, "mlp_norm", x))));
    }
    prefix_ = "";
    x = b_.compute({batch_, rows_, width_}, [&](const Exprs& at) {
      return b_.load(x, {at[0], length_ - rows_ + at[1], at[2]});
    });
    x = norm(model_, "final_norm", x);
    b_.set_origin(Origin::node("head", "MatMul"));
    x = multiply(x, model_.contains("head") ? matrix(model_, "head", {language_.vocabulary, width_})
                                            : table);
    b_.output("logits", b_.compute(b_.shape(x), [&](const Exprs& at) {
      return capped(b_.load(x, at), model_.at("logit_cap"));
    }));
    Module module = module_of(std::move(b_).finish());
    module.language = std::make_shared<Language>(std::move(language_));
    return module;
  }

 private:
  /// Tables `[batch, length, head width]`. The sines of the first half are negated, and elements
  /// beyond the pairs have a cosine of 1 and a sine of 0.
  struct Rotation {
    int64_t pairs;
    Value cosines;
    Value sines;
  };

  void declare_inputs() {
    const Expr size = size_symbol("cache");
    tokens_ = b_.input("tokens", {DType::Int32, {batch_, length_}});
    starts_ = b_.input("starts", {DType::Int64, {batch_}});
    origins_ = b_.input("origins", {DType::Int64, {batch_}});
    rooms_ = b_.input("rooms", {DType::Int64, {batch_}});
    cache_ = b_.input("cache", {language_.cache_type, {size}});
    // These two pass a size: a bound on the sequences' lengths after the step, and that of the
    // logits.
    b_.input("keys", {DType::Bool, {keys_, 0}});
    b_.input("rows", {DType::Bool, {rows_, 0}});
    b_.require(rows_ <= length_,
               Message("there are {} rows of logits for {} tokens", rows_, length_));
  }

  Expr index(Value vector, const Expr& sequence) const {
    return cast(DType::Index, b_.load(vector, {sequence}));
  }

  StoredMatrix matrix(const Json& owner, const std::string& name, const Integers& shape,
                      const StoredMatrix::RowOrder& order = {}) {
    return {b_, files_, owner.at(name), shape, order};
  }

  Rotation read_rotation(const Json& rotation) {
    b_.set_origin(Origin::node("rotation", "RotaryEmbedding"));
    std::vector<float> frequencies = rotation.at("frequencies");
    const int64_t pairs = std::ssize(frequencies);
    if (pairs == 0 || 2 * pairs > head_width_)
      model_error("cannot rotate {} pairs in a head of {} elements", pairs, head_width_);
    frequencies = concat(frequencies, frequencies);
    frequencies.resize(head_width_);
    const Value table = b_.constant(Tensor::copy_of(kFloat, {head_width_}, frequencies.data()));
    const Expr scale = f32(rotation.at("scale"));
    const auto of_angle = [&](Kind function, const Expr& first_scale) {
      return b_.compute({batch_, length_, head_width_}, [&](const Exprs& at) {
        const Expr angle = cast(kFloat, index(starts_, at[0]) + at[1]) * b_.load(table, {at[2]});
        return unary(function, angle) *
               select(at[2] < pairs, first_scale, select(at[2] < 2 * pairs, scale, f32(1)));
      });
    };
    return {pairs, of_angle(Kind::Cos, scale), of_angle(Kind::Sin, -scale)};
  }

  Value embed(const StoredMatrix& table) {
    b_.set_origin(Origin::node("embedding", "Gather"));
    return b_.compute({batch_, length_, width_}, [&](const Exprs& at) {
      const Expr token = ops::clamped_index(b_.load(tokens_, take(at, 2)), 0, table.rows() - 1);
      return table.at(token, unflatten(at[2], table.column_extents())) *
             f32(model_.at("embedding_scale"));
    });
  }

  /// RMS norm along the last axis, if `owner` has such weights.
  Value norm(const Json& owner, const std::string& name, Value x,
             const StoredMatrix::RowOrder& order = {}) {
    if (!owner.contains(name)) return x;
    b_.set_origin(Origin::node(prefix_ + name, "RMSNormalization"));
    const Shape shape = b_.shape(x);
    const size_t outer = shape.size() - 1;
    const StoredMatrix stored = matrix(owner, name, {shape.back().bounds().low}, order);
    const Value weights = b_.compute({shape.back()}, [&](const Exprs& at) {
      return stored.at(at[0], {0}) + f32(model_.at("norm_offset"));
    });
    const Value squares = b_.reduce(
        Reducer::Sum, take(shape, outer), {shape.back()}, [&](const Exprs& at, const Exprs& over) {
          return b_.load(x, concat(at, over)) * b_.load(x, concat(at, over));
        });
    const Value gains = b_.compute(take(shape, outer), [&](const Exprs& at) {
      return 1 /
             sqrt(b_.load(squares, at) / cast(kFloat, shape.back()) + f32(model_.at("epsilon")));
    });
    return b_.compute(shape, [&](const Exprs& at) {
      return b_.load(x, at) * b_.load(gains, take(at, outer)) * b_.load(weights, {at.back()});
    });
  }

  Value multiply(Value x, const StoredMatrix& weights) {
    const Shape& extents = weights.column_extents();
    return b_.reduce(Reducer::Sum, concat(take(b_.shape(x), 2), {weights.rows()}), extents,
                     [&](const Exprs& at, const Exprs& over) {
                       return b_.load(x, {at[0], at[1], flatten(over, extents)}) *
                              weights.at(at[2], over);
                     });
  }

  Value project(Value x, const Json& layer, const std::string& name, int64_t outputs,
                const StoredMatrix::RowOrder& order = {}) {
    b_.set_origin(Origin::node(prefix_ + name, "MatMul"));
    const Value product =
        multiply(x, matrix(layer, name, {outputs, b_.shape(x)[2].bounds().low}, order));
    if (!layer.contains(name + "_bias")) return product;
    const StoredMatrix bias = matrix(layer, name + "_bias", {outputs}, order);
    return ops::add(b_, product,
                    b_.compute({outputs}, [&](const Exprs& at) { return bias.at(at[0], {0}); }));
  }

  Value feed_forward(const Json& layer, Value x) {
    const std::string name = model_.at("activation");
    if (name != "silu" && name != "gelu_tanh")
      unsupported("the activation {} is not supported", quote(name));
    const ops::Unary activation = name == "silu" ? ops::Unary{ops::UnaryFunction::Swish, 1}
                                                 : ops::Unary{ops::UnaryFunction::GeluTanh};
    const int64_t inner = layer.at("gate").at("shape").at(0);
    if (inner < 1) model_error("a layer's inner width is {}", inner);
    const Value gate = project(x, layer, "gate", inner);
    const Value up = project(x, layer, "up", inner);
    return project(ops::mul(b_, b_(activation, {gate}), up), layer, "down", width_);
  }

  /// Queries, keys or values, as `[batch, length, heads, head width]`.
  Value heads_of(Value x, const Json& layer, const std::string& name, int64_t heads) {
    const bool rotates = name != "value" && layer.contains("rotation");
    const Rotation rotation = rotates ? rotations_.at(layer.at("rotation")) : Rotation{};
    const int64_t pairs = rotation.pairs;
    // Neighbouring pairs are sorted into halves. A score is the same, as both of its sides are.
    StoredMatrix::RowOrder order;
    if (rotates && model_.at("interleaved")) {
      order = [&](const Expr& row) {
        const Expr i = floor_mod(row, head_width_);
        return row - i + select(i < 2 * pairs, floor_mod(i, pairs) * 2 + floor_div(i, pairs), i);
      };
    }
    const Value packed = project(x, layer, name, heads * head_width_, order);
    const Shape shape{batch_, length_, heads, head_width_};
    x = b_.compute(shape, [&](const Exprs& at) {
      return b_.load(packed, {at[0], at[1], at[2] * head_width_ + at[3]});
    });
    x = norm(layer, name + "_norm", x, order);
    if (!rotates) return x;
    b_.set_origin(Origin::node(prefix_ + name, "RotaryEmbedding"));
    return b_.compute(shape, [&](const Exprs& at) {
      const auto element = [&](const Expr& i) { return b_.load(x, concat(take(at, 3), {i})); };
      const Expr partner = guarded(at[3] < pairs, element(at[3] + pairs), element(at[3] - pairs));
      const Exprs angle{at[0], at[1], at[3]};
      return element(at[3]) * b_.load(rotation.cosines, angle) +
             partner * b_.load(rotation.sines, angle);
    });
  }

  /// Where the present layer's cache has a position of one head. The values' heads follow the
  /// keys'.
  Expr cache_position(const Expr& sequence, const Expr& head, const Expr& position) const {
    // Caches start on pages. Saying so lets a GPU read them by vectors.
    const int64_t step = std::gcd(head_width_, Attention::kWidthStep);
    return floor_div(index(origins_, sequence), step) * step +
           (head * index(rooms_, sequence) + position) * head_width_;
  }

  void write_to_cache(Value x, int64_t first_head) {
    constexpr double kLargestHalf = 65504;
    const Shape shape = b_.shape(x);
    const Value targets = b_.compute(take(shape, 3), [&](const Exprs& at) {
      return cast(DType::Int64,
                  cache_position(at[0], first_head + at[2], index(starts_, at[0]) + at[1]));
    });
    const Value rows = b_.compute(shape, [&](const Exprs& at) {
      Expr element = b_.load(x, at);
      if (language_.cache_type == kFloat) return element;
      return cast(language_.cache_type, clamp(element, f32(-kLargestHalf), f32(kLargestHalf)));
    });
    cache_ = b_.primitive(
        {.algorithm = Primitive::Algorithm::Update, .result = b_.type(cache_), .sizes = {1}},
        {cache_, targets, rows});
  }

  /// The formulas are the textbook's. `recognize_attention` makes one kernel of them.
  Value attend(const Json& layer, Value x) {
    const Value queries = heads_of(x, layer, "query", heads_);
    write_to_cache(heads_of(x, layer, "key", key_heads_), 0);
    write_to_cache(heads_of(x, layer, "value", key_heads_), key_heads_);
    b_.set_origin(Origin::node(prefix_ + "attention", "Attention"));
    const auto exists = [&](const Expr& sequence, const Expr& key) {
      return key < index(starts_, sequence) + length_;
    };
    const auto cached = [&](const Exprs& at, int64_t first_head, const Expr& key,
                            const Expr& element) {
      const Expr head = first_head + ops::shared_head(at[2], heads_, key_heads_);
      return guarded(exists(at[0], key),
                     cast(kFloat, b_.load(cache_, {cache_position(at[0], head, key) + element})),
                     f32(0));
    };
    const Shape shape{batch_, length_, heads_, keys_};
    const Value products =
        b_.reduce(Reducer::Sum, shape, {head_width_}, [&](const Exprs& at, const Exprs& over) {
          return b_.load(queries, concat(take(at, 3), over)) * cached(at, 0, at[3], over[0]);
        });
    const int64_t window = layer.at("window");
    const Value scores = b_.compute(shape, [&](const Exprs& at) {
      const Expr position = index(starts_, at[0]) + at[1];
      Expr is_visible = exists(at[0], at[3]) & (at[3] <= position);
      if (window > 0) is_visible = is_visible & (position - std::min(window, kLargestSize) < at[3]);
      return ops::hide_unless(
          is_visible,
          capped(b_.load(products, at) * f32(model_.at("score_scale")), model_.at("score_cap")));
    });
    const Value weights = b_(ops::Softmax{{3}}, {scores});
    const Value result = b_.reduce(Reducer::Sum, b_.shape(queries), {keys_},
                                   [&](const Exprs& at, const Exprs& over) {
                                     return b_.load(weights, concat(take(at, 3), over)) *
                                            cached(at, key_heads_, over[0], at[3]);
                                   });
    // The next layer's origins are data, and no constant offset, so that all layers share kernels.
    origins_ = b_.compute({batch_}, [&](const Exprs& at) {
      return cast(DType::Int64, cache_position(at[0], 2 * key_heads_, 0));
    });
    return b_.compute({batch_, length_, heads_ * head_width_}, [&](const Exprs& at) {
      return b_.load(result, concat(take(at, 2), unflatten(at[2], {heads_, head_width_})));
    });
  }

  const Json& model_;
  const Json& layers_ = model_.at("layers");
  const int64_t width_ = size_named(model_, "width");
  const int64_t heads_ = size_named(model_, "heads");
  const int64_t key_heads_ = size_named(model_, "key_heads");
  const int64_t head_width_ = size_named(model_, "head_width");
  Language language_{
      .vocabulary = size_named(model_, "vocabulary"),
      .context = size_named(model_, "context"),
      .longest_context = size_named(model_, "longest_context"),
      .cache_width = element_count({std::ssize(layers_), 2, key_heads_, head_width_}),
      .assets = model_.at("assets")};
  MappedFiles files_;
  Builder b_;
  const Expr batch_;
  const Expr length_;
  const Expr keys_;
  const Expr rows_;
  Value tokens_;
  /// For each sequence: the position of its first token, where the present layer's cache starts,
  /// and the positions that it has room for.
  Value starts_;
  Value origins_;
  Value rooms_;
  Value cache_;
  std::vector<Rotation> rotations_;
  /// Starts the names of the present layer's nodes.
  std::string prefix_;
};

}  // namespace

Module import_decoder(std::string_view description, bool may_round, const Bindings& bindings) try {
  return Decoder(Json::parse(description), may_round, bindings).build();
} catch (const Json::exception& error) {
  model_error("its settings cannot be read: {}", error.what());
}

}  // namespace tenon::decoder
