#include <array>
#include <bit>
#include <cmath>

#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "passes/weight_rounding.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

constexpr DType kType = DType::Float32;
constexpr int64_t kFewestWeights = 4096;
constexpr int64_t kSmallestGroup = 16;

constexpr auto kFormats = std::to_array<WeightFormat>(
    {{"float16", 16}, {"int8", 8}, {"int4-g32", 4, 32}, {"int4-g128", 4, 128}});

/// How one tensor is stored: as 16-bit floats, or as codes.
struct Storage {
  DType type;
  int bits = info(type).bits;
  /// Whether groups along K have their own scales, which are float16 if that can hold them.
  bool has_groups = false;
  /// Whether a channel of tiny weights may be lost. In a language model, that is an unused token.
  bool may_underflow = false;
};

Storage storage_with(int bits) { return {bits == 16 ? DType::Float16 : DType::Int8, bits}; }

/// The largest magnitude among the weights, as its bits, so that a NaN is the largest of all.
float largest_magnitude(std::span<const float> weights) {
  int32_t largest = 0;
  for (const float weight : weights)
    largest = std::max(largest, std::bit_cast<int32_t>(weight) & INT32_MAX);
  return std::bit_cast<float>(largest);
}

/// Gives the 16-bit floats, or the codes and the scales. Gives nothing if some weight does not fit.
std::vector<Tensor> stored_as(const Tensor& weights, const Storage& storage, size_t rank) {
  constexpr float kLargestHalf = 65504;
  constexpr float kLargestBFloat16 = 0x1.fep127;
  // Under this, a channel's scales would have few bits as float16.
  constexpr float kLeastPeak = 0x1p-10;
  const std::span<const float> all = floats_of(weights);
  const size_t channel = all.size() / weights.shape()[0];
  bool has_half_scales = storage.has_groups;
  for (size_t start = 0; start < all.size(); start += channel) {
    const float peak = largest_magnitude(all.subspan(start, channel));
    if (std::isnan(peak) ||
        peak > (storage.type == DType::Float16 ? kLargestHalf : kLargestBFloat16))
      return {};
    has_half_scales &=
        peak <= kLargestHalf && (storage.may_underflow || peak == 0 || peak >= kLeastPeak);
  }
  if (is_16_bit_float(storage.type)) return {round_to_type(storage.type, weights)};
  return round_to_codes(weights, storage.bits, rank, has_half_scales ? DType::Float16 : kType);
}

/// The element at `at` of a fixed formula. Codes have a scale for each point of the first `rank`
/// axes. Nothing if the storage cannot hold some weight.
std::optional<QuantizedView> compressed(Editor& editor, const Formula& weights,
                                        const Storage& storage, size_t rank, const Exprs& at) {
  // With axes of the same names, a table and a product that are tied share their result.
  const Exprs axes = make_axes("i", extents_of(weights.axes));
  const auto parts =
      editor.derive(text("{} {} {} {}", storage.type, storage.bits, storage.has_groups, rank),
                    {axes, substitute(weights.body, weights.axes, positions_of(axes))},
                    [&](const Tensor& all) { return stored_as(all, storage, rank); });
  if (parts.empty()) return std::nullopt;
  QuantizedView stored{editor.add(parts[0], at)};
  if (parts.size() > 1) stored.scale = cast(kType, editor.add(parts[1], take(at, rank)));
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

/// The load behind a float32 that is a table's element, perhaps widened. Else undefined.
Expr table_load(const Editor& editor, const Expr& number) {
  const Expr& access = number.is(Kind::Cast) && is_16_bit_float(number.operand(0).type())
                           ? number.operand(0)
                           : number;
  const bool is_lookup = number.type() == kType && access.is(Kind::Load) &&
                         access.operands().size() == 2 && !editor.is_fixed(access.operand(0)) &&
                         !access.operand(1).has_loads();
  return is_lookup ? access : Expr();
}

/// Replaces each lookup in a table with `stored(table, access)`, unless that gives nothing. `table`
/// is the whole of it, in float32.
std::optional<Formula> rewrite_tables(
    Editor& editor, Formula formula,
    const std::function<std::optional<QuantizedView>(const Formula& table, const Expr& access)>&
        stored) {
  Substitution replacements;
  for (const Expr& number : subexpressions({formula.body})) {
    const Expr access = table_load(editor, number);
    if (!access.defined()) continue;
    const Exprs axes = make_axes("i", editor.type(access).shape);
    const Formula table{axes, cast(kType, load(access.type(), access.source(), axes))};
    if (!is_worth_compressing(editor, table)) continue;
    if (const auto view = stored(table, access)) replacements[number] = view->decoded(kType);
  }
  if (replacements.empty()) return std::nullopt;
  formula.body = substitute(formula.body, replacements);
  return formula;
}

/// A table of short rows may be the sines of a rotary embedding, which few bits would harm.
bool has_long_rows(const Formula& table) {
  constexpr int64_t kWidestRotation = 256;
  return table.axes[1].extent().bounds().low > kWidestRotation;
}

class Compressor {
 public:
  Compressor(const Graph& graph, const WeightFormat& format) : format_(format) {
    if (!format.is_for_language) return;
    if (format.bits == 8) format_.group = kLanguageGroup;
    for (const Node& node : graph.nodes) {
      const auto* formula = node.as<Formula>();
      if (const auto term = formula != nullptr ? formula->contraction() : std::nullopt)
        last_weights_ = term->rhs.load().source();
    }
  }

  std::optional<Formula> rewrite(Editor& editor, const Formula& formula) {
    if (formula.contraction()) return compress_product(editor, formula);
    return rewrite_tables(editor, formula, [&](const Formula& table, const Expr& access) {
      return compress_table(editor, table, access);
    });
  }

 private:
  static constexpr int64_t kLanguageGroup = 32;

  /// The length of the groups along an axis, or 0 if it has none.
  int64_t group_along(const Expr& k) const {
    const int64_t size = format_.group > 0 ? std::gcd(k.extent().bounds().low, format_.group) : 0;
    return size >= kSmallestGroup ? size : 0;
  }

  /// A language model's last layer loses most, so it keeps 6 bits, or 8 if it is also the table.
  Storage storage_for(int source, bool has_groups) const {
    int bits = has_groups ? format_.bits : std::max(format_.bits, 8);
    if (source == last_weights_) bits = std::max(bits, source == table_ ? 8 : 6);
    return {storage_with(bits).type, bits, has_groups, format_.is_for_language};
  }

  /// Few of a table's rows are read in a run, so only its size matters.
  std::optional<QuantizedView> compress_table(Editor& editor, const Formula& table,
                                              const Expr& access) {
    const Exprs& at = access.operands();
    if (!format_.is_for_language)
      return compressed(editor, table,
                        storage_with(has_long_rows(table) ? std::max(format_.bits, 8) : 16), 1, at);
    table_ = access.source();
    const int64_t size = group_along(table.axes[1]);
    if (size == 0) return compressed(editor, table, storage_for(table_, false), 1, at);
    const Exprs parts = make_axes("g", {floor_div(table.axes[1].extent(), size), size});
    const Formula grouped{
        concat({table.axes[0]}, moving_axes(parts)),
        substitute(table.body, {{table.axes[1], flatten(positions_of(parts), extents_of(parts))}})};
    const Exprs point = unflatten(at[1], extents_of(moving_axes(parts)));
    return compressed(editor, grouped, storage_for(table_, true), grouped.axes.size() - 1,
                      concat({at[0]}, point));
  }

  /// The data and the weights of a product, if the weights are to be rounded.
  std::optional<DataAndWeights> split(const Editor& editor, const Formula& formula) const {
    ContractionTerm term = formula.contraction().value();
    if (editor.is_fixed(term.lhs.value())) std::swap(term.lhs, term.rhs);
    const bool is_float = is_real(term.rhs.view.type()) && !term.rhs.scale.defined();
    // A last layer that is quantised already may be tied to its table.
    const bool may_round =
        is_float || (format_.is_for_language && term.rhs.load().source() != last_weights_);
    if (term.multiplication != Multiplication::Arithmetic || !may_round ||
        !is_real(term.lhs.view.type()))
      return std::nullopt;
    const auto is_column = [&](const Expr& one) { return !depends_on(term.lhs.view, one); };
    return DataAndWeights{term.lhs.view, term.rhs.value(),
                          std::ranges::any_of(axes_of(term.rhs.view, formula.axes), is_column)};
  }

  std::optional<Formula> compress_product(Editor& editor, Formula formula) const {
    auto product = split(editor, formula);
    if (!product) return std::nullopt;
    const Exprs channels = axes_of(product->weights, formula.axes);
    Exprs k = axes_of(product->weights, formula.reduce_axes);
    if (!product->has_columns || k.empty() || editor.is_fixed(formula) ||
        !is_worth_compressing(editor, {concat(channels, k), product->weights})) {
      return std::nullopt;
    }
    const int source = loads_in(product->weights)[0].source();
    size_t rank = channels.size();
    // Weights that are in groups already have the axis along a group last.
    const Expr longest =
        format_.is_for_language
            ? k.back()
            : std::ranges::max(k, {}, [](const Expr& one) { return one.extent().bounds().low; });
    const int64_t size = group_along(longest);
    if (size > 0) {
      const Exprs parts = make_axes("g", {floor_div(longest.extent(), size), size});
      const Expr position = flatten(positions_of(parts), extents_of(parts));
      for (Expr* view : {&product->data, &product->weights})
        *view = substitute(*view, {{longest, position}});
      for (Exprs* axes : {&k, &formula.reduce_axes}) {
        std::erase(*axes, longest);
        *axes = concat(*axes, moving_axes(parts));
      }
      rank += k.size() - 1;
    }
    const Exprs axes = concat(channels, k);
    const Storage storage = storage_for(source, size > 0);
    // GPT-2's last layer has a few huge inputs, whose weights are nearly the same for all words.
    // Their rounding would swamp the rest, so what all channels share stays in float32.
    Expr shared = real(kType, 0);
    if (storage.bits < 16 && !format_.is_for_language && !depends_on_any(product->data, channels)) {
      const auto means =
          editor.derive(text("mean {}", channels.size()), {axes, product->weights},
                        [&](const Tensor& all) { return find_shared_part(all, channels.size()); });
      if (!means.empty()) shared = editor.add(means[0], k);
    }
    const Expr own = shared.is_constant() ? product->weights : product->weights - shared;
    const auto stored = compressed(editor, {axes, own}, storage, rank, axes);
    if (!stored) return std::nullopt;
    const Operand data{product->data, kType};
    formula.body =
        ContractionTerm{data, {stored->codes, kType, stored->zero, stored->scale}}.expr();
    if (shared.is_constant()) return formula;
    const Expr common = editor.add({axes_of(product->data, formula.axes),
                                    ContractionTerm{data, {shared}}.expr(), formula.reduce_axes});
    return Formula{formula.axes, editor.add(formula) + common};
  }

  WeightFormat format_;
  /// In a language model, the ids of the last layer's weights and of the table.
  int last_weights_ = -1;
  int table_ = -1;
};

}  // namespace

WeightFormat find_weight_format(std::string_view name) {
  const auto* const found = std::ranges::find(kFormats, name, &WeightFormat::name);
  if (found != kFormats.end()) return *found;
  general_error("there is no format {} for weights; the formats are {}", quote(name),
                join(map(kFormats, &WeightFormat::name), ", "));
}

Graph compress_weights(Graph graph, const WeightFormat& format, ConstantCache& constant_cache) {
  Compressor compressor(graph, format);
  return Editor::run(std::move(graph), constant_cache,
                     std::bind_front(&Compressor::rewrite, &compressor));
}

Graph round_tables(Graph graph, DType type, ConstantCache& constant_cache) {
  return Editor::run(std::move(graph), constant_cache, [&](Editor& editor, const Formula& formula) {
    return rewrite_tables(editor, formula, [&](const Formula& table, const Expr& access) {
      const bool shrinks = has_long_rows(table) && byte_size(type) < byte_size(access.type());
      return shrinks ? compressed(editor, table, {type}, 1, access.operands()) : std::nullopt;
    });
  });
}

}  // namespace tenon
