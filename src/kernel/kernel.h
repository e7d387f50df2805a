#pragma once

#include <string>
#include <vector>

#include "graph/formula.h"
#include "graph/primitive.h"

namespace tenon {

// Within a kernel, buffers are flat: a load has one index, and its source is a buffer's number.

struct Write {
  int buffer;
  Expr position;
  Expr value;
};

/// For each point of `axes`: an optional reduction, then some writes, which may use its result.
struct Nest {
  Exprs axes;
  std::vector<Write> writes;
  Exprs reduce_axes = {};
  Reducer reducer = Reducer::Sum;
  Expr term = {};
  /// The variable that stands for the reduction's result.
  Expr reduced = {};

  bool is_reduction() const { return term.defined(); }
  /// The term, and each write's position and value.
  Exprs expressions() const;
  void transform(const std::function<Expr(const Expr&)>& change);
};

struct KernelBuffer {
  enum class Role : uint8_t {
    Input,
    Constant,  ///< An input that is known at compile time, and so can be packed for free.
    Output,
    Local,  ///< Passes one row's values from a nest to later ones.
  };

  DType dtype;
  Expr size;
  Role role;
};

/// Fused formulas, with no loops yet: the unit of scheduling and of code generation.
struct Kernel {
  std::vector<KernelBuffer> buffers;
  std::vector<Nest> nests;
  /// If defined, an axis outside all the nests: they run in turn for each row. Otherwise there is
  /// one nest.
  Expr row = {};
  /// If there is one, there are no nests, and the buffers are its inputs and then its result.
  std::optional<Primitive> primitive = {};
  /// Of a primitive's inputs.
  std::vector<Shape> shapes = {};

  /// The dimensions that it depends on.
  Exprs symbols() const;
};

/// Kernels with the same symbols and the same text compute the same.
std::string to_string(const Kernel& kernel);

}  // namespace tenon
