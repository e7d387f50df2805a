// Binary networks, as in XNOR-Net. Where both operands are 1 or -1, a sum of n products is n less
// twice the number that differ. A set bit stands for -1. Of n words, word w holds the channels
// w, w + n, w + 2n and so on, so that whole vectors of words are packed at once.
//
// No bit stands for NaN. So where a sign passes one on, a layer also sums its inputs' NaNs, once
// for all its columns, and adds that 0 or NaN to each result.

#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

constexpr int64_t kWordBits = 16;
constexpr int64_t kFewestChannels = 32;
constexpr DType kWord = DType::UInt16;

/// An expression that is `size` or `-size`, and perhaps 0.
struct Sign {
  double size;
  bool has_zero;
  /// If the sign of a NaN is NaN, the number whose sign it is.
  Expr passes_nan_of = {};
};

/// `body` where `x` is below `limit`, equal to it or above it, as `side` is -1, 0 or 1.
Expr on_side(const Expr& body, const Expr& x, const Expr& limit, int side) {
  if (side == 0) return substitute(body, {{x, limit}});
  return substitute(body, {{x < limit, boolean(side < 0)},
                           {x <= limit, boolean(side < 0)},
                           {limit < x, boolean(side > 0)},
                           {limit <= x, boolean(side > 0)},
                           {equal(x, limit), boolean(false)}});
}

/// However it is written, a sign depends only on how one number compares with a constant.
std::optional<Sign> as_sign(const Expr& body) {
  std::optional<Sign> found;
  for (const Expr& test : subexpressions({body})) {
    if (!is_comparison(test.kind()) || !is_float(test.operand(0).type())) continue;
    const size_t own = test.operand(0).is_constant() ? 1 : 0;
    if (!test.operand(1 - own).is_constant()) continue;
    const auto value = [&](int side) {
      return on_side(body, test.operand(own), test.operand(1 - own), side).as_real().value_or(NAN);
    };
    const double size = std::abs(value(1));
    if (!std::isnormal(size) || value(-1) != -value(1)) continue;
    const auto of_nan =
        substitute(body, {{test.operand(own), real(test.operand(own).type(), NAN)}});
    const double at_nan = of_nan.as_real().value_or(HUGE_VAL);
    const auto is_a_sign = [&](double x) { return std::abs(x) == size || x == 0; };
    if (!is_a_sign(value(0)) || !(is_a_sign(at_nan) || std::isnan(at_nan))) continue;
    Sign sign{size, value(0) == 0 || at_nan == 0, std::isnan(at_nan) ? test.operand(own) : Expr()};
    if (!sign.has_zero) return sign;
    // The innermost number comes first, and takes the least work to test.
    if (!found) found = sign;
  }
  return found;
}

/// Packs weights `[channels..., taps..., depth]`. Gives their sign bits in words, each channel's
/// magnitude, and the sum of each tap's signs; or nothing, unless a channel's weights differ only
/// in sign.
std::vector<Tensor> pack_weights(const Tensor& weights, size_t channel_rank) {
  const std::span<const float> values = floats_of(weights);
  const Integers channels = take(weights.shape(), channel_rank);
  const Integers taps = take(weights.shape(), weights.shape().size() - 1);
  const int64_t depth = weights.shape().back();
  const int64_t count = ceil_div(depth, kWordBits);
  const int64_t each = weights.size() / element_count(channels);
  std::vector<float> sizes(element_count(channels));
  std::vector<int32_t> sums(element_count(taps));
  std::vector<uint16_t> words(sums.size() * count);
  for (int64_t i = 0; i < weights.size(); ++i) {
    if (i % each == 0) sizes[i / each] = std::abs(values[i]);
    if (std::abs(values[i]) != sizes[i / each] || !std::isfinite(values[i])) return {};
    const int is_negative = values[i] < 0 ? 1 : 0;
    words[(i / depth * count) + (i % depth % count)] |= is_negative << (i % depth / count);
    sums[i / depth] += 1 - (2 * is_negative);
  }
  return {Tensor::copy_of(kWord, concat(taps, {count}), words.data()),
          Tensor::copy_of(DType::Float32, channels, sizes.data()),
          Tensor::copy_of(DType::Int32, taps, sums.data())};
}

/// For each row of a table of booleans, gives the position at which it changes and its first value.
/// Gives nothing if a row changes twice.
std::vector<Tensor> find_thresholds(const Tensor& table) {
  const Integers rows = take(table.shape(), table.shape().size() - 1);
  const int64_t length = table.shape().back();
  std::vector<int32_t> changes;
  std::vector<std::byte> starts;
  for (int64_t first = 0; first < table.size(); first += length) {
    const auto row = table.bytes().subspan(first, length);
    const auto change = std::ranges::find_if(row, [&](std::byte one) { return one != row[0]; });
    if (std::find(change, row.end(), row[0]) != row.end()) return {};
    changes.push_back(static_cast<int32_t>(change - row.begin() - (length / 2)));
    starts.push_back(row[0]);
  }
  return {Tensor::copy_of(DType::Int32, rows, changes.data()),
          Tensor::copy_of(DType::Bool, rows, starts.data())};
}

/// A test of a layer's sums, as `find_thresholds` gives it for each point of `channels`.
struct Threshold {
  Expr sums;
  Exprs channels;
  std::vector<Tensor> tables;

  bool operator==(const Threshold&) const = default;

  Expr test(Editor& editor) const {
    return binary(Kind::Xor, sums >= editor.add(tables[0], channels),
                  editor.add(tables[1], channels));
  }
};

/// A test that reads only constants, a layer's sums and perhaps its sum of NaNs.
struct TracedTest {
  Expr test;
  Expr sums;
  Expr nans;
  /// The largest magnitude of the sums.
  int64_t depth;
  /// The axes along which the constants vary.
  Exprs channels = {};

  /// The test's result in each channel for each possible sum, where the sum of NaNs is
  /// `nan_or_zero`.
  Formula table(double nan_or_zero) const {
    const Expr candidate = axis("sum", (2 * depth) + 1);
    Substitution values{{sums, cast(DType::Int32, candidate - depth)}};
    if (nans.defined()) values[nans] = real(DType::Float32, nan_or_zero);
    return {concat(channels, {candidate}), substitute(test, values)};
  }
};

class Binarizer {
 public:
  std::optional<Formula> operator()(Editor& editor, const Formula& formula) {
    const auto product = split_weights(editor, formula);
    if (!product || !product->has_columns || formula.body.type() != DType::Float32)
      return std::nullopt;
    const Expr access = viewed_load(product->data);
    const Formula* signs = editor.producer(access);
    const auto sign =
        signs != nullptr && !signs->is_reduction() ? as_sign(signs->body) : std::nullopt;
    if (!sign) return std::nullopt;
    const bool is_padded = product->data.is(Kind::Guarded);
    const Expr inside = guard_of(product->data);
    const double fill =
        is_padded ? product->data.operand(2).as_real().value_or(NAN) / sign->size : 1;
    const Expr channel = std::ranges::max(
        formula.reduce_axes, {}, [](const Expr& one) { return one.extent().bounds().low; });
    const Exprs taps = filter(formula.reduce_axes, [&](const Expr& one) { return one != channel; });
    const Exprs own = axes_of(product->weights, formula.axes);
    const Formula weights{concat(concat(own, taps), {channel}), product->weights};
    const Exprs deep =
        filter(access.operands(), [&](const Expr& index) { return depends_on(index, channel); });
    const auto is_plain = [&](const Expr& one) { return one == channel || contains(own, one); };
    if ((fill != 0 && std::abs(fill) != 1) || channel.extent().bounds().low < kFewestChannels ||
        depends_on_any(inside, concat(own, {channel})) || !editor.is_fixed(weights) ||
        !std::ranges::all_of(variables_in(deep), is_plain)) {
      return std::nullopt;
    }
    const auto packed = editor.derive(text("bits {}", own.size()), weights, [&](const Tensor& all) {
      return pack_weights(all, own.size());
    });
    if (packed.empty()) return std::nullopt;

    const Expr nans = find_nans(editor, *signs, *sign);
    const Exprs planes = find_planes(editor, *signs, *sign, nans);
    const Expr plane = axis("plane", planes.size());
    const Expr word = axis("word", packed[0].shape().back());
    const Expr is_negative = select(equal(plane, 0), planes.front(), planes.back());
    const Expr bit = axis("bit", kWordBits);
    const Expr mask = binary(Kind::ShiftLeft, integer(kWord, 1), cast(kWord, bit));
    const Expr words = sum_channels(editor, {signs->axes, select(is_negative, mask, 0)}, access,
                                    channel, {bit, word}, moving_axes({plane, word}));
    const Expr differences =
        editor.add({formula.axes,
                    ContractionTerm{{guarded(inside, words, integer(kWord, 0))},
                                    {editor.add(packed[0], concat(concat(own, taps), {word}))},
                                    Multiplication::DifferingBits}
                        .expr(),
                    concat(taps, moving_axes({plane, word}))});

    const int64_t depth = tenon::product(extents_of(formula.reduce_axes)).bounds().low;
    Expr sums = depth - differences * (2 / planes.size());
    if (fill != 1) {
      // The words count the padding as ones.
      const Expr missed = select(inside, 0, editor.add(packed[2], concat(own, taps)));
      sums = sums - editor.add({concat(axes_of(inside, formula.axes), own), missed, taps}) *
                        static_cast<int>(1 - fill);
    }
    sums = editor.add({formula.axes, sums});
    const Expr size =
        editor.uniform(own, editor.add(packed[1], own) * real(DType::Float32, sign->size));
    const Expr result = cast(DType::Float32, sums) * editor.hoist(own, size);
    depths_[sums.source()] = depth;
    if (!nans.defined()) return Formula{formula.axes, result};
    const Expr of_pixel =
        guarded(inside, sum_channels(editor, {signs->axes, nans}, access, channel, {channel}, {}),
                real(DType::Float32, 0));
    const Expr of_window = editor.add({axes_of(of_pixel, formula.axes), of_pixel, taps});
    nan_sums_.insert(of_window.source());
    return Formula{formula.axes, result + of_window};
  }

 private:
  /// Sums `terms`, a formula with the shape of what `access` reads, along the first of `parts`,
  /// whose points number the channels. The sums keep the axes `inner`, and have the indices of
  /// `access`.
  static Expr sum_channels(Editor& editor, const Formula& terms, const Expr& access,
                           const Expr& channel, const Exprs& parts, const Exprs& inner) {
    const Expr own = flatten(parts, extents_of(parts));
    Exprs axes;
    Exprs at;
    Substitution deep;
    for (size_t i = 0; i < terms.axes.size(); ++i) {
      const Expr& index = access.operand(i);
      if (depends_on(index, channel)) {
        deep[terms.axes[i]] = substitute(index, {{channel, own}});
      } else {
        axes.push_back(terms.axes[i]);
        at.push_back(index);
      }
    }
    const DType type = terms.body.type();
    const Expr term =
        guarded(own < channel.extent(), substitute(terms.body, deep), integer(type, 0));
    // The axes of a grouped convolution's groups.
    const Exprs further = filter(variables_in({term}), [&](const Expr& one) {
      return one.extent().defined() && !contains(concat(concat(axes, inner), parts), one);
    });
    const Expr sums = editor.add_in_place_of(
        access, {concat(concat(axes, further), inner), term, axes_of(term, take(parts, 1))});
    return load(type, sums.source(), concat(concat(at, further), inner));
  }

  /// An expression that is NaN where the sign is NaN, and elsewhere 0. Undefined if the sign never
  /// is. Where a NaN can come only from the last layer's inputs, this is that layer's sum of them.
  Expr find_nans(Editor& editor, const Formula& signs, const Sign& sign) const {
    const Expr& x = sign.passes_nan_of;
    if (!x.defined()) return {};
    Expr each = select(is_nan(x), real(DType::Float32, NAN), 0);
    const auto traced = trace_to_sums(editor, signs, is_nan(x));
    if (!traced) return each;
    const auto is_always = [&](double nans, bool value) {
      const Formula table = traced->table(nans);
      return editor.uniform(table.axes, table.body) == boolean(value);
    };
    const bool is_same = is_always(0, false) && (!traced->nans.defined() || is_always(NAN, true));
    return is_same ? traced->nans : each;
  }

  /// For each plane of bits, the condition under which it stands for -1. A sign that may be 0 is
  /// the mean of two that never are.
  Exprs find_planes(Editor& editor, const Formula& signs, const Sign& sign,
                    const Expr& nans) const {
    const Exprs tests = take(Exprs{signs.body < 0, signs.body <= 0}, sign.has_zero ? 2 : 1);
    const auto found =
        map(tests, [&](const Expr& test) { return as_threshold(editor, signs, test, nans); });
    const bool is_never_zero = found.front() && found.front() == found.back();
    return map(iota(0, is_never_zero ? 1 : std::ssize(tests)), [&](int64_t i) {
      const std::optional<Threshold>& threshold = found[i];
      return threshold ? threshold->test(editor) : tests[i];
    });
  }

  /// `test`, as a comparison of the last layer's sums, if it is one. The test is evaluated on every
  /// possible sum, so the result is the same whatever lay between.
  std::optional<Threshold> as_threshold(Editor& editor, const Formula& signs, const Expr& test,
                                        const Expr& nans) const {
    const auto traced = trace_to_sums(editor, signs, test);
    // A threshold cannot see a NaN, so the layer's results must be NaN in any case.
    if (!traced || (traced->nans.defined() && traced->nans != nans)) return std::nullopt;
    const auto found = editor.derive("thresholds", traced->table(0), find_thresholds);
    if (found.empty()) return std::nullopt;
    return Threshold{traced->sums, traced->channels, found};
  }

  /// Expresses `test` in the last layer's sums, if only elementwise formulas and constants lie
  /// between.
  std::optional<TracedTest> trace_to_sums(const Editor& editor, const Formula& signs,
                                          Expr test) const {
    constexpr int kMostSteps = 6;
    constexpr int64_t kLargestTable = 1 << 25;
    const auto is_nans = [&](const Expr& one) { return nan_sums_.contains(one.source()); };
    for (int step = 0; step < kMostSteps; ++step) {
      const Exprs nans = filter(loads_in(test), is_nans);
      const Exprs open = filter(
          loads_in(test), [&](const Expr& one) { return !editor.is_fixed(one) && !is_nans(one); });
      const Formula* producer = open.size() == 1 ? editor.producer(open[0]) : nullptr;
      const bool is_guarded = contains(map(subexpressions({test}), &Expr::kind), Kind::Guarded);
      if (producer == nullptr || producer->is_reduction() || is_guarded) break;
      const Expr& sums = open[0];
      if (!depths_.contains(sums.source())) {
        test =
            substitute(test, {{sums, substitute(producer->body, producer->axes, sums.operands())}});
        continue;
      }
      TracedTest traced{test, sums, nans.empty() ? Expr() : nans[0], depths_.at(sums.source())};
      traced.channels = axes_of(traced.table(0).body, signs.axes);
      const Formula table = traced.table(0);
      if (!editor.is_fixed(table) || product(extents_of(table.axes)).bounds().high > kLargestTable)
        break;
      return traced;
    }
    return std::nullopt;
  }

  /// By the id of a layer's sums, their largest magnitude.
  std::unordered_map<int, int64_t> depths_;
  /// The ids of the layers' sums of NaNs.
  std::unordered_set<int> nan_sums_;
};

}  // namespace

Graph lower_binary_products(Graph graph, ConstantCache& constant_cache) {
  return Editor::run(std::move(graph), constant_cache, Binarizer());
}

}  // namespace tenon
