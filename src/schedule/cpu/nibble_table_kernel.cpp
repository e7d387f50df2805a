// The micro-kernel for binary products on a processor that has a byte shuffle, but no vector
// popcount. It counts differing bits by table lookup, for two rows at once:
//
//   for each group of 3 k steps                # a k step is 4 bits
//     for each pair of rows (a, b)
//       both = 0                               # a byte for each column
//       for each k step of the group
//         table = tables[lhs[b, k], lhs[a, k]] # 16 bytes
//         both += table[rhs[k, columns]]       # one shuffle
//       sums[a] += both                        # wraps, and includes 16 * sums[b]
//       sums[b] += both >> 4
//   sums[a] -= 16 * sums[b]
//
// The low nibble of table[x] is popcount(x ^ lhs[a, k]), and the high one is the same for row b.

#include "schedule/cpu/tile.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// An element of either operand has 16 bits.
constexpr int kStepsOfAnElement = 4;
/// A k step adds up to 4 to a count, so a nibble can sum this many steps.
constexpr int kStepsOfAGroup = (kNibbleValues - 1) / kNibbleBits;
/// A byte can sum this many elements.
constexpr int kLongestSegment = UINT8_MAX / (kStepsOfAnElement * kNibbleBits);

Expr to_byte(const Expr& x) { return cast(DType::UInt8, x); }

/// Gives each nibble of a uint16 a byte of its own. Both operands get the same order: 0, 2, 1, 3.
Expr spread_nibbles(const Expr& element) {
  const Expr word = cast(DType::UInt32, element);
  return (word | binary(Kind::ShiftLeft, word, 12)) & 0x0f0f0f0f;
}

/// Packs the 256 tables. Each is repeated to fill a vector, since x86 shuffles within 16 bytes.
int pack_tables(ScheduleBuilder& builder, int lanes) {
  const Exprs at = make_axes("i", {kNibbleValues, kNibbleValues, lanes});
  const auto distance = [&](const Expr& nibble) {
    return unary(Kind::PopCount,
                 binary(Kind::Xor, to_byte(nibble), to_byte(floor_mod(at[2], kNibbleValues))));
  };
  return builder.pack({at, distance(at[0]) * kNibbleValues + distance(at[1])});
}

class NibbleTableKernel : public MicroKernel {
 public:
  NibbleTableKernel(ScheduleBuilder& builder, const MatrixInstruction& instruction,
                    const LhsRows& lhs)
      : MicroKernel(instruction.accumulator, instruction.temporaries),
        instruction_(instruction),
        tables_(pack_tables(builder, instruction.n)) {
    const Expr bits = product(extents_of(lhs.k_axes)) * kStepsOfAnElement * kNibbleBits;
    total_type = bits.bounds().high <= UINT16_MAX ? DType::UInt16 : DType::Int32;
    lhs_word_type = DType::UInt8;
  }

  Expr count_k_steps(const Expr& length) const override { return length * kStepsOfAnElement; }

  Expr rhs_word(const Element& element, const Expr& k_step) const override {
    return to_byte(shift_right(spread_nibbles(element(floor_div(k_step, kStepsOfAnElement))),
                               floor_mod(k_step, kStepsOfAnElement) * 8));
  }

  Expr convert_lhs(const Expr& element) const override { return spread_nibbles(element); }

  /// Picks the length that wastes least, if ending a segment costs as much as one more element.
  Exprs packed_lhs_shape(const Exprs& k_extents) const override {
    const Expr k = product(k_extents);
    const auto has_full_groups = [](int64_t length) { return length % kStepsOfAGroup == 0; };
    const int64_t length =
        std::ranges::min(filter(iota(1, kLongestSegment + 1), has_full_groups), {},
                         [&](int64_t one) { return ceil_div(estimate_size(k), one) * (one + 1); });
    return {ceil_div(k, length), length};
  }

  /// Copies the row into the high nibbles of the row before, so that one byte picks a table.
  void finish_lhs_row(ScheduleBuilder& builder, int buffer, const Expr& slot,
                      const Expr& row_stride, const Expr& length) const override {
    loop::Builder& b = builder.b;
    b.when(slot > 0, [&] {
      b.overlapping_loop(length, builder.width_for(b.dtype(buffer)), 1, [&](const Expr& k) {
        const Expr own = slot * row_stride + k;
        b.store(buffer, own - row_stride,
                b.load(buffer, own - row_stride) |
                    binary(Kind::ShiftLeft, b.load(buffer, own), kNibbleBits));
      });
    });
  }

  Expr multiply(loop::Builder& b, const Substep& substep) const override {
    const Expr table =
        b.load(tables_, cast(DType::Index, substep.lhs) * instruction_.n + substep.lane);
    return b.dot(instruction_, table, substep.rhs, substep.sum);
  }

  void emit_k_loop(loop::Builder& b, Tile& tile, const KSegment& segment, const Expr& first,
                   const Expr& count, int sums) const override {
    const int height = static_cast<int>(segment.rows.size());
    const int lanes = instruction_.n;
    const int vectors = tile.columns() / lanes;
    const auto even_rows =
        map(iota(0, ceil_div(height, 2)), [&](int64_t pair) { return segment.rows[2 * pair]; });
    b.loop("k", floor_div(count, kStepsOfAGroup), [&](const Expr& group) {
      const Expr start = first + group * kStepsOfAGroup;
      tile.prefetch(segment, start, kStepsOfAGroup);
      b.lanes(lanes, lanes, [&](const Expr& lane) {
        Exprs both(even_rows.size() * vectors, integer(sum_type, 0));
        for (int step = 0; step < kStepsOfAGroup; ++step)
          both = tile.multiply(segment, even_rows, start + step, 0, lane, both);
        for (int i = 0; i < height * vectors; ++i) {
          const int row = i / vectors;
          Expr counts = both[(row / 2 * vectors) + (i % vectors)];
          if (row % 2 == 1) {
            counts = binary(Kind::ShiftRight, counts, kNibbleBits);
          } else if (row + 1 == height) {
            counts = counts & (kNibbleValues - 1);
          }
          b.store(sums, i * lanes + lane, b.load(sums, i * lanes + lane) + counts);
        }
      });
    });
    tile.for_each(height, [&](int row, const Expr& column, const Expr&) {
      if (row % 2 == 0) return;
      const Expr even = tile.slot(row - 1, column);
      b.store(sums, even,
              b.load(sums, even) -
                  binary(Kind::ShiftLeft, b.load(sums, tile.slot(row, column)), kNibbleBits));
    });
  }

 private:
  const MatrixInstruction& instruction_;
  int tables_;
};

}  // namespace

std::unique_ptr<MicroKernel> make_nibble_table_kernel(ScheduleBuilder& builder,
                                                      const MatrixInstruction& instruction,
                                                      const LhsRows& lhs) {
  return std::make_unique<NibbleTableKernel>(builder, instruction, lhs);
}

}  // namespace tenon::cpu
