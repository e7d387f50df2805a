#include "import/onnx/ml/common.h"

#include <numbers>

#include "expr/scalar.h"
#include "import/onnx/strings.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/operands.h"
#include "ops/reduction.h"
#include "support/error.h"

namespace tenon::onnx::ml {
namespace {

template <typename Number>
Tensor converted(DType type, const Integers& shape, const std::vector<Number>& elements) {
  ensure(std::ssize(elements) == element_count(shape), "a table has all its elements");
  return Tensor::filled(type, shape, [&](std::byte* data) {
    scalar::with_storage(type, [&]<typename Stored>(Stored) {
      for (int64_t i = 0; i < std::ssize(elements); ++i)
        scalar::write<Stored>(data, i, static_cast<scalar::Holder<Stored>>(elements[i]));
    });
  });
}

/// Winitzki's approximation of the normal quantile, which ONNX's reference and ONNX Runtime use.
Expr probit(const Expr& probability) {
  constexpr double kShape = 0.147;
  const auto number = [&](double value) { return real(probability.type(), value); };
  const Expr x = 2 * probability - 1;
  const Expr logarithm = log((1 - x) * (1 + x));
  const Expr v = number(2 / (std::numbers::pi * kShape)) + logarithm / 2;
  const Expr size =
      number(std::numbers::sqrt2) * sqrt(sqrt(v * v - logarithm / number(kShape)) - v);
  return select(x < 0, -size, size);
}

/// A softmax over the scores that are not 0.
Value softmax_of_others(Builder& b, Value scores) {
  constexpr double kLargestZero = 1e-7;
  const Value largest = b(ops::Reduce{Reducer::Max, {1}}, {scores});
  const Value powers = ops::map_elements(b, {scores, largest}, [](const Exprs& x) {
    return select(abs(x[0]) <= real(x[0].type(), kLargestZero), 0, exp(x[0] - x[1]));
  });
  return ops::div(b, powers, b(ops::Reduce{Reducer::Sum, {1}}, {powers}));
}

}  // namespace

Tensor tensor_from(DType type, const Integers& shape, const Reals& elements) {
  return converted(type, shape, elements);
}

Tensor tensor_from(DType type, const Integers& shape, const Integers& elements) {
  return converted(type, shape, elements);
}

Reals reals_of(Call& call, std::string_view name) {
  const auto elements = [&](std::string_view attribute) {
    const Tensor tensor = call.tensor(attribute);
    return map(iota(0, tensor.size()), [&](int64_t i) {
      return cast(DType::Float64, element_of(tensor, i)).as_real().value();
    });
  };
  if (const std::string other = text("{}_as_tensor", name); call.has(other)) return elements(other);
  const auto& attributes = call.node().attributes;
  const auto found = std::ranges::find(attributes, name, &AttributeProto::name);
  const bool is_tensor = found != attributes.end() && found->type == AttributeType::Tensor;
  return is_tensor ? elements(name) : call.reals(name, {});
}

Value feature_rows(Call& call, DType type) {
  Builder& b = call.b;
  Value x = call.input(0);
  ops::common_type(b, {x}, ops::Domain::Number);
  if (b.rank(x) == 1) x = b(ops::Reshape{concat({1}, b.shape(x))}, {x});
  ops::shape_of_rank(b, x, 2, "the features");
  return b(ops::Cast{type}, {x});
}

Item class_labels(Call& call, std::string_view integers) {
  const Integers numbers = call.integers(integers, {});
  if (call.has("classlabels_strings")) {
    const auto strings = call.strings("classlabels_strings");
    if (!strings.empty()) return text_constant(call, strings, {std::ssize(strings)});
  }
  if (numbers.empty()) model_error("it has no class labels");
  return table(call.b, DType::Int64, {std::ssize(numbers)}, numbers);
}

Item labels_at(Builder& b, const Item& labels, Value positions) {
  const Expr last = b.shape(labels.tensor)[0] - 1;
  Item result = labels;
  result.tensor = b.compute(b.shape(positions), [&](const Exprs& at) {
    return b.load(labels.tensor, {ops::clamped_index(b.load(positions, at), 0, last)});
  });
  return result;
}

Value best_classes(Builder& b, Value scores) {
  return b(ops::Reshape{{b.shape(scores)[0]}}, {b(ops::ArgReduce{Reducer::Max, 1}, {scores})});
}

Transform post_transform(Call& call) {
  using enum Transform;
  return call.choose<Transform>("post_transform", {{"NONE", None},
                                                   {"SOFTMAX", Softmax},
                                                   {"LOGISTIC", Logistic},
                                                   {"SOFTMAX_ZERO", SoftmaxZero},
                                                   {"PROBIT", Probit}});
}

Value transformed(Builder& b, Value scores, Transform transform) {
  if (transform == Transform::None) return scores;
  if (transform == Transform::Probit)
    return ops::map_elements(b, {scores}, [](const Exprs& x) { return probit(x[0]); });
  // ONNX Runtime leaves such a score as it is, and ONNX's reference transforms it.
  if (b.shape(scores)[1] == 1) {
    unsupported(
        "a post_transform of a single score has no agreed meaning; apply it in a node of its own");
  }
  if (transform == Transform::Logistic) return apply(b, ops::UnaryFunction::Sigmoid, scores);
  return transform == Transform::Softmax ? b(ops::Softmax{{1}}, {scores})
                                         : softmax_of_others(b, scores);
}

Items binary_outputs(Builder& b, const Item& labels, Value score, Transform transform,
                     bool is_probability) {
  if (transform != Transform::None && transform != Transform::Logistic) {
    unsupported(
        "with one score for two classes, only NONE and LOGISTIC have an agreed meaning as "
        "post_transform; apply it in a node of its own");
  }
  const Expr rows = b.shape(score)[0];
  const Expr total = real(b.dtype(score), is_probability ? 1 : 0);
  const Value positions = b.compute({rows}, [&](const Exprs& at) {
    return cast(DType::Int64, b.load(score, {at[0], 0}) > total / 2);
  });
  const Value both = b.compute({rows, 2}, [&](const Exprs& at) {
    const Expr second = b.load(score, {at[0], 0});
    return select(equal(at[1], 1), second, total - second);
  });
  return {labels_at(b, labels, positions),
          b(ops::Cast{DType::Float32}, {transformed(b, both, transform)})};
}

}  // namespace tenon::onnx::ml
