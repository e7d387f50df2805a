#pragma once

#include "schedule/cpu/packed_rhs.h"
#include "schedule/cpu/winograd.h"

namespace tenon::cpu {

/// Winograd's rounding errors are relative to the largest input of a tile, and reach all of the
/// tile's results, even those whose windows leave that input out. So a tile takes the direct sum if
/// its largest input is not finite, or is far above the largest in one of its windows. That also
/// makes a window of zeros sum to exactly 0. Each group of a grouped convolution is judged by
/// itself.
class WinogradOutliers {
 public:
  /// No panel of `panel_width` columns straddles two groups.
  WinogradOutliers(ScheduleBuilder& builder, const WinogradPlan& plan, int panel_width,
                   int padding);

  /// Notes which groups of the task's `tile`, which starts at `corner`, need the direct sum.
  void inspect(const Expr& tile, const Substitution& corner);
  /// Stores those groups' direct sums in `results`, a block of columns for each output.
  void replace_results(const Expr& tile, const Substitution& corner, const Expr& first_column,
                       int results);

 private:
  int pack_weights();
  int pack_tap_masks();
  Expr smallest_window(const Substitution& corner, int magnitudes);
  void sum_line(const Substitution& corner, const Expr& line, const Expr& first_column,
                const std::function<void(int output, const Expr& column, const Expr& sum)>& write);

  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  const WinogradPlan& plan_;
  const SpatialAxis& y_ = plan_.axes[0];
  const SpatialAxis& x_ = plan_.axes[1];
  int panel_width_;
  int padding_;
  Exprs span_{y_.span(), x_.span()};
  /// The weights with no transform, in panels. Only the direct sum reads them.
  int weights_ = pack_weights();
  /// A mask for each tap: 0 if all its weights are 0, as in a masked convolution, or else -1.
  int tap_masks_ = pack_tap_masks();
  /// A flag for each tile and group.
  int is_direct_ = b_.add_buffer("is_direct", DType::Bool, plan_.block_tiles* plan_.groups,
                                 loop::Buffer::Space::Scratch);
};

}  // namespace tenon::cpu
