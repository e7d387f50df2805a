#pragma once

// Micro-kernels for `result[M, N] += lhs[M, K] * rhs[K, N]`: M rows, N columns, K terms in a sum.
// The rhs is packed as words. A word holds `k_pack` neighbours along K from one column, such as
// four int8. A k step loads a vector of words, and multiplies it by each row's lhs elements.

#include <memory>

#include "schedule/cpu/lhs_rows.h"

namespace tenon::cpu {

class Tile;
struct KSegment;

/// The operands of one multiply-add in a k step, for one lane.
struct Substep {
  /// Counts up to the micro-kernel's `substeps`.
  int number;
  Expr lhs;
  Expr rhs;
  Expr sum;
  Expr lane;
  /// The zero point of the lane's column, or 0.
  Expr zero_point;
};

/// How a register tile's operands are stored, and the arithmetic of one k step. `Tile` writes the
/// loops around that. This base class converts one element at a time, and uses plain arithmetic.
class MicroKernel {
 public:
  /// Returns an element of the rhs by its position in a k segment.
  using Element = std::function<Expr(const Expr& k)>;

  explicit MicroKernel(DType type, int temporaries = 0)
      : sum_type(type), total_type(type), temporaries(temporaries) {}
  virtual ~MicroKernel() = default;

  /// The k steps that `length` elements along K take.
  virtual Expr count_k_steps(const Expr& length) const { return floor_div(length, k_pack); }
  /// The word that the packed rhs holds for `k_step`.
  virtual Expr rhs_word(const Element& element, const Expr& k_step) const;
  /// The element at position `k` in such a word. Only micro-kernels for compressed weights need it.
  virtual Expr rhs_element(const Expr& word, int /*k*/) const { return word; }
  /// An lhs element as `multiply` takes it. If that changes the element, the lhs is packed.
  virtual Expr convert_lhs(const Expr& element) const;
  /// The shape of a packed lhs row, given that of the source. The last extent is a k segment's
  /// length. Zeros fill whatever lies beyond K.
  virtual Exprs packed_lhs_shape(const Exprs& k_extents) const {
    return keeps_segments ? k_extents : Exprs{ceil_div(product(k_extents), k_pack) * k_pack};
  }
  /// Called when row `slot` of a packed lhs has been filled, with `length` elements.
  virtual void finish_lhs_row(ScheduleBuilder& /*builder*/, int /*buffer*/, const Expr& /*slot*/,
                              const Expr& /*row_stride*/, const Expr& /*length*/) const {}

  /// Returns the new sum.
  virtual Expr multiply(loop::Builder& b, const Substep& substep) const;
  /// Adds the products of `count` k steps of a segment, from `first`, to the buffer `sums`.
  virtual void emit_k_loop(loop::Builder& b, Tile& tile, const KSegment& segment, const Expr& first,
                           const Expr& count, int sums) const;

  /// The type of the sums in the K loop, which decides the number of lanes.
  DType sum_type;
  /// The type of the results. If it differs, each k segment's sums are converted and added to them.
  DType total_type;
  /// The elements along K in one word of the rhs.
  int k_pack = 1;
  /// The rows of a packed lhs whose k steps are interleaved, so that one load takes them all.
  int m_pack = 1;
  /// If set, the sums are added to the totals after this many k steps at most.
  std::optional<int> longest_sum;
  /// The multiply-adds that use one word of the rhs, each with the next load from the lhs.
  int substeps = 1;
  /// The vector registers that a k step needs besides its operands and sums.
  int temporaries;
  /// The type that a substep loads from the lhs, where that is not one element.
  std::optional<DType> lhs_word_type;
  /// Whether a packed lhs keeps the source's segments, since each has a scale of its own.
  bool keeps_segments = false;
  /// Whether each k segment of the lhs is scaled to the range of int16 before `convert_lhs`.
  bool has_fixed_point_lhs = false;
};

/// Applies a matrix instruction of the layout `Dot` once in each k step, for each row and vector.
/// The other layouts store their words as this one does.
class DotKernel : public MicroKernel {
 public:
  explicit DotKernel(const MatrixInstruction& instruction);

  /// An element of the rhs in the form that the packed rhs stores.
  Expr convert_rhs(const Expr& element) const;
  Expr convert_lhs(const Expr& element) const override;
  Expr multiply(loop::Builder& b, const Substep& substep) const override;

  const MatrixInstruction& instruction;
};

/// A micro-kernel, with a contraction's operands as it reads them.
struct MicroKernelChoice {
  std::unique_ptr<MicroKernel> micro_kernel;
  LhsRows lhs;
  /// The zero point and the scale, if any, are constant within a k segment.
  QuantizedView rhs;
  /// If set, the weights are packed for this other choice, and a task expands them for its own.
  /// Both take K in one order. `rhs.codes` then has no load, but one float32 variable, for which a
  /// task substitutes each weight that it has decoded.
  std::unique_ptr<MicroKernelChoice> stored = nullptr;
  /// If set, this instruction of a matrix unit multiplies the operands, and no register tile does.
  const MatrixInstruction* tile_instruction = nullptr;
  /// If the lhs is codes, their zero point and scale. Each is constant within a k segment of a row.
  Expr lhs_zero = {};
  Expr lhs_scale = {};

  /// The condition on sizes under which a register tile can read the lhs where it lies.
  Expr reads_lhs_in_place() const;
  /// Whether the lhs may have to be copied to scratch memory.
  bool packs_lhs() const { return !reads_lhs_in_place().is_true(); }
  /// Whether each k segment has sums of its own, which are then added to the totals.
  bool sums_by_segment() const;
};

/// Searches the target's matrix instructions for the contraction's operand types.
MicroKernelChoice choose_micro_kernel(ScheduleBuilder& builder, const Stage& stage,
                                      const Contraction& contraction);

// `choose_micro_kernel` calls the next four, each of which has a file of its own.

/// Of the target's instructions for the contraction's operands, the fastest for its sizes. Null if
/// there is none. With `scales_segments`, each k segment's sums must end in vector registers.
const MatrixInstruction* choose_instruction(const ScheduleBuilder& builder,
                                            const Contraction& contraction, const LhsRows& lhs,
                                            bool scales_segments);

/// Chooses a micro-kernel for float32 times quantised weights, if the contraction is that.
std::optional<MicroKernelChoice> choose_dequantizing_kernel(ScheduleBuilder& builder,
                                                            const Nest& nest,
                                                            const Contraction& contraction,
                                                            const Expr& lhs_element);
std::unique_ptr<MicroKernel> make_nibble_table_kernel(ScheduleBuilder& builder,
                                                      const MatrixInstruction& instruction,
                                                      const LhsRows& lhs);
std::unique_ptr<DotKernel> make_pairs_kernel(const MatrixInstruction& instruction);

/// Joins elements of `bits` each into a word of 16, 32 or 64 bits, with the first lowest.
Expr join_bits(const Exprs& parts, int bits);
/// A 16-bit float as a float32. Anything else stays as it is.
Expr widen_16_bit_float(const Expr& element);
inline Expr shift_right(const Expr& x, const Expr& count) {
  return count == 0 ? x : binary(Kind::ShiftRight, x, cast(x.type(), count));
}

constexpr int kNibbleBits = 4;
constexpr int kNibbleValues = 1 << kNibbleBits;

}  // namespace tenon::cpu
