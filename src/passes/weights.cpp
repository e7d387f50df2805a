#include <array>
#include <cmath>

#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "interpreter/evaluate.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "support/error.h"
#include "support/parallel.h"
#include "support/ranges.h"

namespace tenon {
namespace {

constexpr DType kType = DType::Float32;
constexpr int64_t kFewestWeights = 4096;
constexpr int64_t kSmallestGroup = 16;

constexpr auto kFormats = std::to_array<WeightFormat>(
    {{"float16", 16}, {"int8", 8}, {"int4-g32", 4, 32}, {"int4-g128", 4, 128}});

DType type_with(int bits) {
  if (bits == 16) return DType::Float16;
  return bits == 8 ? DType::Int8 : DType::Int4;
}

/// Quantises a group symmetrically, and gives its scale. Four bits have so few codes that the
/// largest weight takes the extra one, -8, whatever its sign.
float quantize_group(std::span<const float> group, int bits, int8_t* codes) {
  // Adding and then subtracting this rounds a float to an integer.
  constexpr float kShifter = 3 << 22;
  const auto half = static_cast<float>(1 << (bits - 1));
  float low = 0;
  float high = 0;
  for (const float weight : group) {
    low = std::min(low, weight);
    high = std::max(high, weight);
  }
  const float largest = -low >= high ? low : high;
  const float scale = bits < 8 ? largest / -half : std::abs(largest) / (half - 1);
  const float divisor = scale != 0 ? scale : 1;
  for (const float weight : group)
    *codes++ =
        static_cast<int8_t>(std::clamp(weight / divisor, -half, half - 1) + kShifter - kShifter);
  return scale;
}

/// Gives the codes, and a scale for each point of the first `rank` axes.
std::vector<Tensor> quantize(const Tensor& weights, int bits, size_t rank) {
  const Integers shape = take(weights.shape(), rank);
  const int64_t groups = element_count(shape);
  const int64_t size = weights.size() / groups;
  std::vector<float> scales(groups);
  const Tensor codes = Tensor::filled(DType::Int8, weights.shape(), [&](std::byte* data) {
    const int64_t threads = compiler_threads();
    parallel_for(threads, [&](int64_t share) {
      for (int64_t i = groups * share / threads; i < groups * (share + 1) / threads; ++i) {
        scales[i] = quantize_group(floats_of(weights).subspan(i * size, size), bits,
                                   reinterpret_cast<int8_t*>(data) + (i * size));
      }
    });
  });
  return {codes, Tensor::copy_of(kType, shape, scales.data())};
}

Tensor rounded(DType type, const Tensor& weights) {
  const Exprs axes = make_axes("i", to_exprs(weights.shape()));
  return evaluate({axes, cast(type, load(kType, 0, axes))},
                  [&](int) -> const Tensor& { return weights; });
}

/// The element at `at` of a fixed formula, stored as `type`. Integers have a scale for each point
/// of the first `rank` axes. Nothing if the type cannot hold some weight.
std::optional<QuantizedView> compressed(Editor& editor, const Formula& weights, DType type,
                                        size_t rank, const Exprs& at) {
  const auto parts = editor.derive(text("{} {}", type, rank), weights, [&](const Tensor& all) {
    constexpr float kLargestHalf = 65504;
    constexpr float kLargestBFloat16 = 0x1.fep127;
    const float limit = type == DType::Float16 ? kLargestHalf : kLargestBFloat16;
    if (!std::ranges::all_of(floats_of(all), [&](float one) { return std::abs(one) <= limit; }))
      return std::vector<Tensor>();
    return is_16_bit_float(type) ? std::vector{rounded(type, all)}
                                 : quantize(all, info(type).bits, rank);
  });
  if (parts.empty()) return std::nullopt;
  QuantizedView stored{editor.add(parts[0], at)};
  if (parts.size() > 1) stored.scale = editor.add(parts[1], take(at, rank));
  return stored;
}

/// For each position along K, the mean over the channels, which are the first `rank` axes. Gives
/// nothing unless some mean is larger than the standard deviation around it.
std::vector<Tensor> find_shared_part(const Tensor& weights, size_t rank) {
  constexpr int64_t kFewestChannels = 256;
  const Integers shape = drop(weights.shape(), rank);
  const int64_t k = element_count(shape);
  const int64_t channels = weights.size() / k;
  std::vector<float> means(k);
  std::vector<float> squares(k);
  const float share = 1 / static_cast<float>(channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto row = floats_of(weights).subspan(channel * k, k);
    for (int64_t i = 0; i < k; ++i) {
      means[i] += row[i] * share;
      squares[i] += row[i] * row[i] * share;
    }
  }
  const auto stands_out = [&](int64_t i) { return 2 * means[i] * means[i] > squares[i]; };
  if (channels < kFewestChannels || std::ranges::none_of(iota(0, k), stands_out)) return {};
  return {Tensor::copy_of(kType, shape, means.data())};
}

bool is_worth_compressing(const Editor& editor, const Formula& weights) {
  return weights.body.type() == kType && editor.is_fixed(weights) &&
         product(extents_of(weights.axes)).bounds().low >= kFewestWeights;
}

std::optional<Formula> compress_product(Editor& editor, Formula formula, DataAndWeights product,
                                        const WeightFormat& format) {
  const Exprs channels = axes_of(product.weights, formula.axes);
  Exprs k = axes_of(product.weights, formula.reduce_axes);
  if (!product.has_columns || k.empty() || editor.is_fixed(formula) ||
      !is_worth_compressing(editor, {concat(channels, k), product.weights})) {
    return std::nullopt;
  }
  size_t rank = channels.size();
  int bits = format.bits;
  if (format.group > 0) {
    const Expr longest =
        std::ranges::max(k, {}, [](const Expr& one) { return one.extent().bounds().low; });
    const int64_t size = std::gcd(longest.extent().bounds().low, format.group);
    bits = size < kSmallestGroup ? 8 : bits;
    if (size >= kSmallestGroup) {
      const Exprs parts = make_axes("g", {floor_div(longest.extent(), size), size});
      const Expr position = flatten(positions_of(parts), extents_of(parts));
      for (Expr* view : {&product.data, &product.weights})
        *view = substitute(*view, {{longest, position}});
      for (Exprs* axes : {&k, &formula.reduce_axes}) {
        std::erase(*axes, longest);
        *axes = concat(*axes, moving_axes(parts));
      }
      rank += k.size() - 1;
    }
  }
  const Exprs axes = concat(channels, k);
  // A language model's last layer has a few huge inputs, whose weights are nearly the same for all
  // words. Their rounding would swamp the rest, so what all channels share stays in float32.
  Expr shared = real(kType, 0);
  if (bits < 16 && !depends_on_any(product.data, channels)) {
    const auto means =
        editor.derive(text("mean {}", channels.size()), {axes, product.weights},
                      [&](const Tensor& all) { return find_shared_part(all, channels.size()); });
    if (!means.empty()) shared = editor.add(means[0], k);
  }
  const auto stored =
      compressed(editor, {axes, product.weights - shared}, type_with(bits), rank, axes);
  if (!stored) return std::nullopt;
  formula.body =
      ContractionTerm{{product.data}, {stored->codes, kType, stored->zero, stored->scale}}.expr();
  if (shared.is_constant()) return formula;
  const Expr common =
      editor.add({axes_of(product.data, formula.axes),
                  ContractionTerm{{product.data}, {shared}}.expr(), formula.reduce_axes});
  return Formula{formula.axes, editor.add(formula) + common};
}

/// Compresses embedding tables. Few of their rows are read in a run, so only their size matters.
/// A table of short rows may be the sines of a rotary embedding, which few bits would harm, so it
/// has a type of its own, or none if it is to stay as it is.
std::optional<Formula> compress_tables(Editor& editor, Formula formula, DType for_long_rows,
                                       std::optional<DType> for_short_rows) {
  constexpr int64_t kWidestRotation = 256;
  const Expr before = formula.body;
  formula.body = rewrite_loads(before, [&](const Expr& access) {
    const Exprs& at = access.operands();
    if (at.size() != 2 || editor.is_fixed(at[0]) || at[1].has_loads()) return access;
    const Exprs axes = make_axes("i", editor.type(access).shape);
    const Formula table{axes, load(access.type(), access.source(), axes)};
    const auto type =
        axes[1].extent().bounds().low > kWidestRotation ? for_long_rows : for_short_rows;
    if (!type || !is_worth_compressing(editor, table)) return access;
    const auto stored = compressed(editor, table, *type, 1, at);
    return stored ? stored->decoded(kType) : access;
  });
  return formula.body != before ? std::optional(formula) : std::nullopt;
}

}  // namespace

WeightFormat find_weight_format(std::string_view name) {
  const auto* const found = std::ranges::find(kFormats, name, &WeightFormat::name);
  if (found != kFormats.end()) return *found;
  general_error("there is no format {} for weights; the formats are {}", quote(name),
                join(map(kFormats, &WeightFormat::name), ", "));
}

Graph compress_weights(Graph graph, const WeightFormat& format, ConstantCache& constant_cache) {
  return Editor::run(std::move(graph), constant_cache, [&](Editor& editor, const Formula& formula) {
    const auto product = split_weights(editor, formula);
    return product ? compress_product(editor, formula, *product, format)
                   : compress_tables(editor, formula, type_with(std::max(format.bits, 8)),
                                     DType::Float16);
  });
}

Graph round_tables(Graph graph, DType type, ConstantCache& constant_cache) {
  return Editor::run(std::move(graph), constant_cache, [&](Editor& editor, const Formula& formula) {
    return compress_tables(editor, formula, type, std::nullopt);
  });
}

}  // namespace tenon
