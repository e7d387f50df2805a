// The template for block-quantised weights: `result[M, N] = lhs[M, K] * rhs[K, N]`, where the rhs
// is codes with a scale for each group along K. The lhs is rounded to int8 in the same groups, so
// that each group's sum is an integer, as in ggml.
//
//   pack the codes (`packed_codes.h`), and each tensor behind the scales in its own type
//   parallel for each block of rows, and few panels
//     round the block's rows, unless this thread has them (`byte_lhs.h`)
//     for each tile of rows
//       for each group                              # also prefetches the next panels
//         sums = -zero * sum(lhs codes)
//         for each k step, unrolled
//           sums[row, vector] += dot(unpack(rhs[k, vector]), lhs[row, k])
//         totals += sums * rhs scale * lhs scale
//       store epilogue(totals)
//
// x86 multiplies unsigned by signed bytes. The weights are the unsigned ones, so that the
// correction needs the sums of the lhs, and no stored sums of the weights.

#include <cmath>

#include "schedule/cpu/byte_lhs.h"
#include "schedule/cpu/contraction_tasks.h"
#include "schedule/cpu/micro_kernel.h"
#include "schedule/cpu/packed_codes.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;
using DotStage = MatrixInstruction::Stage;

constexpr int kPanelWidth = PackedCodes::kPanelWidth;
constexpr int64_t kLowNibbles = 0x0f0f0f0f;
constexpr int64_t kSignBits = 0x80808080;

class BlockTemplate {
 public:
  BlockTemplate(ScheduleBuilder& builder, const Stage& stage, const Contraction& contraction)
      : builder_(builder),
        nest_(stage.nests[0]),
        contraction_(contraction),
        product_(as_block_product(builder.kernel, stage).value()) {
    builder.decide_interleave(nest_);
  }

  void run() {
    const PackedCodes codes(builder_, {n_, groups_, length_, product_.bits, product_.lowest},
                            [&](const Expr& column, const Expr& group, const Expr& within) {
                              const Exprs point = unflatten(group, extents_of(product_.group_axes));
                              return substitute(
                                  contraction_.rhs.view,
                                  with({{contraction_.column, column}, {product_.within, within}},
                                       product_.group_axes, point));
                            });
    ByteLhs lhs(builder_, product_, block_tiles_ * rows_, has_whole_zero_ ? -whole_zero() : 1);
    codes_ = &codes;
    lhs_ = &lhs;
    scale_ = packed_parameter(contraction_.rhs.scale);
    if (!has_whole_zero_) zero_ = packed_parameter(zero_);
    totals_ = b_.add_buffer("totals", DType::Float32, rows_ * columns_, Space::Scratch);

    const Expr tiles = ceil_div(m_, rows_);
    const Expr blocks = ceil_div(tiles, block_tiles_);
    tasks_.for_each({blocks, column_tasks_}, [&](const Task& task, const Exprs& point) {
      const Expr most = b_.let("most", clamp(ceil_div(tiles, max(blocks, 1)), 1, block_tiles_));
      const Expr first = b_.let("first", point[0] * most * rows_);
      const Expr count = b_.let("count", clamp(m_ - first, 0, most * rows_));
      tasks_.once_for_block(task, point[0], point[1], [&] {
        b_.loop("row", count, [&](const Expr& row) {
          lhs.fill(row, substitute(contraction_.lhs.value(),
                                   tasks_.locate_rows(task, first + row, 1)[0]));
        });
      });
      b_.loop("tile", ceil_div(count, rows_), [&](const Expr& tile) {
        multiply(tile * rows_, point[1]);
        const Expr height = b_.let("height", clamp(count - tile * rows_, 1, rows_));
        write(task, first + tile * rows_, height, point[1]);
      });
    });
  }

 private:
  /// The panels that a tile reads at once.
  struct Panels {
    Exprs numbers;
    std::vector<std::vector<int>> codes;
  };

  bool is_gemv() const { return rows_ == 1; }

  /// The number of a task's panel `i`, which may lie beyond the last. In a GEMV they are far apart,
  /// and each is followed in memory by the next task's, so that a thread reads a few long streams.
  Expr panel_of(const Expr& column_task, const Expr& i) const {
    return is_gemv() ? i * column_tasks_ + column_task : column_task * panels_ + i;
  }

  int decide_rows() const {
    constexpr int64_t kRows = 4;
    const int64_t most = std::max<int64_t>(m_.bounds().high, 1);
    const auto fits = [&](int64_t rows) { return rows <= most; };
    return static_cast<int>(builder_.decider.choose("rows", std::min(kRows, most),
                                                    filter(Integers{1, 2, 3, 4, 6, 8}, fits)));
  }

  /// The sums take up to half of the registers, and the unpacking of the weights the rest.
  int decide_panels() const {
    constexpr int64_t kMostVectors = 4;
    // Four streams read DRAM half as fast again as one, on Zen 3.
    constexpr int64_t kStreams = 4;
    const int64_t vectors =
        std::min<int64_t>(builder_.target.processor.vector_registers / 2 / rows_, kMostVectors);
    const auto fits = [&](int64_t panels) { return panels <= all_panels_; };
    return static_cast<int>(builder_.decider.choose(
        "panels",
        std::clamp<int64_t>(is_gemv() ? kStreams : vectors * lanes_ / kPanelWidth, 1,
                            std::max<int64_t>(all_panels_, 1)),
        filter(iota(1, 9), fits)));
  }

  /// A block's codes stay in the second-level cache while the panels pass through it.
  int64_t decide_block_tiles() const {
    constexpr int64_t kFewestRows = 16;
    constexpr int64_t kMostRows = 256;
    if (m_.bounds().high <= rows_) return 1;
    const int64_t room = builder_.target.processor.l2_bytes / 3 / (groups_ * length_);
    return ceil_div(builder_.decider.choose("block_rows", std::clamp(room, kFewestRows, kMostRows),
                                            {16, 32, 64, 128, 256, 512}),
                    rows_);
  }

  /// Arm's `sdot` takes signed bytes only, so there the top bit of an 8-bit code is flipped.
  bool flips_sign() const { return product_.bits == 8 && is_signed(instruction_.lhs); }

  /// The zero point of the codes as the instruction sees them.
  Expr find_zero() const {
    const Expr& given = contraction_.rhs.zero;
    return (given.defined() ? given : real(DType::Float32, 0)) -
           (product_.lowest - (flips_sign() ? INT8_MIN : 0));
  }

  int64_t whole_zero() const { return static_cast<int64_t>(zero_.as_real().value_or(0)); }

  /// Rewrites a zero point or a scale to read packed copies `[panel, groups, column]` of its
  /// tensors, at `panel_` and `in_panel_`.
  Expr packed_parameter(const Expr& parameter) {
    return rewrite_loads(parameter, [&](const Expr& access) {
      if (const auto known = packed_.find(access); known != packed_.end()) return known->second;
      const Exprs own =
          filter(product_.group_axes, [&](const Expr& one) { return depends_on(access, one); });
      const Exprs axes = concat(concat({panel_}, own), {in_panel_});
      const Expr column = min(panel_ * kPanelWidth + in_panel_, n_ - 1);
      const int buffer = builder_.pack({axes, substitute(access, {{contraction_.column, column}})});
      return packed_[access] = b_.load(buffer, flatten(axes, extents_of(axes)));
    });
  }

  /// Computes the totals of the rows from `slot` on. Rows beyond the last hold anything.
  void multiply(const Expr& slot, const Expr& column_task) {
    const ByteLhs::Rows rows = lhs_->from(slot);
    Panels panels;
    for (int i = 0; i < panels_; ++i) {
      const Expr number = panel_of(column_task, i);
      panels.numbers.push_back(
          all_panels_ % panels_ == 0 ? number : b_.let("panel", min(number, all_panels_ - 1)));
      panels.codes.push_back(codes_->panel(panels.numbers.back()));
    }
    const auto for_each_total = [&](const std::function<void(const Expr&)>& body) {
      b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
        for (int start = 0; start < rows_ * columns_; start += lanes_) body(start + lane);
      });
    };
    const int running =
        is_gemv() ? b_.add_buffer("running", DType::Float32, columns_, Space::Stack) : totals_;
    for_each_total([&](const Expr& at) { b_.store(running, at, real(DType::Float32, 0)); });
    b_.loops(product_.group_axes, [&](const Exprs& point) {
      // A tall tile's sums take the registers. The opaque position keeps its totals in memory.
      const Expr group = flatten(point, extents_of(product_.group_axes));
      const int totals =
          is_gemv() ? running : b_.view(totals_, b_.let_opaque("group", group) - group);
      const int together = is_gemv() ? 1 : panels_;
      for (int first = 0; first < panels_; first += together) {
        const Panels some{slice(panels.numbers, first, first + together),
                          slice(panels.codes, first, first + together)};
        prefetch(some, point);
        b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
          add_group(rows, some, point, lane, totals, first * kPanelWidth);
        });
      }
    });
    if (is_gemv())
      for_each_total([&](const Expr& at) { b_.store(totals_, at, b_.load(running, at)); });
  }

  /// A GEMV asks for what lies a little further on in each stream. A taller tile asks for the same
  /// group of the next task's panels.
  void prefetch(const Panels& panels, const Exprs& point) {
    const Expr group = flatten(point, extents_of(product_.group_axes));
    const int level = is_gemv() ? 1 : 2;
    for (size_t i = 0; i < panels.numbers.size(); ++i) {
      codes_->prefetch(panels.codes[i], group + groups_ahead_, level);
      const Substitution at =
          with({{panel_, panels.numbers[i]}, {in_panel_, 0}}, product_.group_axes, point);
      for (const Expr& access : loads_in(has_whole_zero_ ? scale_ : scale_ * zero_)) {
        const Expr ahead = is_gemv()
                               ? 2 * groups_ahead_ * kPanelWidth
                               : stride_along(access.operand(0), panel_).value_or(0) * panels_;
        b_.prefetch(access.source(), substitute(access.operand(0), at) + ahead, level);
      }
    }
  }

  /// Adds one group's products to the totals from `first_column` on.
  void add_group(const ByteLhs::Rows& rows, const Panels& panels, const Exprs& point,
                 const Expr& lane, int totals, int first_column) {
    const Expr group = flatten(point, extents_of(product_.group_axes));
    const Exprs sums = sum_group(rows, panels, group, lane);
    const int vectors = static_cast<int>(sums.size()) / rows_;
    for (int vector = 0; vector < vectors; ++vector) {
      const int column = vector * lanes_;
      const Substitution at = with({{panel_, panels.numbers[column / kPanelWidth]},
                                    {in_panel_, column % kPanelWidth + lane}},
                                   product_.group_axes, point);
      const Expr scale = b_.let("scale", substitute(scale_, at));
      const Expr zero = b_.let("zero", substitute(zero_, at));
      for (int row = 0; row < rows_; ++row) {
        const Expr position = row * columns_ + first_column + column + lane;
        Expr sum = cast(DType::Float32, sums[(row * vectors) + vector]);
        if (!has_whole_zero_)
          sum = mul_add(-zero, cast(DType::Float32, lhs_->sum(rows, row, group)), sum);
        b_.store(totals, position,
                 mul_add(sum, scale * lhs_->scale(rows, row, group), b_.load(totals, position)));
      }
    }
  }

  /// The integer sums of one group, for each row and vector.
  Exprs sum_group(const ByteLhs::Rows& rows, const Panels& panels, const Expr& group,
                  const Expr& lane) {
    const int vectors = static_cast<int>(panels.codes.size()) * kPanelWidth / lanes_;
    const int steps = static_cast<int>(length_) / PackedCodes::kStepLength;
    const Exprs zeros(static_cast<size_t>(rows_) * vectors, integer(DType::Int32, 0));
    Exprs sums = zeros;
    for (size_t i = 0; has_whole_zero_ && i < sums.size(); ++i)
      sums[i] = lhs_->sum(rows, static_cast<int>(i) / vectors, group);

    using Unpack = std::function<Expr(const Expr&)>;
    const auto add_steps = [&](Exprs to, int first, int end, DotStage stage, const Unpack& unpack) {
      for (int step = first; step < end; ++step) {
        const Exprs weights = map(iota(0, vectors), [&](int64_t vector) {
          const int64_t column = vector * lanes_;
          return b_.let("weights", unpack(codes_->k_step(panels.codes[column / kPanelWidth], group,
                                                         step, column % kPanelWidth + lane)));
        });
        for (int i = 0; i < std::ssize(to); ++i)
          to[i] = b_.dot(instruction_, weights[i % vectors],
                         lhs_->word(rows, i / vectors, group, step), to[i], stage);
      }
      return to;
    };
    if (instruction_.lowering != MatrixInstruction::Lowering::AddTwoStages) {
      return add_steps(sums, 0, steps, DotStage::Whole, [&](const Expr& word) {
        return flips_sign() ? binary(Kind::Xor, word, kSignBits) : word;
      });
    }
    // The first stage saturates on a full byte, so an 8-bit code is multiplied as two nibbles.
    const auto add_in_int16 = [&](Exprs to, int bits, const Unpack& unpack) {
      const int most = INT16_MAX / (2 * INT8_MAX * ((1 << bits) - 1));
      for (int first = 0; first < steps; first += most) {
        const Exprs pairs =
            add_steps(zeros, first, std::min(first + most, steps), DotStage::Pairs, unpack);
        for (size_t i = 0; i < to.size(); ++i)
          to[i] = b_.dot(instruction_, pairs[i], pairs[i], to[i], DotStage::Widen);
      }
      return to;
    };
    if (product_.bits < 8) return add_in_int16(sums, product_.bits, std::identity());
    const Exprs high = add_in_int16(zeros, kNibbleBits, [](const Expr& word) {
      return shift_right(word, kNibbleBits) & kLowNibbles;
    });
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] = sums[i] + binary(Kind::ShiftLeft, high[i], kNibbleBits);
    return add_in_int16(sums, kNibbleBits, [](const Expr& word) { return word & kLowNibbles; });
  }

  /// Applies the epilogue to each run of neighbouring columns.
  void write(const Task& task, const Expr& first_row, const Expr& height, const Expr& column_task) {
    const int width = is_gemv() ? kPanelWidth : columns_;
    b_.loop("run", columns_ / width, [&](const Expr& run) {
      const Expr first = b_.let("column", panel_of(column_task, run) * kPanelWidth);
      const auto write_columns = [&](int64_t count) {
        b_.loop("row", count > 0 ? height : 0, [&](const Expr& row) {
          tasks_.write_row(task, first_row + row, first, count, totals_,
                           row * columns_ + run * width);
        });
      };
      b_.when(
          n_ % columns_ == 0 ? boolean(true) : first + width <= n_, [&] { write_columns(width); },
          [&] { b_.when(first < n_, [&] { write_columns(n_ % width); }); });
    });
  }

  int64_t decide_groups_ahead() const {
    if (!is_gemv()) return groups_ * panels_;
    const int64_t bytes =
        builder_.decider.choose("prefetch_bytes", 1024, {256, 512, 1024, 2048, 4096});
    return ceil_div(bytes, length_ * product_.bits * kPanelWidth / 8);
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  const Nest& nest_;
  const Contraction& contraction_;
  const BlockProduct product_;
  const MatrixInstruction& instruction_ = *find_byte_instruction(builder_.target);
  ContractionTasks tasks_{builder_, nest_, contraction_};
  const Expr m_ = tasks_.m();
  const int64_t n_ = contraction_.column.extent().bounds().low;
  const int64_t groups_ = product(extents_of(product_.group_axes)).bounds().low;
  const int64_t length_ = product_.within.extent().bounds().low;
  const int64_t all_panels_ = ceil_div(n_, kPanelWidth);
  const int lanes_ = instruction_.n;
  // A tile's shape.
  const int rows_ = decide_rows();
  const int panels_ = decide_panels();
  const int columns_ = panels_ * kPanelWidth;
  const int64_t block_tiles_ = decide_block_tiles();
  const int64_t column_tasks_ = ceil_div(all_panels_, panels_);
  const int64_t groups_ahead_ = decide_groups_ahead();
  Expr zero_ = find_zero();
  /// Whether the zero point is one small integer, so that its correction can start each sum.
  const bool has_whole_zero_ = std::abs(zero_.as_real().value_or(HUGE_VAL)) <= UINT8_MAX &&
                               zero_.as_real() == static_cast<double>(whole_zero());
  const Expr panel_ = axis("panel", all_panels_);
  const Expr in_panel_ = axis("within", kPanelWidth);

  // `run` sets the rest.
  const PackedCodes* codes_ = nullptr;
  const ByteLhs* lhs_ = nullptr;
  Expr scale_;
  Substitution packed_;
  int totals_ = -1;
};

}  // namespace

void schedule_blocks(ScheduleBuilder& builder, const Stage& stage, const Contraction& contraction) {
  BlockTemplate blocks(builder, stage, contraction);
  if (!builder.only_decides) blocks.run();
}

}  // namespace tenon::cpu
