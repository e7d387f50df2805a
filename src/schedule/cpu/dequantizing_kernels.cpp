// Micro-kernels for weight-only quantisation: a float32 lhs meets float16, int8 or 4-bit weights,
// which stay small in memory and are expanded in registers. Scales apply to a k segment's sums.

#include <array>

#include "expr/approximate.h"
#include "expr/narrow.h"
#include "schedule/cpu/micro_kernel.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

constexpr int kNibblesOfAWord = 8;
/// The vector registers for a zero point or a mask, and for the weights as they are expanded.
constexpr int kTemporariesToExpand = 2;

Expr nibble_of(const Expr& word, int number) {
  return cast(DType::Int32, shift_right(word, number * kNibbleBits) & (kNibbleValues - 1));
}

/// A word is one weight, which is converted to float32.
class DequantizingKernel : public MicroKernel {
 public:
  explicit DequantizingKernel(int temporaries) : MicroKernel(DType::Float32, temporaries) {
    keeps_segments = true;
  }
};

/// A word holds eight 4-bit weights, and each substep converts one of them to float32.
class Int4Kernel : public DequantizingKernel {
 public:
  Int4Kernel() : DequantizingKernel(kTemporariesToExpand) {
    k_pack = kNibblesOfAWord;
    substeps = kNibblesOfAWord;
  }

  Expr rhs_element(const Expr& word, int k) const override { return nibble_of(word, k); }

  Expr multiply(loop::Builder& /*b*/, const Substep& substep) const override {
    const Expr weight = cast(sum_type, nibble_of(substep.rhs, substep.number));
    return mul_add(substep.lhs, weight - substep.zero_point, substep.sum);
  }
};

/// Rounds the lhs to int16, so that an integer instruction with k = 2 multiplies two 4-bit weights
/// at once. That halves the instructions of `Int4Kernel`. `PackedLhs` scales the lhs, and corrects
/// the sums for that scale and for the zero points.
class FixedPointKernel : public DequantizingKernel {
 public:
  explicit FixedPointKernel(const MatrixInstruction& instruction)
      : DequantizingKernel(kTemporariesToExpand), instruction_(instruction) {
    sum_type = instruction.accumulator;
    k_pack = kNibblesOfAWord;
    substeps = kNibblesOfAWord / 2;
    lhs_word_type = DType::UInt32;
    has_fixed_point_lhs = true;
  }

  /// Even weights fill the low half and odd ones the high, so a shift and a mask give two int16.
  Expr rhs_word(const Element& element, const Expr& k_step) const override {
    const auto part = [&](int64_t i) { return element(k_step * k_pack + i); };
    return join_bits(map(Integers{0, 2, 4, 6, 1, 3, 5, 7}, part), kNibbleBits);
  }

  Expr rhs_element(const Expr& word, int k) const override {
    return nibble_of(word, (k / 2) + (k % 2 * kNibblesOfAWord / 2));
  }

  Expr convert_lhs(const Expr& element) const override {
    return cast(DType::Int16, rounded_into_bits(widen_16_bit_float(element)));
  }

  Expr multiply(loop::Builder& b, const Substep& substep) const override {
    const Expr weights = shift_right(substep.rhs, substep.number * kNibbleBits) & 0x000f000f;
    return b.dot(instruction_, substep.lhs, weights, substep.sum);
  }

 private:
  const MatrixInstruction& instruction_;
};

/// Whether the error of rounding the lhs to 16 bits is allowed, and is worth its gain.
bool may_round_lhs(const ScheduleBuilder& builder, const LhsRows& lhs, const QuantizedView& rhs) {
  // A segment shares one scale, so a longer one would lose its small elements.
  constexpr int64_t kLongestSegment = 256;
  // A smaller product takes too little time to be worth any error.
  constexpr int64_t kFewestWeights = 1 << 16;
  return builder.numerics.fixed_point && (rhs.zero.defined() || rhs.scale.defined()) &&
         lhs.segment_length().bounds().high <= kLongestSegment &&
         estimate_size(builder.kernel.buffers[rhs.codes.source()].size) >= kFewestWeights;
}

/// The weights' lower bound `lowest` moves into the zero point, so that the nibbles are unsigned.
MicroKernelChoice choose_for_int4(const ScheduleBuilder& builder, const LhsRows& lhs,
                                  QuantizedView rhs, int64_t lowest) {
  if (lowest != 0) rhs.zero = (rhs.zero.defined() ? rhs.zero : real(DType::Float32, 0)) - lowest;
  const MatrixInstruction* instruction =
      may_round_lhs(builder, lhs, rhs)
          ? builder.target.find_instruction({.lhs = DType::Int16, .rhs = DType::Int16, .k = 2})
          : nullptr;
  rhs.codes = rhs.codes - lowest;
  if (instruction == nullptr) return {std::make_unique<Int4Kernel>(), lhs, rhs};
  return {std::make_unique<FixedPointKernel>(*instruction), lhs, rhs};
}

}  // namespace

std::optional<MicroKernelChoice> choose_dequantizing_kernel(ScheduleBuilder& builder,
                                                            const Nest& nest,
                                                            const Contraction& contraction,
                                                            const Expr& lhs_element) {
  if (contraction.lhs.type != DType::Float32 || contraction.rhs.is_plain()) return std::nullopt;
  // Two kinds of 16-bit float are better converted as they are packed: an operand that each run
  // packs in any case, and weights that a 16-bit precision keeps at their size.
  if (is_16_bit_float(contraction.rhs.view.type()) &&
      (builder.numerics.precision || !builder.is_constant(contraction.rhs.load().source())))
    return std::nullopt;
  const QuantizedView rhs{contraction.rhs.view, contraction.rhs.zero, contraction.rhs.scale};
  const Exprs group_axes = filter(nest.reduce_axes, [&](const Expr& one) {
    return std::ranges::any_of(std::array{rhs.zero, rhs.scale}, [&](const Expr& parameter) {
      return parameter.defined() && depends_on(parameter, one);
    });
  });
  if (group_axes.size() == nest.reduce_axes.size()) return std::nullopt;
  const LhsRows lhs = find_lhs_rows(builder, nest, lhs_element, group_axes);
  const Interval range = builder.range_of(rhs.codes);
  if (range.high < kNibbleValues && range.high - range.low < kNibbleValues &&
      floor_mod(lhs.segment_length(), kNibblesOfAWord) == 0)
    return choose_for_int4(builder, lhs, rhs, range.low);
  const int temporaries = rhs.zero.defined() ? kTemporariesToExpand : 0;
  return MicroKernelChoice{std::make_unique<DequantizingKernel>(temporaries), lhs, rhs};
}

}  // namespace tenon::cpu
