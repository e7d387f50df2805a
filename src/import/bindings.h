#pragma once

#include <map>
#include <string>
#include <variant>

#include "import/expressions.h"

namespace tenon {

/// A size, or a name for one. Equal identifiers are one symbol; any other name is a fresh symbol.
using Dimension = std::variant<int64_t, std::string>;
using Dimensions = std::vector<Dimension>;

/// An input as a model's file declares it.
struct DeclaredInput {
  std::string name;
  DType dtype;
  std::optional<Dimensions> shape;
  Part part = Part::Tensor;
};

/// What the user says about a model at compile time.
struct Bindings {
  std::map<std::string, Dimensions> shapes;
  std::map<std::string, Tensor> constants;
  /// By ONNX's names for them, after their domain and a dot if they have one.
  std::map<std::string, Definer> operators = {};
};

/// Adds each input to the graph, as an input or a constant, and returns their values. Fixing a
/// named dimension in one input fixes it in all.
Values add_inputs(Builder& b, const std::vector<DeclaredInput>& inputs, const Bindings& bindings);

}  // namespace tenon
