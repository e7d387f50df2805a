#include <array>
#include <bit>
#include <cmath>
#include <set>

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

/// The whole of the table that `access` reads, in float32.
Formula table_of(const Editor& editor, const Expr& access) {
  const Exprs axes = make_axes("i", editor.type(access).shape);
  return {axes, cast(kType, load(access.type(), access.source(), axes))};
}

/// Replaces each lookup in a large table with `stored(access)`, unless that is undefined.
std::optional<Formula> rewrite_tables(Editor& editor, Formula formula,
                                      const std::function<Expr(const Expr& access)>& stored) {
  Substitution replacements;
  for (const Expr& number : subexpressions({formula.body})) {
    const Expr access = table_load(editor, number);
    if (!access.defined() || !is_worth_compressing(editor, table_of(editor, access))) continue;
    if (const Expr value = stored(access); value.defined()) replacements[number] = value;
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

/// Weights as they are stored: `view` stands for what is left of them after `shared`.
struct Stored {
  QuantizedView view;
  /// Undefined if the channels share nothing.
  Expr shared;
};

class Compressor {
 public:
  Compressor(const Graph& graph, const WeightFormat& format) : format_(format) {
    if (format.is_for_language && format.bits == 8) format_.group = kLanguageGroup;
    std::set<int> looked_up;
    for (const Node& node : graph.nodes) {
      const auto* formula = node.as<Formula>();
      if (formula == nullptr) continue;
      const auto term = formula->contraction();
      for (const Expr& access : loads_in(formula->body)) {
        const Exprs& at = access.operands();
        if (at.size() != 2) continue;
        if (at[0].has_loads()) looked_up.insert(access.source());
        if (term && looked_up.contains(access.source()) && reads_rows(*formula, access))
          tied_.insert(access.source());
      }
      if (term && format.is_for_language) last_weights_ = term->rhs.load().source();
    }
  }

  std::optional<Formula> rewrite(Editor& editor, const Formula& formula) {
    if (formula.contraction()) return compress_product(editor, formula);
    return rewrite_tables(editor, formula, [&](const Expr& access) {
      const auto stored = compress_table(editor, access);
      if (!stored) return Expr();
      const Expr own = stored->view.decoded(kType);
      return stored->shared.defined() ? own + stored->shared : own;
    });
  }

 private:
  static constexpr int64_t kLanguageGroup = 32;

  /// Whether each result of a product takes one whole row of a matrix, as a last layer does.
  static bool reads_rows(const Formula& formula, const Expr& access) {
    return contains(formula.axes, access.operand(0)) &&
           formula.reduce_axes == Exprs{access.operand(1)};
  }

  /// The length of the groups along an axis, or 0 if it has none.
  int64_t group_along(const Expr& k) const {
    const int64_t size = format_.group > 0 ? std::gcd(k.extent().bounds().low, format_.group) : 0;
    return size >= kSmallestGroup ? size : 0;
  }

  /// A language model's last layer loses most, so it keeps 6 bits, or 8 if it is also the table.
  Storage storage_for(int source, bool has_groups) const {
    int bits = has_groups && !tied_.contains(source) ? format_.bits : std::max(format_.bits, 8);
    if (source == last_weights_) bits = std::max(bits, 6);
    return {storage_with(bits).type, bits, has_groups, format_.is_for_language};
  }

  /// GPT-2's last layer has a few huge inputs, whose weights are nearly the same for all words.
  /// Their rounding would swamp the rest, so what all channels share stays in float32. This takes
  /// that from `weights`, whose first `rank` axes are the channels, and gives its load.
  Expr take_shared_part(Editor& editor, Formula& weights, size_t rank) const {
    if (format_.bits == 16 || format_.is_for_language) return {};
    const auto means = editor.derive(text("mean {}", rank), weights, [&](const Tensor& all) {
      return find_shared_part(all, rank);
    });
    if (means.empty()) return {};
    const Expr shared = editor.add(means[0], drop(weights.axes, rank));
    weights.body = weights.body - shared;
    return shared;
  }

  /// Few of a table's rows are read in a run, so only its size matters.
  std::optional<Stored> compress_table(Editor& editor, const Expr& access) const {
    const Exprs& at = access.operands();
    const bool is_tied = tied_.contains(access.source());
    Formula table = table_of(editor, access);
    const Expr column = table.axes[1];
    const Expr shared = is_tied ? take_shared_part(editor, table, 1) : Expr();
    const int64_t size = is_tied || format_.is_for_language ? group_along(column) : 0;
    Exprs point = at;
    if (size > 0) {
      const Exprs parts = make_axes("g", {floor_div(column.extent(), size), size});
      table = {concat({table.axes[0]}, moving_axes(parts)),
               substitute(table.body, {{column, flatten(positions_of(parts), extents_of(parts))}})};
      point = concat({at[0]}, unflatten(at[1], extents_of(moving_axes(parts))));
    }
    const bool may_be_angles = !is_tied && !format_.is_for_language && !has_long_rows(table);
    const Storage storage =
        may_be_angles ? storage_with(16) : storage_for(access.source(), size > 0);
    const auto view = compressed(editor, table, storage, table.axes.size() - 1, point);
    if (!view) return std::nullopt;
    return Stored{*view, shared.defined() ? substitute(shared, {{column, at[1]}}) : Expr()};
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
    const Expr access = loads_in(product->weights)[0];
    const bool is_tied = tied_.contains(access.source()) && reads_rows(formula, access) &&
                         cast(kType, access) == product->weights;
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
    std::optional<Stored> stored;
    if (is_tied) {
      stored = compress_table(editor, loads_in(product->weights)[0]);
    } else {
      Formula weights{concat(channels, k), product->weights};
      const Expr shared = depends_on_any(product->data, channels)
                              ? Expr()
                              : take_shared_part(editor, weights, channels.size());
      if (const auto view = compressed(editor, weights, storage_for(access.source(), size > 0),
                                       rank, weights.axes))
        stored = {*view, shared};
    }
    if (!stored) return std::nullopt;
    const auto& [view, shared] = *stored;
    const Operand data{product->data, kType};
    formula.body = ContractionTerm{data, {view.codes, kType, view.zero, view.scale}}.expr();
    if (!shared.defined()) return formula;
    const Expr common = editor.add({axes_of(product->data, formula.axes),
                                    ContractionTerm{data, {shared}}.expr(), formula.reduce_axes});
    return Formula{formula.axes, editor.add(formula) + common};
  }

  WeightFormat format_;
  /// The ids of the tables that are also a product's weights. Both get the same codes.
  std::set<int> tied_;
  /// In a language model, the id of the last layer's weights.
  int last_weights_ = -1;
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
    return rewrite_tables(editor, formula, [&](const Expr& access) {
      const Formula table = table_of(editor, access);
      if (!has_long_rows(table) || byte_size(type) >= byte_size(access.type())) return Expr();
      const auto view = compressed(editor, table, {type}, 1, access.operands());
      return view ? view->decoded(kType) : Expr();
    });
  });
}

}  // namespace tenon
