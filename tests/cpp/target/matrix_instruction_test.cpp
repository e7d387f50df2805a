#include "target/matrix_instruction.h"

#include <gtest/gtest.h>

#include "target/target.h"

namespace tenon {
namespace {

using enum DType;

std::string_view found(std::string_view target, const MatrixOperands& operands) {
  const MatrixInstruction* instruction = find_variants(target)[0].find_instruction(operands);
  return instruction != nullptr ? instruction->name : "none";
}

TEST(MatrixInstruction, TheSearchTakesTheCheapestRowThatTheOptionsAllow) {
  EXPECT_EQ(found("x86-64-v3", {UInt8, Int8}), "vpmaddwd");
  EXPECT_EQ(found("x86-64-v3+vnni", {UInt8, Int8}), "vpdpbusd");
  EXPECT_EQ(found("aarch64", {UInt8, Int8}), "smlal");
  EXPECT_EQ(found("aarch64+i8mm", {UInt8, Int8}), "usmmla");
  EXPECT_EQ(found("x86-64-v4+amx", {UInt8, Int8}), "tdpbusd");
  EXPECT_EQ(found("x86-64-v4", {Bool, Bool}), "vpshufb");
  EXPECT_EQ(found("x86-64-v4+vpopcnt", {Bool, Bool}), "vpopcntd");
}

TEST(MatrixInstruction, IntegersAreWidenedOnlyWithoutLoss) {
  EXPECT_EQ(found("x86-64-v3+vnni", {Int8, Int8}), "vpmaddwd");
  EXPECT_EQ(found("aarch64+dotprod", {UInt8, Int8}), "smlal");
  EXPECT_EQ(found("x86-64-v3", {UInt16, Int8}), "none");
  EXPECT_EQ(found("x86-64-v3", {Int32, Int32}), "none");
}

TEST(MatrixInstruction, ARowThatSaturatesNeedsSmallWeights) {
  // Two products of 255 and 64 fit an int16, and two of 255 and 65 do not.
  EXPECT_EQ(found("x86-64-v2", {UInt8, Int8, {-64, 64}}), "pmaddubsw");
  EXPECT_EQ(found("x86-64-v2", {UInt8, Int8, {-64, 65}}), "pmaddwd");
}

TEST(MatrixInstruction, ATemplateMayFixK) {
  EXPECT_EQ(found("aarch64", {.lhs = Int16, .rhs = Int16, .k = 2}), "smull_addp");
  EXPECT_EQ(found("x86-64-v3", {.lhs = Int16, .rhs = Int16, .k = 1}), "none");
}

TEST(MatrixInstruction, FloatsAreNeverRoundedToSuitARow) {
  EXPECT_EQ(found("x86-64-v4+bf16", {Float32, Float32}), "vfmadd231ps");
  EXPECT_EQ(found("x86-64-v4+bf16", {BFloat16, BFloat16}), "vdpbf16ps");
  EXPECT_EQ(found("x86-64-v4", {BFloat16, BFloat16}), "none");
  EXPECT_EQ(found("cuda+sm_90", {Float16, Float16}), "mma.m16n8k16");
  EXPECT_EQ(found("vulkan", {Float16, Float16}), "none");
}

TEST(MatrixInstruction, EachRowOfACpuFillsOneVectorWithSums) {
  for (const char* name : {"x86-64-v2", "x86-64-v3+vnni", "x86-64-v4+vnni+bf16+vpopcnt",
                           "aarch64+dotprod+i8mm+bf16+fp16", "c"}) {
    const Target target = find_variants(name)[0];
    EXPECT_TRUE(target.multiplies(Float32) && target.multiplies(Bool)) << name;
    for (const MatrixInstruction* row : target.matrix_instructions) {
      const int sums = row->n * (row->layout == MatrixInstruction::Layout::Pairs ? row->m : 1);
      EXPECT_EQ(sums * byte_size(row->accumulator), target.processor.vector_bytes) << row->name;
    }
  }
}

TEST(MatrixInstruction, ALevelWhoseInstructionIsSlowOnSomeProcessorsHasATwinForThem) {
  const Variants variants = find_variants("x86-64-v4+bf16,x86-64-v3", {{BFloat16}});
  ASSERT_EQ(variants.size(), 3);
  EXPECT_TRUE(variants[0].multiplies(BFloat16));
  EXPECT_TRUE(variants[0].processor.features.ends_with("amd "));
  EXPECT_FALSE(variants[1].multiplies(BFloat16));
  EXPECT_EQ(variants[1].processor.vector_bytes, variants[0].processor.vector_bytes);
  EXPECT_EQ(find_variants("x86-64-v4+bf16,x86-64-v3").size(), 2);
}

TEST(QuantizedTypes, BytesAreSignedIfAnyVariantGainsFromThat) {
  const auto lhs = [](const char* names) {
    return preferred_quantized_types(find_variants(names)).lhs;
  };
  EXPECT_EQ(lhs("x86-64-v3"), UInt8);
  EXPECT_EQ(lhs("aarch64+dotprod"), Int8);
  EXPECT_EQ(lhs("aarch64+dotprod+i8mm"), UInt8);
  EXPECT_EQ(lhs("aarch64+dotprod+i8mm,aarch64+dotprod"), Int8);
}

}  // namespace
}  // namespace tenon
