#include "schedule/cpu/micro_kernel.h"

#include <gmock/gmock.h>

namespace tenon::cpu {
namespace {

using enum DType;
using testing::HasSubstr;

constexpr int64_t kM = 8;
constexpr int64_t kN = 32;

/// `result[M, N] = lhs[M, k] * rhs[k, N]`, with a constant rhs, summed in `type`.
Kernel matmul(DType lhs, DType rhs, DType type, int64_t k = 64) {
  using Role = KernelBuffer::Role;
  const Expr row = axis("m", kM);
  const Expr column = axis("n", kN);
  const Expr step = axis("k", k);
  const Expr sum = variable("sum", type);
  const ContractionTerm term{{load(lhs, 0, {row * k + step}), type},
                             {load(rhs, 1, {step * kN + column}), type}};
  const Nest nest{
      {row, column}, {{2, row * kN + column, sum}}, {step}, Reducer::Sum, term.expr(), sum};
  return {
      {{lhs, kM * k, Role::Input}, {rhs, k * kN, Role::Constant}, {type, kM * kN, Role::Output}},
      {{{nest}}}};
}

MicroKernelChoice choose(const Kernel& kernel, std::string_view name,
                         const Numerics& numerics = {}) {
  const Target target = find_variants(name)[0];
  Decider decider;
  ScheduleBuilder builder(kernel, target, numerics, decider);
  const Stage& stage = kernel.stages[0];
  return choose_micro_kernel(builder, stage, as_contraction(kernel, stage).value());
}

TEST(MicroKernel, AWordHoldsAsManyElementsAsTheInstructionTakes) {
  const Kernel bytes = matmul(UInt8, Int8, Int32);
  EXPECT_EQ(choose(bytes, "x86-64-v3+vnni").micro_kernel->k_pack, 4);
  EXPECT_EQ(choose(bytes, "x86-64-v3").micro_kernel->k_pack, 2);
  EXPECT_EQ(choose(bytes, "aarch64").micro_kernel->k_pack, 1);
}

TEST(MicroKernel, TheLhsIsPackedOnlyIfItsTypeOrLengthDoesNotSuit) {
  EXPECT_FALSE(choose(matmul(UInt8, Int8, Int32), "x86-64-v3+vnni").packs_lhs());
  EXPECT_TRUE(choose(matmul(UInt8, Int8, Int32, 63), "x86-64-v3+vnni").packs_lhs());
  EXPECT_TRUE(choose(matmul(UInt8, Int8, Int32), "x86-64-v3").packs_lhs());
  EXPECT_FALSE(choose(matmul(Float32, Float32, Float32, 63), "x86-64-v3").packs_lhs());
}

TEST(MicroKernel, Int8WeightsStaySmallForAnInstructionOnInt16) {
  EXPECT_EQ(choose(matmul(UInt8, Int8, Int32), "x86-64-v3").rhs.codes.type(), Int8);
  EXPECT_EQ(choose(matmul(UInt8, UInt8, Int32), "x86-64-v3").rhs.codes.type(), Int16);
}

TEST(MicroKernel, FloatsAreRoundedOnlyOnRequest) {
  const Kernel floats = matmul(Float32, Float32, Float32);
  EXPECT_EQ(choose(floats, "aarch64+bf16").micro_kernel->k_pack, 1);
  EXPECT_EQ(choose(floats, "aarch64+bf16", {.precision = DType::BFloat16}).micro_kernel->k_pack, 4);
  EXPECT_EQ(choose(floats, "aarch64", {.precision = DType::BFloat16}).micro_kernel->k_pack, 1);
}

TEST(MicroKernel, AShortKTakesAnInstructionThatNeedsLessPadding) {
  EXPECT_EQ(choose(matmul(UInt8, Int8, Int32, 64), "aarch64+i8mm").micro_kernel->m_pack, 2);
  EXPECT_EQ(choose(matmul(UInt8, Int8, Int32, 4), "aarch64+i8mm").micro_kernel->m_pack, 1);
  EXPECT_NE(choose(matmul(UInt8, Int8, Int32, 1024), "x86-64-v4+amx").tile_instruction, nullptr);
  EXPECT_EQ(choose(matmul(UInt8, Int8, Int32, 4), "x86-64-v4+amx").tile_instruction, nullptr);
}

TEST(MicroKernel, ANewRowNeedsNoChangeToTheTemplates) {
  const MatrixInstruction row{
      "", "new_dot", 1, 8, 4, Int8, Int8, Int32, 0.5, 0, MatrixInstruction::Lowering::Accumulate};
  Target target = find_variants("x86-64-v3")[0];
  target.matrix_instructions.push_back(&row);
  EXPECT_EQ(preferred_quantized_types({target}).lhs, Int8);
  const Schedule schedule = schedule_kernel(matmul(Int8, Int8, Int32), target, {}, {});
  EXPECT_THAT(loop::to_string(schedule.function), HasSubstr("= new_dot("));
}

}  // namespace
}  // namespace tenon::cpu
