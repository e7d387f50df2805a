#include "schedule/cpu/micro_kernel.h"

#include "schedule/cpu/tile.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

constexpr int kWordBits = 32;
/// The elements of a binary product hold this many bits along K.
constexpr int kBitsOfAnElement = 16;

/// Converts an element to an instruction's operand type. A 16-bit float is given as its bits.
Expr as_operand(DType type, const Expr& element) {
  if (type == DType::Bool) return element;
  return is_narrow(type) ? bitcast(DType::UInt16, cast(type, element)) : cast(type, element);
}

/// The operand types for which the target's instructions are searched.
MatrixOperands operands_of(const ScheduleBuilder& builder, const Contraction& contraction) {
  const Operand& lhs = contraction.lhs;
  const Operand& rhs = contraction.rhs;
  if (contraction.multiplication == Multiplication::DifferingBits)
    return {DType::Bool, DType::Bool};
  if (contraction.multiplies_narrow_integers())
    return {lhs.view.type(), rhs.view.type(), builder.range_of(rhs.view)};
  if (lhs.type == DType::Float32 && builder.numerics.bfloat16 &&
      builder.target.multiplies(DType::BFloat16))
    return {DType::BFloat16, DType::BFloat16};
  return {lhs.type, rhs.type};
}

}  // namespace

Expr MicroKernel::rhs_word(const Element& element, const Expr& k_step) const {
  if (k_pack == 1) return element(k_step);
  const Exprs parts = map(iota(0, k_pack), [&](int64_t i) { return element(k_step * k_pack + i); });
  return join_bits(parts, std::min(info(parts[0].type()).bits, kWordBits / k_pack));
}

Expr MicroKernel::multiply(loop::Builder& /*b*/, const Substep& substep) const {
  const Expr rhs = cast(sum_type, substep.rhs) - substep.zero_point;
  if (substep.lhs.type() == sum_type) return mul_add(substep.lhs, rhs, substep.sum);
  return substep.sum + cast(sum_type, substep.lhs) * rhs;
}

void MicroKernel::emit_k_loop(loop::Builder& /*b*/, Tile& tile, const KSegment& segment,
                              int sums) const {
  tile.emit_k_steps(segment, sums, 0, segment.k_steps);
}

DotKernel::DotKernel(const MatrixInstruction& instruction)
    : MicroKernel(instruction.accumulator, instruction.temporaries), instruction_(instruction) {
  k_pack = instruction.lhs == DType::Bool ? instruction.k / kBitsOfAnElement : instruction.k;
  if (k_pack > 1) lhs_word_type = DType::UInt32;
}

/// Weights stay as small as they are wherever they can be widened in registers: by a cast if a word
/// is one element, and by code generation if it holds int8.
Expr DotKernel::convert_rhs(const Expr& element) const {
  return k_pack == 1 || element.type() == DType::Int8 ? element
                                                      : as_operand(instruction_.rhs, element);
}

Expr DotKernel::convert_lhs(const Expr& element) const {
  return as_operand(instruction_.lhs, element);
}

Expr DotKernel::multiply(loop::Builder& b, const Substep& substep) const {
  const Expr rhs = k_pack == 1 ? as_operand(instruction_.rhs, substep.rhs) : substep.rhs;
  return b.dot(instruction_, substep.lhs, rhs, substep.sum);
}

bool MicroKernelChoice::packs_lhs() const {
  const Expr element = variable("element", lhs.fill.type());
  if (micro_kernel->convert_lhs(element) != element) return true;
  return micro_kernel->lhs_word_type &&
         (lhs.stride != 1 || floor_mod(lhs.segment_length(), micro_kernel->k_pack) != 0);
}

bool MicroKernelChoice::sums_by_segment() const {
  return rhs.zero.defined() || rhs.scale.defined() ||
         micro_kernel->sum_type != micro_kernel->total_type;
}

MicroKernelChoice choose_micro_kernel(ScheduleBuilder& builder, const Nest& nest,
                                      const Contraction& contraction) {
  if (auto choice = choose_dequantizing_kernel(builder, nest, contraction))
    return std::move(*choice);

  // Narrow integers are read as they are stored, without their casts to int32.
  const auto stored = [&](const Operand& operand) {
    return contraction.multiplies_narrow_integers() ? operand.view : operand.value();
  };
  const Expr rhs = stored(contraction.rhs);
  const LhsRows lhs = find_lhs_rows(builder, nest, stored(contraction.lhs));

  const MatrixInstruction* instruction =
      builder.target.find_instruction(operands_of(builder, contraction));
  ensure(instruction != nullptr || contraction.multiplication == Multiplication::Arithmetic,
         "every CPU target has an instruction for bits");
  if (instruction == nullptr) return {std::make_unique<MicroKernel>(nest.term.type()), lhs, {rhs}};
  if (instruction->layout == MatrixInstruction::Layout::NibbleTable)
    return {make_nibble_table_kernel(builder, *instruction, lhs), lhs, {rhs}};
  auto dot = std::make_unique<DotKernel>(*instruction);
  const Expr converted = dot->convert_rhs(rhs);
  return {std::move(dot), lhs, {converted}};
}

Expr join_bits(const Exprs& parts, int bits) {
  const DType type = std::ssize(parts) * bits == kWordBits ? DType::UInt32 : DType::UInt16;
  Expr result;
  for (int i = 0; i < std::ssize(parts); ++i) {
    const Expr part = cast(type, parts[i]) & ((int64_t{1} << bits) - 1);
    result = i == 0 ? part : result | binary(Kind::ShiftLeft, part, i * bits);
  }
  return result;
}

}  // namespace tenon::cpu
