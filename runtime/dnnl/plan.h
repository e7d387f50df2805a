#pragma once

// What the compiler tells the runtime about a region for oneDNN. A plan is the call's first tensor:
// a `Plan`, then its tensors, then its steps. An artefact holds the runtime that its plans were
// made for, so this is no format that must last.

#include <stdint.h>

namespace tenon::runtime::dnnl {

constexpr int kMostRank = 6;
constexpr int kMostWindowRank = 3;
constexpr int kMostPostOps = 6;
constexpr int64_t kNone = -1;

/// A size, or the complement of the position of one of the call's sizes.
using Size = int64_t;

/// The values are oneDNN's.
enum class Algorithm : int64_t {  // NOLINT(performance-enum-size): a plan is made of int64s.
  Direct = 0x1,
  Relu = 0x20,
  Tanh = 0x21,
  Abs = 0x24,
  HardSigmoid = 0x28,
  Logistic = 0x29,
  GeluTanh = 0x2b,
  Swish = 0x2c,
  Gelu = 0x31,
  HardSwish = 0x34,
  MaxPool = 0x1ff,
  PaddedAveragePool = 0x2ff,
  AveragePool = 0x3ff,
  Add = 0x1fff0,
  Multiply = 0x1fff1,
  Max = 0x1fff2,
  Min = 0x1fff3,
  Divide = 0x1fff4,
  Subtract = 0x1fff5,
  /// oneDNN has no algorithm for a matmul, so this value is Tenon's own.
  MatMul = 0,
};

/// A float32 tensor that the region reads, writes or keeps to itself.
struct Tensor {
  /// The tensor's position among the call's tensors, or `kNone` if it stays within the region.
  int64_t argument;
  int64_t is_constant;
  /// The last step that reads it.
  int64_t last_use;
  /// Whether steps see it in different shapes, which only row-major memory can serve.
  int64_t is_reshaped;
};

/// A tensor as one step takes it: a row-major one may have any shape with as many elements.
struct Operand {
  int64_t tensor = kNone;
  int64_t rank;
  Size shape[kMostRank];
};

struct PostOp {
  Algorithm algorithm;
  /// The second operand of a binary post-op.
  Operand operand;
  double alpha;
  double beta;
};

struct Step {
  Algorithm algorithm;
  Operand source;
  Operand weights;
  Operand bias;
  Operand result;
  /// Only a pooling has a window.
  Size window[kMostWindowRank];
  Size strides[kMostWindowRank];
  /// oneDNN counts a dilation as the gap between taps, which is one less.
  Size gaps[kMostWindowRank];
  Size before[kMostWindowRank];
  Size after[kMostWindowRank];
  int64_t post_op_count;
  PostOp post_ops[kMostPostOps];
};

struct Plan {
  int64_t size_count;
  int64_t tensor_count;
  int64_t step_count;

  const Tensor* tensors() const { return reinterpret_cast<const Tensor*>(this + 1); }
  const Step* steps() const { return reinterpret_cast<const Step*>(tensors() + tensor_count); }
};

}  // namespace tenon::runtime::dnnl
