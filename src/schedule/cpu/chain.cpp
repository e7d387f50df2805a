// The chain template: producer-consumer tile fusion of three stages, as in attention (product,
// softmax, product) and in an inverted residual block (1x1, depthwise and 1x1 convolutions). A slab
// is a row of the softmax, or a line of the image.
//
//   parallel for each group, and block of slabs
//     point the two intermediate tensors at scratch memory
//     if this thread ran the block before, keep the slabs that both need
//     first stage:  compute the other slabs that the block reads
//     middle stage: compute the block's slabs
//     last stage:   compute the block's slabs, and store them
//
// Each stage is written by its own template. Views make the scratch memory look like the whole
// intermediate tensor, so those templates need no other positions.

#include <array>

#include "schedule/cpu/templates.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;

/// Whether a stage of rows is done with a row of `from` before it writes to `to`.
bool can_work_in_place(const Stage& stage, int from, int to) {
  if (!stage.row.defined()) return false;
  bool has_written = false;
  for (const Nest& nest : stage.nests) {
    has_written |= contains(map(nest.writes, &Write::buffer), to);
    if (has_written && contains(map(nest.loads(), &Expr::source), from)) return false;
  }
  return true;
}

class ChainTemplate {
 public:
  ChainTemplate(ScheduleBuilder& builder, const Chain& chain) : builder_(builder), chain_(chain) {}

  void run() {
    const Expr blocks = ceil_div(chain_.slabs, block_);
    const Exprs task = b_.tasks({chain_.groups, blocks});
    const Expr start = b_.let("start", task[1] * block_);
    const Expr count = floor_mod(chain_.slabs, block_) == 0
                           ? block_
                           : b_.let("count", clamp(chain_.slabs - start, 1, block_));
    const int first = b_.add_buffer("first_intermediate", first_.dtype,
                                    (block_ * chain_.stride + halo_) * first_.size, Space::Scratch);
    const int second = is_in_place_ ? first
                                    : b_.add_buffer("second_intermediate", second_.dtype,
                                                    block_ * second_.size, Space::Scratch);
    const Expr origin = start * chain_.stride - chain_.before;
    const Expr slab = task[0] * chain_.slabs + start;
    b_.repoint(chain_.first_intermediate, first,
               -(task[0] * chain_.first_slabs + origin) * first_.size);
    b_.repoint(chain_.second_intermediate, second, -slab * second_.size);

    if (builder_.kernel.stages[1].row.defined()) {
      for (const size_t stage : {0, 1, 2}) run_stage(stage, slab, count, 1, estimate_size(block_));
      return;
    }
    const Expr kept = keep_halo(first, task[0] * blocks + task[1], task[1] > 0);
    const Expr begin = b_.let("begin", max(origin + kept, 0));
    const Expr end = min(origin + (count - 1) * chain_.stride + chain_.reach, chain_.first_slabs);
    run_stage(0, task[0] * chain_.first_slabs + begin, b_.let("fresh", max(end - begin, 0)),
              rows_in_slab(0), estimate_size(block_) * chain_.stride);
    run_stage(1, slab, count, 1, estimate_size(block_));
    run_stage(2, slab, count, rows_in_slab(2), estimate_size(block_));
  }

 private:
  /// Prefers as many slabs as half the L2 cache holds.
  Expr choose_block() const {
    // Rows come in whole register tiles of height 4 or 6, or in pairs of a matrix unit's tiles.
    // There are enough to repay reading each rhs.
    const bool has_tiles = builder_.target.has_tiles() && builder_.numerics.precision;
    const int64_t step = has_tiles ? 2 * loop::kTileRows : 12;
    const int64_t most_rows = (builder_.numerics.precision ? 4 : 6) * step;
    constexpr int64_t kMostLines = 4;
    const Expr bytes = first_.size * (chain_.stride * byte_size(first_.dtype)) +
                       (is_in_place_ ? 0 : second_.size * byte_size(second_.dtype));
    const Expr room = floor_div(builder_.target.processor.l2_bytes / 2, max(bytes, 1));
    const bool has_rows = builder_.kernel.stages[1].row.defined();
    // With 0, the block is computed at run time from the sizes.
    const int64_t chosen = builder_.decider.choose(
        "slabs", 0,
        has_rows ? Integers{12, 16, 24, 32, 48, 64, 96, 128} : Integers{1, 2, 3, 4, 7, 8, 14});
    if (chosen > 0) return chosen;
    if (!has_rows) return clamp(room - 1, 2, kMostLines);
    const Expr most = clamp(floor_div(room + step / 2, step) * step, 2 * step, most_rows);
    const Expr blocks = max(ceil_div(chain_.slabs, most), 1);
    return clamp(ceil_div(chain_.slabs, blocks * step) * step, step, most_rows);
  }

  Expr rows_in_slab(size_t stage) const {
    const Nest& nest = builder_.kernel.stages[stage].nests[0];
    return stage == 0 ? floor_div(first_.size, nest.axes.back().extent())
                      : floor_div(second_.size, nest.reduce_axes[0].extent());
  }

  /// Keeps the slabs shared with the block before, if this thread ran it. Returns their number.
  Expr keep_halo(int buffer, const Expr& number, const Expr& has_predecessor) {
    if (halo_ == 0) return 0;
    const int tag = b_.add_buffer("next_block", DType::Index, 1, Space::ThreadTag);
    const Expr kept =
        b_.let("kept", select(has_predecessor & equal(b_.load(tag, 0), number), halo_, 0));
    b_.store(tag, 0, number + 1);
    const Expr distance = block_ * chain_.stride * first_.size;
    b_.loop("slab", kept, [&](const Expr& slab) {
      b_.overlapping_loop(first_.size, builder_.width_for(first_.dtype), 4,
                          [&](const Expr& element) {
                            const Expr position = slab * first_.size + element;
                            b_.store(buffer, position, b_.load(buffer, distance + position));
                          });
    });
    return kept;
  }

  void run_stage(size_t stage, const Expr& slab, const Expr& slabs, const Expr& scale,
                 int64_t estimated_slabs) {
    builder_.part = {b_.let("first", slab * scale), slabs * scale,
                     estimated_slabs * estimate_size(scale)};
    builder_.decider.prefix = std::array{"first_", "middle_", "last_"}[stage];
    schedule_stage(builder_, builder_.kernel.stages[stage]);
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  const Chain& chain_;
  const KernelBuffer& first_ = builder_.kernel.buffers[chain_.first_intermediate];
  const KernelBuffer& second_ = builder_.kernel.buffers[chain_.second_intermediate];
  bool is_in_place_ = first_.dtype == second_.dtype && first_.size == second_.size &&
                      can_work_in_place(builder_.kernel.stages[1], chain_.first_intermediate,
                                        chain_.second_intermediate);
  /// The middle stage's slabs in a task.
  Expr block_ = choose_block();
  /// The first stage's slabs that two neighbouring tasks both need.
  int64_t halo_ = std::max<int64_t>(chain_.reach - chain_.stride, 0);
};

}  // namespace

void schedule_chain(ScheduleBuilder& builder, const Chain& chain) {
  ChainTemplate(builder, chain).run();
}

}  // namespace tenon::cpu
