#pragma once

// Winograd convolution. At each point of the transform it is a GEMM of inputs by weights, in which
// M counts tiles of the image, N output channels, and K input channels.

#include <array>

#include "schedule/cpu/templates.h"
#include "schedule/cpu/tiling.h"
#include "schedule/cpu/winograd_transform.h"

namespace tenon::cpu {

/// An axis of a convolution's result, along which the window moves with a stride of 1.
struct SpatialAxis {
  /// The nest's axis of results, and its reduction axis of taps.
  Expr position;
  Expr tap;
  /// The outputs of one tile lie this far apart.
  int64_t dilation = 1;
  WinogradTransform transform{1, 1};
  /// A long window is cut into this many groups of taps, which count as more input channels.
  int tap_groups = 1;

  int points() const { return transform.points(); }
  int outputs() const { return transform.outputs(); }
  /// The input pixels that one tile reads.
  int span() const { return outputs() + (tap_groups * transform.taps()) - 1; }
  Expr tiles() const {
    return ceil_div(ceil_div(position.extent(), dilation), outputs()) * dilation;
  }
  /// How many outputs the tile that starts at `first` has. The last tile may be short.
  Expr outputs_from(const Expr& first) const {
    if (floor_mod(position.extent(), outputs() * dilation) == 0) return outputs();
    return clamp(ceil_div(position.extent() - first, dilation), 0, outputs());
  }
};

/// A convolution that Winograd's algorithm can compute, with its transforms not yet chosen.
struct WinogradConvolution {
  /// In a grouped convolution, the column of these two runs through the outputs of all the groups.
  Nest nest;
  Contraction contraction;
  /// Multiplies the transformed values: float32, bfloat16, or int16 for a convolution of bytes.
  const MatrixInstruction* instruction;
  /// The axes of the result that are neither spatial nor the column, such as the batch.
  Exprs images;
  /// The reduction axis over one group's input channels.
  Expr channel = {};
  /// y, then x. A convolution along one axis has a y of extent 1.
  std::array<SpatialAxis, 2> axes = {};
  /// The convolution's groups. If there are several, each one's outputs fill whole vectors.
  int64_t groups = 1;

  /// With four points an axis and doubled weights, all values are integers, so sums are exact.
  bool is_integer() const { return tenon::is_integer(instruction->lhs); }
  /// Whether the transformed values are rounded to 16 bits.
  bool is_rounded() const { return is_narrow(instruction->lhs); }
  /// The type in which the inputs and the weights are transformed.
  DType transform_type() const { return is_integer() ? instruction->lhs : DType::Float32; }
  int k_pack() const { return instruction->k; }
  int points() const { return axes[0].points() * axes[1].points(); }
  int64_t n() const { return contraction.column.extent().bounds().low; }
  int64_t k() const {
    return channel.extent().bounds().low * axes[0].tap_groups * axes[1].tap_groups;
  }
  int64_t k_steps() const { return k() / k_pack(); }
  Expr tiles() const { return product(extents_of(images)) * axes[0].tiles() * axes[1].tiles(); }
  Expr group_of(const Expr& column) const {
    return min(floor_div(column * groups, n()), groups - 1);
  }
  /// Takes a symbolic batch as one image, for which the size of the weights matters most.
  int64_t estimate_for_one_image(const Expr& size) const;
};

/// A convolution with its transforms and its blocking decided.
struct WinogradPlan : WinogradConvolution {
  int64_t estimated_tiles = 0;
  /// The most tiles and columns that a task takes. Both are multiples of the register tile's.
  int64_t block_tiles = 0;
  int64_t block_columns = 0;
  TileShape tile = {};
  /// The cost model reads these: the GEMM of one point, and the size of the transformed weights.
  GemmSize gemm = {};
  int64_t weight_words = 0;
};

/// Recognises a convolution of stride 1 along one or two axes, with contiguous channels.
/// Its transformed floats, if it has any, are multiplied in `type`.
std::optional<WinogradConvolution> as_winograd_convolution(const Kernel& kernel,
                                                           const Target& target, DType type);

/// Returns a plan if the kernel is such a convolution and the decider takes Winograd's algorithm.
/// By default it does where the cost model finds a clear gain.
std::optional<WinogradPlan> plan_winograd(const Kernel& kernel, const Target& target,
                                          std::optional<DType> precision, Decider& decider);

/// Adds a view of all the channels of one input pixel, or of `padding`. The pixel lies `steps`
/// along y and x from the first that the tile at `corner` reads.
int view_pixel(loop::Builder& b, const WinogradPlan& plan, Substitution corner, const Exprs& steps,
               int padding);

void schedule_winograd(ScheduleBuilder& builder, const WinogradPlan& plan);

}  // namespace tenon::cpu
