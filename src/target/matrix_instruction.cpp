#include "target/matrix_instruction.h"

namespace tenon {
namespace {

using enum DType;
using enum MatrixInstruction::Layout;
using enum MatrixInstruction::Lowering;

// An instruction has a row for each target, since its width and its intrinsic differ among them.
// Every CPU target needs rows for float32 and for bits. Of equal costs, the earlier option's wins.
// clang-format off
constexpr auto kInstructions = std::to_array<MatrixInstruction>({
    // target, name, m, n, k, lhs, rhs, accumulator, cycles, temporaries,
    //  lowering, intrinsics, layout, rhs_range, fast_only_with
    {"x86-64-v2", "mulps", 1, 4, 1, Float32, Float32, Float32, 0.5, 0, MulAdd},
    {"x86-64-v2", "pmaddwd", 1, 4, 2, Int16, Int16, Int32, 1, 2, Add, {"x86.sse2.pmadd.wd"}},
    {"x86-64-v2", "pmaddubsw", 1, 4, 4, UInt8, Int8, Int32, 1.5, 2,
     AddTwoStages, {"x86.ssse3.pmadd.ub.sw.128", "x86.sse2.pmadd.wd"}, Dot, kUnsaturatedWeights},
    {"x86-64-v2", "pshufb", 2, 16, 4, Bool, Bool, UInt8, 1.7, 4,
     Add, {"x86.ssse3.pshuf.b.128"}, NibbleTable},

    {"x86-64-v3", "vfmadd231ps", 1, 8, 1, Float32, Float32, Float32, 0.5, 0, MulAdd},
    {"x86-64-v3", "vpmaddwd", 1, 8, 2, Int16, Int16, Int32, 1, 2, Add, {"x86.avx2.pmadd.wd"}},
    {"x86-64-v3", "vpmaddubsw", 1, 8, 4, UInt8, Int8, Int32, 1.5, 2,
     AddTwoStages, {"x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"}, Dot, kUnsaturatedWeights},
    {"x86-64-v3", "vpshufb", 2, 32, 4, Bool, Bool, UInt8, 1.7, 4,
     Add, {"x86.avx2.pshuf.b"}, NibbleTable},
    {"x86-64-v3+vnni", "vpdpbusd", 1, 8, 4, UInt8, Int8, Int32, 0.5, 0,
     Accumulate, {"x86.avx512.vpdpbusd.256"}},

    {"x86-64-v4", "vfmadd231ps", 1, 16, 1, Float32, Float32, Float32, 0.5, 0, MulAdd},
    {"x86-64-v4", "vpmaddwd", 1, 16, 2, Int16, Int16, Int32, 1, 2,
     Add, {"x86.avx512.pmaddw.d.512"}},
    {"x86-64-v4", "vpmaddubsw", 1, 16, 4, UInt8, Int8, Int32, 1.5, 2,
     AddTwoStages, {"x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"},
     Dot, kUnsaturatedWeights},
    {"x86-64-v4", "vpshufb", 2, 64, 4, Bool, Bool, UInt8, 1.7, 8,
     Add, {"x86.avx512.pshuf.b.512"}, NibbleTable},
    {"x86-64-v4+vnni", "vpdpbusd", 1, 16, 4, UInt8, Int8, Int32, 0.5, 0,
     Accumulate, {"x86.avx512.vpdpbusd.512"}},
    {"x86-64-v4+bf16", "vdpbf16ps", 1, 16, 2, BFloat16, BFloat16, Float32, 0.5, 0,
     Accumulate, {"x86.avx512bf16.dpbf16ps.512"}, Dot, {}, "amd "},
    {"x86-64-v4+vpopcnt", "vpopcntd", 1, 16, 32, Bool, Bool, Int32, 1.5, 2, AddPopcount},

    {"+amx", "tdpbf16ps", 16, 16, 32, BFloat16, BFloat16, Float32, 16, 0,
     Accumulate, {"x86.tdpbf16ps"}, Tiles},
    {"+amx", "tdpbusd", 16, 16, 64, UInt8, Int8, Int32, 16, 0, Accumulate, {"x86.tdpbusd"}, Tiles},
    {"+amx", "tdpbssd", 16, 16, 64, Int8, Int8, Int32, 16, 0, Accumulate, {"x86.tdpbssd"}, Tiles},

    {"aarch64", "fmla", 1, 4, 1, Float32, Float32, Float32, 0.5, 0, MulAdd},
    {"aarch64", "smlal", 1, 4, 1, Int16, Int16, Int32, 0.5, 0, AddWidened, {"aarch64.neon.smull"}},
    {"aarch64", "smull_addp", 1, 4, 2, Int16, Int16, Int32, 2, 2, AddPairwise},
    {"aarch64", "cnt", 1, 4, 32, Bool, Bool, Int32, 2, 2, AddPopcount},
    {"aarch64+dotprod", "sdot", 1, 4, 4, Int8, Int8, Int32, 0.5, 0,
     Accumulate, {"aarch64.neon.sdot"}},
    {"aarch64+i8mm", "usdot", 1, 4, 4, UInt8, Int8, Int32, 0.5, 0,
     Accumulate, {"aarch64.neon.usdot"}},
    {"aarch64+i8mm", "usmmla", 2, 2, 8, UInt8, Int8, Int32, 0.5, 0,
     Accumulate, {"aarch64.neon.usmmla"}, Pairs},
    {"aarch64+i8mm", "smmla", 2, 2, 8, Int8, Int8, Int32, 0.5, 0,
     Accumulate, {"aarch64.neon.smmla"}, Pairs},
    {"aarch64+bf16", "bfdot", 1, 4, 2, BFloat16, BFloat16, Float32, 0.5, 0,
     Accumulate, {"aarch64.neon.bfdot"}},
    {"aarch64+bf16", "bfmmla", 2, 2, 4, BFloat16, BFloat16, Float32, 0.5, 0,
     Accumulate, {"aarch64.neon.bfmmla"}, Pairs},
    // The cost includes widening the sums to float32 every few dozen steps.
    {"aarch64+fp16", "fmla", 1, 8, 1, Float16, Float16, Float16, 0.55, 0, MulAddFloat16},

    {"wasm", "f32x4.mul", 1, 4, 1, Float32, Float32, Float32, 0.5, 0, MulAdd},
    {"wasm", "i32x4.dot_i16x8_s", 1, 4, 2, Int16, Int16, Int32, 0.5, 0, Add, {"wasm.dot"}},
    {"wasm", "i8x16.popcnt", 1, 4, 32, Bool, Bool, Int32, 4, 4, AddPopcount},

    {"c", "mul_add", 1, 1, 1, Float32, Float32, Float32, 0.5, 0, MulAdd},
    {"c", "popcount", 1, 1, 16, Bool, Bool, Int32, 1.5, 0, Popcount},

    {"cuda", "mma.m16n8k16", 16, 8, 16, Float16, Float16, Float32, 8, 0,
     Accumulate, {"tenon_mma_float16"}, Fragments},
    // As fast as the row above, except on Turing, which composes it of other instructions.
    {"cuda", "mma.m16n8k16", 16, 8, 16, BFloat16, BFloat16, Float32, 9, 0,
     Accumulate, {"tenon_mma_bfloat16"}, Fragments},
    {"cuda", "mma.m16n8k32", 16, 8, 32, UInt8, Int8, Int32, 8, 0,
     Accumulate, {"tenon_mma_uint8"}, Fragments},
    {"cuda", "mma.m16n8k32", 16, 8, 32, Int8, Int8, Int32, 8, 0,
     Accumulate, {"tenon_mma_int8"}, Fragments},
});
// clang-format on

/// Whether `wide` holds every value of `type`, counting only conversions between integers.
bool holds(DType wide, DType type) {
  return wide == type ||
         (is_integer(wide) && is_integer(type) && info(wide).bits > info(type).bits &&
          (is_signed(wide) || is_unsigned(type)));
}

}  // namespace

bool MatrixOperands::suit(const MatrixInstruction& instruction) const {
  return holds(instruction.lhs, lhs) && holds(instruction.rhs, rhs) &&
         instruction.rhs_range.contains(rhs_range) && k.value_or(instruction.k) == instruction.k;
}

std::vector<const MatrixInstruction*> matrix_instructions_of(std::string_view target) {
  std::vector<const MatrixInstruction*> rows;
  for (const MatrixInstruction& row : kInstructions) {
    if (row.target == target) rows.push_back(&row);
  }
  return rows;
}

}  // namespace tenon
