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

/// Nests that one template schedules.
struct Stage {
  std::vector<Nest> nests;
  /// If defined, an axis outside all the nests: they run in turn for each row. Otherwise there is
  /// one nest.
  Expr row = {};
  /// False for a product with too few rows to pay for packing its right factor.
  bool may_pack = true;
};

struct KernelBuffer {
  enum class Role : uint8_t {
    Input,
    Constant,  ///< An input that is known at compile time, and so can be packed for free.
    Output,
    Local,  ///< Passes one row's values from a nest to later ones.
    Link,   ///< Passes slabs from one stage of a chain to the next. Its size is that of one slab.
  };

  DType dtype;
  Expr size;
  Role role;
  /// Holds for the elements of a contraction's weights. It is one of a few, so that layers share
  /// kernels.
  Interval range = {};
  /// Or NaN. It is worked out only for a constant that multiplies padding.
  bool may_be_infinite = false;
  /// Of a constant that is fused with a product: all its elements are denormal, so it is a guard
  /// against zero, and no bias.
  bool is_denormal = false;
};

/// How three stages share their work, so that they can run by turns on a few slabs of it. A slab is
/// a row of a softmax, or a line of an image. Each stage's slabs are in equal groups.
struct Chain {
  Expr groups;
  /// In a group, of the first stage and of the other two.
  Expr first_slabs;
  Expr slabs;
  /// Slab `i` of the middle stage reads `reach` slabs of the first, from `i * stride - before`.
  int64_t stride = 1;
  int64_t before = 0;
  int64_t reach = 1;
  /// The buffers that the middle stage reads and writes.
  int first_link = -1;
  int second_link = -1;
};

/// Fused formulas, with no loops yet: the unit of scheduling and of code generation.
struct Kernel {
  std::vector<KernelBuffer> buffers;
  /// One, unless it is a chain or a primitive.
  std::vector<Stage> stages;
  std::optional<Chain> chain = {};
  /// If there is one, the buffers are its inputs and then its result.
  std::optional<Primitive> primitive = {};
  /// Of a primitive's inputs.
  std::vector<Shape> shapes = {};
  /// If it serves a single row, the kernel for any number.
  std::shared_ptr<const Kernel> general = {};

  bool is_constant(int buffer) const {
    return buffers[buffer].role == KernelBuffer::Role::Constant;
  }
  /// The dimensions that it depends on.
  Exprs symbols() const;
};

/// Kernels with the same symbols and the same text compute the same.
std::string to_string(const Kernel& kernel);

}  // namespace tenon
