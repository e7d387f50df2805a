#pragma once

#include <array>

#include "schedule/cpu/templates.h"
#include "schedule/cpu/tiling.h"
#include "schedule/cpu/toom_cook.h"

namespace tenon::cpu {

/// An axis of a convolution's result, along which its window slides by one element. Neighbours that
/// are `dilation` apart make a tile. A long window is cut into `groups` of taps, which count as
/// more channels.
struct Slide {
  Expr position;
  Expr tap;
  int64_t dilation = 1;
  ToomCook method{1, 1};
  int groups = 1;

  Expr tiles() const {
    return ceil_div(ceil_div(position.extent(), dilation), method.outputs()) * dilation;
  }
};

struct WinogradPlan {
  /// Of a grouped convolution, these have all the groups' channels as their column.
  Nest nest;
  Contraction contraction;
  /// The result's other rows, and the axis that is left of the reduction.
  Exprs images;
  Expr channel;
  /// A convolution along one axis has a trivial first slide.
  std::array<Slide, 2> slides;
  /// Neighbouring groups make a bundle, whose columns fill whole vectors. Its weights are zero
  /// between groups, and `channel` covers its inputs.
  int64_t bundles = 1;
  int64_t typical_tiles = 0;
  /// A task takes at most so many tiles, and so many columns.
  int64_t block_tiles = 0;
  int64_t block_columns = 0;
  TileShape tile = {};
  /// Bytes are transformed to int16 and multiplied in pairs. With four points for each axis, and
  /// twice the weights, every value is whole, so the sums are exact.
  bool is_whole = false;

  /// The elements in 32 bits.
  int pack() const { return is_whole ? 2 : 1; }

  int points() const { return slides[0].method.points() * slides[1].method.points(); }
  int64_t depth() const {
    return channel.extent().bounds().low * slides[0].groups * slides[1].groups;
  }
  int64_t steps() const { return depth() / pack(); }
  Expr tiles() const { return product(extents_of(images)) * slides[0].tiles() * slides[1].tiles(); }
};

/// Prefers the best plan, if the kernel is a convolution for which one beats the direct sum.
std::optional<WinogradPlan> plan_winograd(const Kernel& kernel, const Target& target,
                                          Decider& decider);

void schedule_winograd(Sketch& sketch, const WinogradPlan& plan);

}  // namespace tenon::cpu
