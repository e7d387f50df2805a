#include "schedule/cpu/micro_kernel.h"

#include "expr/narrow.h"
#include "schedule/cpu/tile.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

constexpr int kWordBits = 32;
/// The elements of a binary product hold this many bits along K.
constexpr int kBitsOfAnElement = 16;

/// Converts an element to an instruction's operand type.
Expr as_operand(DType type, const Expr& element) {
  if (type == DType::Bool) return element;
  return is_16_bit_float(type) ? lower_precision(type, element) : cast(type, element);
}

/// Stores words as `DotKernel` does, for a matrix unit. Rows are padded to whole tiles.
class TilesKernel : public DotKernel {
 public:
  using DotKernel::DotKernel;

  Exprs packed_lhs_shape(const Exprs& k_extents) const override {
    return {ceil_div(product(k_extents), instruction.k) * instruction.k};
  }
};

/// Multiplies float32 by a matrix unit's bfloat16 weights, where there are too few rows for the
/// unit. A shift gives one weight of a word, and a mask the other.
class WidenedBFloat16Kernel : public MicroKernel {
 public:
  WidenedBFloat16Kernel() : MicroKernel(DType::Float32, 1) { k_pack = substeps = 2; }

  Expr multiply(loop::Builder& /*b*/, const Substep& substep) const override {
    const Expr bits = substep.number == 0 ? binary(Kind::ShiftLeft, substep.rhs, kWordBits / 2)
                                          : substep.rhs & 0xffff0000;
    return mul_add(substep.lhs, bitcast(DType::Float32, bits), substep.sum);
  }
};

/// The operand as it is stored, if the micro-kernel converts it, or else its value.
Expr as_read(const Contraction& contraction, const Operand& operand) {
  const bool is_converted = contraction.multiplies_narrow_integers() ||
                            (operand.is_widened() && is_16_bit_float(operand.view.type()));
  return is_converted ? operand.view : operand.value();
}

/// Chooses a micro-kernel that multiplies the elements `rhs` with no zero point or scale.
MicroKernelChoice choose_plain_kernel(ScheduleBuilder& builder, const Contraction& contraction,
                                      const LhsRows& lhs, const Expr& rhs,
                                      bool scales_segments = false) {
  using Layout = MatrixInstruction::Layout;
  const MatrixInstruction* instruction =
      choose_instruction(builder, contraction, lhs, scales_segments);
  ensure(instruction != nullptr || contraction.multiplication == Multiplication::Arithmetic,
         "every CPU target has an instruction for bits");
  if (instruction == nullptr)
    return {std::make_unique<MicroKernel>(contraction.lhs.type), lhs, {rhs}};
  if (instruction->layout == Layout::NibbleTable)
    return {make_nibble_table_kernel(builder, *instruction, lhs), lhs, {rhs}};
  if (instruction->lhs == DType::Float32 && builder.numerics.precision == DType::BFloat16 &&
      builder.target.has_tiles() && is_long_enough_to_round(lhs.k_axes) &&
      builder.is_constant(contraction.rhs.load().source()))
    return {std::make_unique<WidenedBFloat16Kernel>(), lhs, {as_operand(DType::BFloat16, rhs)}};
  const bool has_tiles = instruction->layout == Layout::Tiles;
  std::unique_ptr<DotKernel> kernel;
  if (instruction->layout == Layout::Pairs) {
    kernel = make_pairs_kernel(*instruction);
  } else {
    kernel = has_tiles ? std::make_unique<TilesKernel>(*instruction)
                       : std::make_unique<DotKernel>(*instruction);
  }
  const Expr converted = kernel->convert_rhs(rhs);
  return {std::move(kernel), lhs, {converted}, nullptr, has_tiles ? instruction : nullptr};
}

/// Sums each group of an lhs of scaled codes as integers, if its groups are long enough.
std::optional<MicroKernelChoice> choose_for_scaled_codes(ScheduleBuilder& builder, const Nest& nest,
                                                         const Contraction& contraction) {
  constexpr int64_t kLongestGroup = INT32_MAX / (255 * 128);
  const Operand& codes = contraction.lhs;
  if (!contraction.has_scaled_codes()) return std::nullopt;
  const Expr& scale = contraction.rhs.scale;
  const Expr zero = codes.zero.defined() ? codes.zero : real(DType::Float32, 0);
  const Exprs group_axes = filter(nest.reduce_axes, [&](const Expr& one) {
    return depends_on(codes.scale, one) || depends_on(zero, one) ||
           (scale.defined() && depends_on(scale, one));
  });
  if (group_axes.size() == nest.reduce_axes.size()) return std::nullopt;
  const LhsRows lhs = find_lhs_rows(builder, nest, codes.view, group_axes);
  if (lhs.segment_length().bounds().high > kLongestGroup) return std::nullopt;
  Contraction integers = contraction;
  integers.lhs = {codes.view, DType::Int32};
  integers.rhs = {contraction.rhs.view, DType::Int32};
  MicroKernelChoice choice = choose_plain_kernel(builder, integers, lhs, integers.rhs.view, true);
  choice.micro_kernel->total_type = DType::Float32;
  choice.micro_kernel->keeps_segments = true;
  choice.rhs.scale = scale;
  choice.lhs_zero = zero;
  choice.lhs_scale = codes.scale;
  return choice;
}

}  // namespace

Expr MicroKernel::rhs_word(const Element& element, const Expr& k_step) const {
  if (k_pack == 1) return element(k_step);
  const Exprs parts = map(iota(0, k_pack), [&](int64_t i) { return element(k_step * k_pack + i); });
  return join_bits(parts, std::min(info(parts[0].type()).bits, kWordBits * m_pack / k_pack));
}

Expr MicroKernel::convert_lhs(const Expr& element) const { return widen_16_bit_float(element); }

Expr MicroKernel::multiply(loop::Builder& /*b*/, const Substep& substep) const {
  const Expr rhs = cast(sum_type, substep.rhs) - substep.zero_point;
  if (substep.lhs.type() == sum_type) return mul_add(substep.lhs, rhs, substep.sum);
  return substep.sum + cast(sum_type, substep.lhs) * rhs;
}

void MicroKernel::emit_k_loop(loop::Builder& /*b*/, Tile& tile, const KSegment& segment,
                              const Expr& first, const Expr& count, int sums) const {
  tile.emit_k_steps(segment, sums, first, count);
}

DotKernel::DotKernel(const MatrixInstruction& instruction)
    : MicroKernel(instruction.accumulator, instruction.temporaries), instruction(instruction) {
  // A sum in float16 stops growing after about 2,000 like terms, and loses bits long before.
  constexpr int kLongestFloat16Sum = 64;
  k_pack = instruction.k_pack() / (instruction.lhs == DType::Bool ? kBitsOfAnElement : 1);
  if (k_pack > 1) lhs_word_type = DType::UInt32;
  if (sum_type != DType::Float16) return;
  total_type = DType::Float32;
  longest_sum = kLongestFloat16Sum;
}

/// Integer weights stay as small as they are wherever they can be widened in registers: by a cast
/// if a word is one element, and by code generation if it holds int8.
Expr DotKernel::convert_rhs(const Expr& element) const {
  const bool stays = is_integer(element.type()) && (k_pack == 1 || element.type() == DType::Int8);
  return stays ? element : as_operand(instruction.rhs, element);
}

Expr DotKernel::convert_lhs(const Expr& element) const {
  return as_operand(instruction.lhs, element);
}

Expr DotKernel::multiply(loop::Builder& b, const Substep& substep) const {
  const Expr rhs = k_pack == 1 ? as_operand(instruction.rhs, substep.rhs) : substep.rhs;
  return b.dot(instruction, substep.lhs, rhs, substep.sum);
}

Expr MicroKernelChoice::reads_lhs_in_place() const {
  const Expr element = variable("element", lhs.fill.type());
  if (micro_kernel->convert_lhs(element) != element || micro_kernel->m_pack > 1 ||
      tile_instruction != nullptr || (micro_kernel->lhs_word_type && lhs.stride != 1))
    return boolean(false);
  const Expr has_whole_words = equal(floor_mod(lhs.segment_length(), micro_kernel->k_pack), 0);
  // A run can choose between the two only if they are read alike.
  const bool is_like_packed = lhs.k_axes.size() == 1 && lhs.stride == 1 && lhs.inside.is_true();
  return is_like_packed ? has_whole_words : boolean(has_whole_words.is_true());
}

bool MicroKernelChoice::sums_by_segment() const {
  return rhs.zero.defined() || rhs.scale.defined() ||
         micro_kernel->sum_type != micro_kernel->total_type;
}

MicroKernelChoice choose_micro_kernel(ScheduleBuilder& builder, const Stage& stage,
                                      const Contraction& contraction) {
  const Nest& nest = stage.nests[0];
  if (auto choice = choose_for_scaled_codes(builder, nest, contraction)) return std::move(*choice);
  const Expr lhs = as_read(contraction, contraction.lhs);
  auto compressed = choose_dequantizing_kernel(builder, nest, contraction, lhs);
  if (!compressed) {
    return choose_plain_kernel(builder, contraction, find_lhs_rows(builder, nest, lhs),
                               as_read(contraction, contraction.rhs));
  }
  if (!stage.expands_weights) return std::move(*compressed);
  MicroKernelChoice choice =
      choose_plain_kernel(builder, contraction, with_longest_segments(compressed->lhs),
                          variable("weight", DType::Float32));
  choice.stored = std::make_unique<MicroKernelChoice>(std::move(*compressed));
  return choice;
}

Expr join_bits(const Exprs& parts, int bits) {
  const int64_t all = std::ssize(parts) * bits;
  const DType wide = all == kWordBits ? DType::UInt32 : DType::UInt64;
  const DType type = all < kWordBits ? DType::UInt16 : wide;
  Expr result;
  for (int i = 0; i < std::ssize(parts); ++i) {
    const Expr raw = is_16_bit_float(parts[i].type()) ? bitcast(DType::UInt16, parts[i]) : parts[i];
    const Expr part = cast(type, raw) & ((int64_t{1} << bits) - 1);
    result = i == 0 ? part : result | binary(Kind::ShiftLeft, part, i * bits);
  }
  return result;
}

Expr widen_16_bit_float(const Expr& element) {
  return is_16_bit_float(element.type()) ? cast(DType::Float32, element) : element;
}

}  // namespace tenon::cpu
