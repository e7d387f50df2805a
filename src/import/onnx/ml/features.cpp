// The operators of `ai.onnx.ml` that prepare features, or present results.

#include <cmath>
#include <nlohmann/json.hpp>

#include "import/onnx/converters.h"
#include "import/onnx/ml/common.h"
#include "import/onnx/scope.h"
#include "import/onnx/strings.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/indices.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "ops/reduction.h"
#include "support/error.h"

namespace tenon::onnx {
namespace ml {
namespace {

constexpr DType kReal = DType::Float32;

/// A constant with one element, or one for each feature of input 0.
template <typename Number>
Value per_feature(Call& call, DType type, const std::vector<Number>& elements) {
  if (elements.empty()) model_error("it has no values");
  const Value result = table(call.b, type, {std::ssize(elements)}, elements);
  ops::require_broadcast_to(call.b, result, call.b.shape(call.input(0)));
  return result;
}

Value scaler(Call& call) {
  Builder& b = call.b;
  const DType type = b.dtype(call.input(0)) == DType::Float64 ? DType::Float64 : kReal;
  const Value x = b(ops::Cast{type}, {call.input(0)});
  const Value centred = ops::sub(b, x, per_feature(call, type, call.reals("offset", {0})));
  return b(ops::Cast{kReal},
           {ops::mul(b, centred, per_feature(call, type, call.reals("scale", {1})))});
}

Value normalizer(Call& call) {
  Builder& b = call.b;
  const Value x = feature_rows(call);
  const std::string_view norm = call.choice("norm", {"MAX", "L1", "L2"});
  const Value terms = ops::map_elements(b, {x}, [&](const Exprs& each) {
    return norm == "L1" ? abs(each[0]) : norm == "L2" ? each[0] * each[0] : each[0];
  });
  const Value total = b(ops::Reduce{norm == "MAX" ? Reducer::Max : Reducer::Sum, {1}}, {terms});
  const Value result = ops::map_elements(b, {x, total}, [&](const Exprs& each) {
    return select(equal(each[1], 0), each[0], each[0] / (norm == "L2" ? sqrt(each[1]) : each[1]));
  });
  return b(ops::Reshape{b.shape(call.input(0))}, {result});
}

Value binarizer(Call& call) {
  const double threshold = call.real("threshold", 0);
  return ops::map_elements(call.b, {call.input(0)}, [&](const Exprs& x) {
    return cast(x[0].type(), cast(DType::Float64, x[0]) > real(DType::Float64, threshold));
  });
}

Value imputer(Call& call) {
  Builder& b = call.b;
  const DType type = ops::common_type(b, {call.input(0)}, ops::Domain::Number);
  const double missing_real = call.real("replaced_value_float", 0);
  const int64_t missing_integer = call.integer("replaced_value_int64", 0);
  const Reals reals = call.reals("imputed_value_floats", {});
  const Integers integers = call.integers("imputed_value_int64s", {});
  const Value fill =
      is_float(type) ? per_feature(call, type, reals) : per_feature(call, type, integers);
  return ops::map_elements(b, {call.input(0), fill}, [&](const Exprs& x) {
    const Expr is_missing =
        !is_float(type) ? equal(cast(DType::Int64, x[0]), integer(DType::Int64, missing_integer))
        : std::isnan(missing_real) ? is_nan(x[0])
                                   : equal(x[0], real(type, missing_real));
    return select(is_missing, x[1], x[0]);
  });
}

Value extract_features(Call& call) {
  Builder& b = call.b;
  Value x = call.input(0);
  ops::require_rank_at_least(b, x, 1);
  if (b.rank(x) == 1) x = b(ops::Reshape{concat({1}, b.shape(x))}, {x});
  const Value columns = ops::to_vector(b, call.input(1));
  ops::expect_between(b, columns, 0, b.shape(x).back() - 1, "a feature's number");
  return b(ops::Gather{b.rank(x) - 1}, {x, columns});
}

/// Cuts each input to its stated number of features, or pads it with zeros, and joins them.
Value vectorize_features(Call& call) {
  Builder& b = call.b;
  const Integers widths = call.integers("inputdimensions");
  if (widths.size() != call.inputs().size()) model_error("it needs a width for each input");
  const Values parts = map(iota(0, std::ssize(widths)), [&](int64_t i) {
    if (widths[i] < 0 || widths[i] > kLargestSize) model_error("a width is {}", widths[i]);
    const Shape shape = b.shape(call.input(i));
    const Shape flat =
        shape.size() < 2 ? Shape{1, product(shape)} : Shape{shape[0], product(drop(shape, 1))};
    const Value x = b(ops::Cast{kReal}, {b(ops::Reshape{flat}, {call.input(i)})});
    return b(ops::Pad{{0, 0}, {0, widths[i] - flat[1]}}, {x, ops::number(b, x, 0)});
  });
  return b(ops::Concat{1}, parts);
}

/// The constant from whichever of the attributes `prefix_strings`, `prefix_floats` and so on is
/// set.
Item list_attribute(Call& call, std::string_view prefix) {
  const auto named = [&](std::string_view kind) { return text("{}_{}", prefix, kind); };
  if (call.has(named("tensor"))) return call.constant(named("tensor"));
  if (call.has(named("strings"))) {
    const auto strings = call.strings(named("strings"));
    return text_constant(call, strings, {std::ssize(strings)});
  }
  if (call.has(named("floats"))) {
    const Reals reals = call.reals(named("floats"));
    return table(call.b, kReal, {std::ssize(reals)}, reals);
  }
  const Integers integers = call.integers(named("int64s"));
  return table(call.b, DType::Int64, {std::ssize(integers)}, integers);
}

Exprs elements_of(const Builder& b, Value constant) {
  const Tensor& tensor = *b.as_constant(constant);
  return map(iota(0, tensor.size()), [&](int64_t i) { return element_of(tensor, i); });
}

void require_same_kind(const Item& given, const Item& keys) {
  if (given.is_text != keys.is_text)
    model_error("its input must hold {}", keys.is_text ? "strings" : "numbers");
}

/// The result for a key that is not listed.
Expr default_value(Call& call, const Item& values) {
  const Builder& b = call.b;
  const DType type = b.dtype(values.tensor);
  const double real_default = call.real("default_float", -0.0);
  const int64_t integer_default = call.integer("default_int64", -1);
  const std::string_view string_default =
      call.has("default_string") ? call.string("default_string") : "_Unused";
  if (call.has("default_tensor")) {
    const Item given = call.constant("default_tensor");
    const Exprs elements = elements_of(b, given.tensor);
    if (elements.size() != 1 || given.is_text != values.is_text || elements[0].type() != type)
      model_error("default_tensor must hold one element of the values' type");
    return elements[0];
  }
  if (values.is_text) return integer(type, call.scope().context().tensors.code_of(string_default));
  return is_float(type) ? real(type, real_default) : integer(type, integer_default);
}

/// Replaces each element of input 0 with the value of its key, which a binary search finds.
Item look_up(Call& call, const Item& keys, const Item& values) {
  Builder& b = call.b;
  require_same_kind(call.item(0), keys);
  const DType key_type = ops::common_type(b, {call.input(0), keys.tensor}, ops::Domain::Number);
  const Exprs all_keys = elements_of(b, keys.tensor);
  const Exprs all_values = elements_of(b, values.tensor);
  if (all_keys.size() != all_values.size())
    model_error("it has {} keys, but {} values", all_keys.size(), all_values.size());
  const Expr otherwise = default_value(call, values);

  // Of equal keys, ONNX Runtime takes the first.
  const auto is_less = [](const Expr& x, const Expr& y) {
    return is_float(x.type()) ? x.as_real() < y.as_real() : x.as_integer() < y.as_integer();
  };
  std::map<Expr, Expr, decltype(is_less)> sorted;
  Expr for_nan = otherwise;
  for (size_t i = all_keys.size(); i-- > 0;)
    (is_nan(all_keys[i]).is_true() ? for_nan : sorted[all_keys[i]]) = all_values[i];
  if (sorted.empty()) sorted[integer(key_type, 0)] = otherwise;
  const int64_t count = std::ssize(sorted);
  const Value key_table = b.constant(
      tensor_of(key_type, {count}, map(sorted, [](const auto& one) { return one.first; })));
  const Value value_table = b.constant(tensor_of(
      otherwise.type(), {count}, map(sorted, [](const auto& one) { return one.second; })));

  Item result = values;
  result.tensor = ops::map_elements(b, {call.input(0)}, [&](const Exprs& x) {
    const auto at = [&](Value list, const Expr& i) {
      return b.load(list, {cast(DType::Index, i)});
    };
    Expr first = integer(DType::Int32, 0);
    for (int64_t left = count; left > 1; left -= left / 2) {
      const Expr half = integer(DType::Int32, left / 2);
      first = first + half * cast(DType::Int32, at(key_table, first + half) <= x[0]);
    }
    const Expr found = select(equal(at(key_table, first), x[0]), at(value_table, first), otherwise);
    return is_float(key_type) ? select(is_nan(x[0]), for_nan, found) : found;
  });
  return result;
}

/// Looks up strings or integers, whichever input 0 holds, and gives the other.
Item look_up_either(Call& call, const Item& strings, const Item& integers) {
  return call.item(0).is_text ? look_up(call, strings, integers) : look_up(call, integers, strings);
}

Item encode_labels(Call& call) {
  if (!call.has("classes_strings")) {
    const Item keys = list_attribute(call, "keys");
    return look_up(call, keys, list_attribute(call, "values"));
  }
  const Item strings = list_attribute(call, "classes");
  const int64_t count = call.b.as_constant(strings.tensor)->size();
  return look_up_either(call, strings, table(call.b, DType::Int64, {count}, iota(0, count)));
}

Item map_categories(Call& call) {
  const auto strings = call.strings("cats_strings");
  const Integers integers = call.integers("cats_int64s");
  const Item texts = text_constant(call, strings, {std::ssize(strings)});
  return look_up_either(call, texts, table(call.b, DType::Int64, {std::ssize(integers)}, integers));
}

Value one_hot(Call& call) {
  Builder& b = call.b;
  const Item categories = list_attribute(call, "cats");
  require_same_kind(call.item(0), categories);
  const Value x = b(ops::Cast{DType::Int64}, {call.input(0)});
  const Shape shape = b.shape(x);
  const Value column = b(ops::Reshape{concat(shape, {1})}, {x});
  const Value matches = apply(b, ops::BinaryFunction::Equal, column, categories.tensor);
  const Value result = b(ops::Cast{kReal}, {matches});
  if (!call.flag("zeros", true)) {
    const Value found = b(ops::Reduce{Reducer::Max, {std::ssize(shape)}}, {result});
    b.require_everywhere(
        b.shape(found), [&](const Exprs& at) { return b.load(found, at) > 0; },
        Message("a category is unknown"));
  }
  return result;
}

Item zip_map(Call& call) {
  using Json = nlohmann::json;
  const Json keys = call.has("classlabels_strings") ? Json(call.strings("classlabels_strings"))
                                                    : Json(call.integers("classlabels_int64s"));
  Item result = feature_rows(call);
  const Shape shape = call.b.shape(result.tensor);
  call.b.require(equal(shape[1], keys.size()),
                 Message("it has {} labels for {} scores", keys.size(), shape[1]));
  result.keys = keys.dump(-1, ' ', true, Json::error_handler_t::replace);
  return result;
}

}  // namespace
}  // namespace ml

Converters ml_feature_converters() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", 2, ml::extract_features},
      {"ai.onnx.ml.Binarizer", 1, ml::binarizer},
      {"ai.onnx.ml.CategoryMapper", 1, ml::map_categories},
      {"ai.onnx.ml.FeatureVectorizer", kAnyNumber, ml::vectorize_features},
      {"ai.onnx.ml.Imputer", 1, ml::imputer},
      taking_narrow({"ai.onnx.ml.LabelEncoder", 1, ml::encode_labels}),
      taking_narrow({"ai.onnx.ml.Normalizer", 1, ml::normalizer}),
      taking_narrow({"ai.onnx.ml.OneHotEncoder", 1, ml::one_hot}),
      taking_narrow({"ai.onnx.ml.Scaler", 1, ml::scaler}),
      taking_narrow({"ai.onnx.ml.ZipMap", 1, ml::zip_map}),
  };
}

}  // namespace tenon::onnx
