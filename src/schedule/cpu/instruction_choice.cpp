// Chooses among a target's instructions for one contraction. The one with the highest peak may lose
// on a small product, to its padding or to the packing that it needs.

#include <cmath>

#include "kernel/cost.h"
#include "schedule/cpu/micro_kernel.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Layout = MatrixInstruction::Layout;

/// The operand types for which the target's instructions are searched.
MatrixOperands operands_of(const ScheduleBuilder& builder, const Contraction& contraction) {
  const Operand& lhs = contraction.lhs;
  const Operand& rhs = contraction.rhs;
  if (contraction.multiplication == Multiplication::DifferingBits)
    return {DType::Bool, DType::Bool};
  if (contraction.multiplies_narrow_integers())
    return {lhs.view.type(), rhs.view.type(), builder.range_of(rhs.view)};
  return {lhs.type, rhs.type};
}

double padded(int64_t size, int64_t multiple) {
  return static_cast<double>(round_up(size, multiple));
}

/// Estimates the cycles to pack one row of the lhs for `instruction`.
double packing_cycles(const MatrixInstruction& instruction, const LhsRows& lhs,
                      const Processor& processor) {
  constexpr double kCyclesPerSegment = 4;
  const bool is_in_place = lhs.fill.type() == instruction.lhs &&
                           instruction.layout == Layout::Dot &&
                           floor_mod(lhs.segment_length(), instruction.k) == 0;
  if (is_in_place) return 0;
  const int64_t length = estimate_size(lhs.segment_length());
  const int64_t vectors = ceil_div(length, processor.lanes_of(byte_size(lhs.fill.type())));
  const int64_t pairs = instruction.layout == Layout::Pairs ? ceil_div(length, instruction.k) : 0;
  return static_cast<double>(estimate_size(product(extents_of(lhs.segment_axes())))) *
         (kCyclesPerSegment + static_cast<double>(vectors + pairs));
}

/// Estimates the cycles of one matrix product, if its operands are in cache.
double product_cycles(const ScheduleBuilder& builder, const Contraction& contraction,
                      const LhsRows& lhs, const MatrixInstruction& instruction) {
  // The second-level cache feeds a matrix unit at this share of its rate.
  constexpr double kTileEfficiency = 0.7;
  constexpr double kCyclesToConfigureTiles = 200;
  const Processor& processor = builder.target.processor;
  const int64_t m = estimate_size(product(extents_of(contraction.rows)));
  const int64_t n = estimate_size(contraction.column.extent());
  const int64_t k = estimate_size(product(extents_of(lhs.k_axes)));
  const int lanes = processor.lanes_of(byte_size(instruction.accumulator));
  const double row = padded(n, std::max(lanes, instruction.n)) * padded(k, instruction.k) *
                     instruction.cycles_per_product();
  const double packing = packing_cycles(instruction, lhs, processor);
  // These costs are all proportional to M. So the kernels for one row and for many rank the vector
  // instructions alike, and can share their packed weights.
  if (instruction.layout != Layout::Tiles) return static_cast<double>(m) * (row + packing);
  if (m <= 1 || may_have_long_tasks(builder.kernel)) return HUGE_VAL;
  return (padded(m, instruction.m) * row / kTileEfficiency) + (static_cast<double>(m) * packing) +
         kCyclesToConfigureTiles;
}

}  // namespace

const MatrixInstruction* choose_instruction(const ScheduleBuilder& builder,
                                            const Contraction& contraction, const LhsRows& lhs,
                                            bool scales_segments) {
  const Target& target = builder.target;
  const MatrixOperands exact = operands_of(builder, contraction);
  if (exact.lhs == DType::Bool) return target.find_instruction(exact);
  const DType rounded = exact.lhs == DType::Float32 && is_long_enough_to_round(lhs.k_axes)
                            ? builder.numerics.precision.value_or(DType::Float32)
                            : exact.lhs;
  // Of the exact instructions for vectors, the one with the highest peak stands for all.
  const MatrixInstruction* best = nullptr;
  std::vector<const MatrixInstruction*> others;
  for (const MatrixInstruction* row : target.matrix_instructions) {
    if (scales_segments && floor_mod(lhs.segment_length(), row->k) != 0) continue;
    if (scales_segments && row->layout == Layout::Tiles) continue;
    if (exact.suit(*row) && row->layout == Layout::Dot) {
      if (best == nullptr || row->cycles_per_product() < best->cycles_per_product()) best = row;
    } else if (rounded == exact.lhs ? exact.suit(*row) : row->lhs == rounded) {
      others.push_back(row);
    }
  }
  const auto cycles = [&](const MatrixInstruction* row) {
    return product_cycles(builder, contraction, lhs, *row);
  };
  for (const MatrixInstruction* row : others) {
    if (best == nullptr || cycles(row) < cycles(best)) best = row;
  }
  return best;
}

}  // namespace tenon::cpu
