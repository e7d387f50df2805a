#pragma once

#include <map>
#include <string>
#include <variant>

#include "import/expressions.h"

namespace tenon {

/// A fixed size or a name. Equal identifiers share one symbol, and any other name gets a new one.
using Dimension = std::variant<int64_t, std::string>;
using Dimensions = std::vector<Dimension>;

/// An input as a model's file declares it.
struct DeclaredInput {
  std::string name;
  DType dtype;
  std::optional<Dimensions> shape;
  Part part = Part::Tensor;
};

/// The shapes, constants and custom operators that the user supplies at compile time.
struct Bindings {
  std::map<std::string, Dimensions> shapes;
  std::map<std::string, Tensor> constants;
  /// Custom operators, keyed by `op_type`, or by `domain.op_type` outside the default domain.
  std::map<std::string, Definer> operators = {};
  /// By name, the values that symbolic sizes usually have.
  std::map<std::string, int64_t> typical = {};

  /// Makes a symbol with the typical value that the user gave for it, or else `usual`.
  Expr symbol(const std::string& name, int64_t usual) const;
};

/// Adds each input to the graph, as an input or a constant, and returns their values. Fixing a
/// named dimension in one input fixes it in all.
Values add_inputs(Builder& b, const std::vector<DeclaredInput>& inputs, const Bindings& bindings);

}  // namespace tenon
