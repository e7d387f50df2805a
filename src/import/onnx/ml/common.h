#pragma once

// What the operators of the domain `ai.onnx.ml` share. Each takes rows of features.

#include "import/onnx/call.h"

namespace tenon::onnx::ml {

using Reals = std::vector<double>;

/// A tensor whose elements are converted to `type`.
Tensor tensor_from(DType type, const Integers& shape, const Reals& elements);
Tensor tensor_from(DType type, const Integers& shape, const Integers& elements);

template <typename Number>
Value table(Builder& b, DType type, const Integers& shape, const std::vector<Number>& elements) {
  return b.constant(tensor_from(type, shape, elements));
}

/// The elements of the attribute `name`, which holds floats or a tensor, or of `name_as_tensor`.
Reals reals_of(Call& call, std::string_view name);

/// Input 0 as a matrix of `type`. A vector is one row.
Value feature_rows(Call& call, DType type = DType::Float32);

/// A vector of the class labels, from `classlabels_strings` or else the attribute `integers`.
Item class_labels(Call& call, std::string_view integers);
/// The label at each of the int64 positions, which are in range.
Item labels_at(Builder& b, const Item& labels, Value positions);
/// The position of each row's first largest score.
Value best_classes(Builder& b, Value scores);

/// In the order of TreeEnsemble's numbers for them.
enum class Transform : uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

Transform post_transform(Call& call);
/// Applies the transform to each row of scores.
Value transformed(Builder& b, Value scores, Transform transform);

/// A classifier's outputs, from the one column of scores for the second of its two classes. That is
/// a probability if `is_probability`, and otherwise a margin.
Items binary_outputs(Builder& b, const Item& labels, Value score, Transform transform,
                     bool is_probability);

}  // namespace tenon::onnx::ml
