// The micro-kernel for instructions of the layout `Pairs`, such as Arm's smmla and bfmmla. A word
// has 64 bits, so a vector holds a k step of two columns, or of two rows of the packed lhs.
//
//   for each k step
//     for each pair of rows, and pair of columns
//       blocks[rows, columns] += lhs[rows, k] * rhs[k, columns]    # 2 x 2 sums
//   sums[row, four columns] += half of each of two blocks

#include "schedule/cpu/tile.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// The sums in a vector, which is also the number of its 32-bit parts.
constexpr int kLanes = 4;

class PairsKernel : public DotKernel {
 public:
  explicit PairsKernel(const MatrixInstruction& instruction) : DotKernel(instruction) {
    m_pack = instruction.m;
    lhs_word_type = DType::UInt8;
  }

  void emit_k_loop(loop::Builder& b, Tile& tile, const KSegment& segment, const Expr& first,
                   const Expr& count, int sums) const override {
    const int height = static_cast<int>(segment.rows.size());
    const int across = tile.columns() / 2;
    const int vectors = static_cast<int>(ceil_div(height, 2)) * across;
    const int blocks =
        b.add_buffer("blocks", sum_type, vectors * kLanes, loop::Buffer::Space::Stack);
    b.lanes(kLanes, kLanes, [&](const Expr& lane) {
      for (int i = 0; i < vectors; ++i) b.store(blocks, i * kLanes + lane, real(sum_type, 0));
    });
    const auto panels = map(segment.rhs_starts, [&](const Expr& start) {
      const int view = b.view(segment.rhs, start);
      b.retype(view, DType::UInt32);
      return view;
    });
    const auto emit_k_step = [&](const Expr& k_step) {
      // If it saw that k steps are neighbours, LLVM would load two at once, and spill.
      const Expr offset = b.let_opaque("offset", k_step * (kLanes * sizeof(uint32_t)));
      b.lanes(kLanes, kLanes, [&](const Expr& lane) {
        const Exprs lhs = map(iota(0, ceil_div(height, 2)), [&](int64_t pair) {
          const int words = b.view(segment.rows[2 * pair], offset);
          b.retype(words, DType::UInt32);
          return b.let("rows", b.load(words, lane));
        });
        for (int column = 0; column < tile.columns(); column += 2) {
          const Expr word = k_step * tile.panel_width() + column % tile.panel_width();
          const Expr rhs =
              b.let("columns", b.load(panels[column / tile.panel_width()], word * 2 + lane));
          for (int pair = 0; pair < std::ssize(lhs); ++pair) {
            const Expr slot = (pair * across + column / 2) * kLanes + lane;
            b.store(blocks, slot, b.dot(instruction, lhs[pair], rhs, b.load(blocks, slot)));
          }
        }
      });
    };
    tile.unrolled_k_loop(segment, first, count, [&](const Expr& start, int64_t steps) {
      for (int64_t i = 0; i < steps; ++i) emit_k_step(start + i);
    });
    tile.for_each(height, [&](int row, const Expr& column, const Expr&) {
      const Expr block = row / 2 * across + floor_div(column, 2);
      const Expr own = b.load(blocks, block * kLanes + row % 2 * 2 + floor_mod(column, 2));
      b.store(sums, tile.slot(row, column), b.load(sums, tile.slot(row, column)) + own);
    });
  }
};

}  // namespace

std::unique_ptr<DotKernel> make_pairs_kernel(const MatrixInstruction& instruction) {
  return std::make_unique<PairsKernel>(instruction);
}

}  // namespace tenon::cpu
