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

/// A loop nest before it is scheduled. For each point of `axes`, it runs an optional reduction, and
/// then some writes, which may use the result.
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
  /// The loads in those expressions.
  Exprs loads() const;
  void transform(const std::function<Expr(const Expr&)>& change);
};

/// Nests that one template schedules.
struct Stage {
  std::vector<Nest> nests;
  /// If `row` is defined, it is an axis outside all the nests, which run in order for each row.
  /// Otherwise the stage has one nest.
  Expr row = {};
  /// False for a contraction with too few rows to pay for packing its rhs.
  bool may_pack = true;
  /// Set for a contraction with compressed weights, and with so many rows that a task should expand
  /// the weights once, and not for each register tile.
  bool expands_weights = false;
  /// Set for a product that `as_block_product` accepts, and whose lhs is to be rounded to int8.
  bool rounds_lhs = false;
  /// For a contraction whose symbolic M is known to lie in some range, the M to plan for. Else 0.
  int64_t typical_rows = 0;
};

struct KernelBuffer {
  enum class Role : uint8_t {
    Input,
    Constant,  ///< An input that is known at compile time, and so can be packed for free.
    Output,
    Local,         ///< Passes one row's values from a nest to later ones.
    Intermediate,  ///< Passes slabs from one stage of a chain to the next. Its size is that of one
                   ///< slab.
  };

  DType dtype;
  Expr size;
  Role role;
  /// Bounds on the elements of a contraction's weights. They are widened to one of a few ranges, so
  /// that layers can share a kernel.
  Interval range = {};
  /// Whether an element may be infinite or NaN. This is set only for a constant that multiplies
  /// padding.
  bool may_be_infinite = false;
  /// Whether the buffer is a constant whose elements are all denormal. Such a constant guards
  /// against a division by zero, and must not be flushed.
  bool is_denormal = false;
  /// For a table that is both looked up and multiplied: the length of its rows and, if the product
  /// has `rounds_lhs`, of its groups. The lookups then read the product's packed copy.
  int64_t shared_row = 0;
  int64_t shared_group = 0;
};

/// Tiled fusion of three stages: a task takes a few slabs through all three, so that the tensors
/// between them stay in cache. A slab is the unit of this tiling: a row of a softmax, or a line of
/// an image. Slabs come in equal groups, one for each attention head or image.
struct Chain {
  Expr groups;
  /// The number of slabs in a group: of the first stage, and of the other two.
  Expr first_slabs;
  Expr slabs;
  /// Slab `i` of the middle stage reads `reach` slabs of the first, from `i * stride - before`.
  int64_t stride = 1;
  int64_t before = 0;
  int64_t reach = 1;
  /// The buffers that the middle stage reads and writes.
  int first_intermediate = -1;
  int second_intermediate = -1;
};

/// Fused formulas, with no loops yet: the unit of scheduling and of code generation.
struct Kernel {
  std::vector<KernelBuffer> buffers;
  /// A chain has three stages, a primitive none, and any other kernel one.
  std::vector<Stage> stages;
  std::optional<Chain> chain = {};
  /// For a primitive, the buffers are its inputs and then its result.
  std::optional<Primitive> primitive = {};
  /// The shapes of a primitive's inputs.
  std::vector<Shape> shapes = {};
  /// For a kernel for one row or a few, the kernel that it specialises, which takes any number.
  std::shared_ptr<const Kernel> general = {};

  bool is_constant(int buffer) const {
    return buffers[buffer].role == KernelBuffer::Role::Constant;
  }
  /// The size symbols that the kernel depends on.
  Exprs symbols() const;
};

/// Kernels with the same symbols and the same text compute the same.
std::string to_string(const Kernel& kernel);

}  // namespace tenon
