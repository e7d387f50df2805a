// TfIdfVectorizer, on integers.

#include "import/onnx/converters.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "ops/scatter.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

Value integer_tensor(Builder& b, const Integers& shape, const int64_t* values) {
  return b.constant(Tensor::copy_of(DType::Int64, shape, values));
}

/// Counts each of `grams[count, length]` in each row of `x`, giving `[count, rows]`.
Value count_grams(Builder& b, Value x, Value grams, int64_t most_skipped) {
  const Shape shape = b.shape(x);
  const int64_t length = b.shape(grams)[1].bounds().low;
  const Expr gaps = length == 1 ? 1 : min(most_skipped, shape[1]) + 1;
  const auto is_found = [&](const Exprs& at, const Exprs& over) {
    const auto place = [&](int64_t item) { return over[1] + item * (over[0] + 1); };
    const Exprs matches = map(iota(0, length), [&](int64_t item) {
      return equal(cast(DType::Int64, b.load(x, {at[1], place(item)})),
                   b.load(grams, {at[0], item}));
    });
    return cast(DType::Float32,
                guarded(place(length - 1) < shape[1], all_of(matches), boolean(false)));
  };
  return b.reduce(Reducer::Sum, {b.shape(grams)[0], shape[0]}, {gaps, shape[1]}, is_found);
}

Value tf_idf(Call& call) {
  constexpr int64_t kLongestGram = 64;
  Builder& b = call.b;
  ops::common_type(b, {call.input(0)}, ops::Domain::Integer);
  const Shape from = b.shape(call.input(0));
  if (from.empty() || from.size() > 2) model_error("it takes a vector or a matrix");
  const Value x = b(ops::Reshape{{from.size() == 2 ? from[0] : 1, from.back()}}, {call.input(0)});
  const Integers pool = call.integers("pool_int64s");
  const Integers starts = concat(call.integers("ngram_counts"), {std::ssize(pool)});
  const Integers places = call.integers("ngram_indexes");
  const int64_t shortest = call.integer("min_gram_length");
  const int64_t longest = call.integer("max_gram_length");
  const int64_t most_skipped = call.integer("max_skip_count");
  if (longest > kLongestGram)
    unsupported("n-grams of more than {} items are not supported", kLongestGram);
  if (starts[0] < 0 || !std::ranges::is_sorted(starts) || places.empty() ||
      std::ranges::min(places) < 0 || most_skipped < 0) {
    model_error("its pool of n-grams is invalid");
  }

  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  const Exprs weights =
      map(call.has("weights") ? call.reals("weights") : std::vector<double>(places.size(), 1),
          [](double weight) { return real(DType::Float32, weight); });
  if (weights.size() != places.size()) model_error("it needs a weight for each n-gram");
  const Expr width = Expr(std::ranges::max(places)) + 1;
  Value counts = ops::zeros_of(b, DType::Float32, {width, b.shape(x)[0]});
  int64_t first = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const int64_t count = (starts[length] - starts[length - 1]) / length;
    if (first + count > std::ssize(places)) model_error("ngram_indexes is too short");
    if (length >= shortest && length <= longest && count > 0) {
      const Value grams = integer_tensor(b, {count, length}, &pool[starts[length - 1]]);
      Value found = count_grams(b, x, grams, most_skipped);
      if (mode == "IDF")
        found = apply(b, ops::BinaryFunction::Min, found, ops::number(b, found, 1));
      if (mode != "TF")
        found = ops::mul(
            b, found, b.elements(DType::Float32, {count, 1}, slice(weights, first, first + count)));
      counts = ops::scatter_rows(b, counts, integer_tensor(b, {count}, &places[first]), found,
                                 ops::ScatterReduction::Add);
    }
    first += count;
  }
  const Value result = b(ops::Transpose{{1, 0}}, {counts});
  return b(ops::Reshape{concat(take(from, from.size() - 1), {width})}, {result});
}

}  // namespace

Converters ngram_converters() { return {{"TfIdfVectorizer", 1, tf_idf}}; }

}  // namespace tenon::onnx
