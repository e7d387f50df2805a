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
  /// How many outputs the tile that starts at `first` has. The last one may be short.
  Expr outputs_from(const Expr& first) const {
    if (floor_mod(position.extent(), method.outputs() * dilation) == 0) return method.outputs();
    return clamp(ceil_div(position.extent() - first, dilation), 0, method.outputs());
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
  /// Of the convolution. `channel` covers one's inputs, and its outputs fill whole vectors.
  int64_t groups = 1;
  int64_t estimated_tiles = 0;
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
  Expr group_of(const Expr& column) const {
    return min(floor_div(column * groups, contraction.column.extent()), groups - 1);
  }
};

/// Prefers the best plan, if the kernel is a convolution for which one beats the direct sum.
std::optional<WinogradPlan> plan_winograd(const Kernel& kernel, const Target& target,
                                          Decider& decider);

/// A window onto all the channels of one pixel of the input, or onto `padding`. The pixel lies so
/// many `steps` along each slide from the first that the tile at `corner` reads.
int point_at_pixel(loop::Builder& b, const WinogradPlan& plan, Substitution corner,
                   const Exprs& steps, int padding);

void schedule_winograd(ScheduleBuilder& builder, const WinogradPlan& plan);

}  // namespace tenon::cpu
