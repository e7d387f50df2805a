#include "codegen/source/dialect.h"

namespace tenon::source {

const Dialect kC{.name = "C",
                 .prelude = R"(#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __FAST_MATH__
#error "this code rounds by adding, and so is wrong with -ffast-math"
#elif defined(__ASSOCIATIVE_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "this code is wrong with -fassociative-math or -ffinite-math-only"
#endif

#if defined(FP_FAST_FMAF) || defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define TENON_FMA(a, b, c) fmaf(a, b, c)
#else
#define TENON_FMA(a, b, c) ((a) * (b) + (c))
#endif

/* Kernels use the same bytes for different types, so each must stay a function of its own. */
#ifdef __GNUC__
#define TENON_KERNEL static __attribute__((noinline)) void
#define TENON_HELPER static inline __attribute__((unused))
#else
#define TENON_KERNEL static void
#define TENON_HELPER static inline
#endif

TENON_HELPER int tenon_count_bits(uint64_t bits) {
  bits -= (bits >> 1) & UINT64_C(0x5555555555555555);
  bits = (bits & UINT64_C(0x3333333333333333)) + ((bits >> 2) & UINT64_C(0x3333333333333333));
  bits = (bits + (bits >> 4)) & UINT64_C(0x0f0f0f0f0f0f0f0f);
  return (int)((bits * UINT64_C(0x0101010101010101)) >> 56);
}
)",
                 .bitcasts = {"((union {{ {0} from; {1} to; }}){{{2}}}).to"},
                 .uint64_literal = "UINT64_C({})"};

const Dialect kOpenCl{
    .name = "OpenCL",
    .prelude = R"(#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define int8_t char
#define int16_t short
#define int32_t int
#define int64_t long
#define uint8_t uchar
#define uint16_t ushort
#define uint32_t uint
#define uint64_t ulong
#define INT64_MIN LONG_MIN
#define TENON_FMA(a, b, c) fma(a, b, c)
#define TENON_BITS(type, x) TENON_AS(type, x)
#define TENON_AS(type, x) as_##type(x)
#define tenon_count_bits(x) popcount(x)
#define nearbyint rint
#define TENON_WORDS(type, address) (*(type*)(address))
#ifdef cl_intel_subgroups
#define TENON_SHUFFLE_WIDTH get_max_sub_group_size()
#define tenon_shuffle(word, mask) intel_sub_group_shuffle_xor(word, mask)
#else
#define TENON_SHUFFLE_WIDTH 0
#define tenon_shuffle(word, mask) word
#endif
)",
    .float32_function_suffix = "",
    .arguments = Dialect::Arguments::BuffersAndOffsets,
    .global = "__global ",
    .shared = "__local ",
    .restrict = " restrict",
    .words_value = "(uint{})({})",
    .kernel = "__kernel __attribute__((reqd_work_group_size({1}, 1, 1))) void {0}",
    .group = "get_group_id(0)",
    .thread = "get_local_id(0)",
    .barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"};

const Dialect kGlsl{.name = "Vulkan",
                    .prelude = R"(#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#ifdef TENON_SHUFFLES
#extension GL_KHR_shader_subgroup_shuffle : require
// Some drivers report a larger gl_SubgroupSize than they fill.
#define TENON_SHUFFLE_WIDTH (gl_WorkGroupSize.x / gl_NumSubgroups)
#define tenon_shuffle(word, mask) subgroupShuffleXor(word, mask)
#else
#define TENON_SHUFFLE_WIDTH 0
#define tenon_shuffle(word, mask) word
#endif
#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
#define INT64_MIN int64_t(0x8000000000000000ul)
#define TENON_FMA(a, b, c) fma(a, b, c)
#define fabs abs
#define nearbyint roundEven

int tenon_count_bits(uint64_t x) { return bitCount(uint(x)) + bitCount(uint(x >> 32)); }
uint64_t tenon_rank(int64_t x) { return uint64_t(x) ^ 0x8000000000000000ul; }
bool has_sign(float x) { return floatBitsToInt(x) < 0; }

// The built-in functions leave their edges undefined.
float tenon_pow(float x, float y) {
  bool is_whole = floor(y) == y;
  bool is_odd = is_whole && floor(y * 0.5) != y * 0.5;
  float size = abs(x);
  if (y == 0.0 || x == 1.0 || (size == 1.0 && isinf(y))) return 1.0;
  if (isnan(x) || isnan(y) || (x < 0.0 && !isinf(x) && !is_whole)) return NAN;
  precise float result = 1.0;
  if (size == 0.0 || isinf(size) || isinf(y)) {
    result = (size > 1.0) == (y > 0.0) ? INFINITY : 0.0;
  } else if (is_whole && abs(y) < 64.0) {
    for (int bit = 32; bit > 0; bit /= 2) result *= result * ((int(abs(y)) & bit) != 0 ? size : 1.0);
    if (y < 0.0) result = 1.0 / result;
  } else {
    result = exp2(y * log2(size));
  }
  return is_odd && has_sign(x) ? -result : result;
}

float tenon_sin(float x) { return isinf(x) ? NAN : sin(x); }
float tenon_cos(float x) { return isinf(x) ? NAN : cos(x); }

float tenon_fmod(float x, float y) {
  if (isnan(x) || isnan(y) || isinf(x) || y == 0.0) return NAN;
  precise float rest = abs(x);
  for (int i = 0; i < 300 && rest >= abs(y); ++i) {
    int high, low;
    frexp(rest, high);
    precise float part = ldexp(frexp(abs(y), low), high);
    rest -= part > rest ? part * 0.5 : part;
  }
  return intBitsToFloat(floatBitsToInt(rest) | (floatBitsToInt(x) & int(0x80000000u)));
}
)",
                    .has_bool = true,
                    .converts_implicitly = false,
                    .conversion = "{}",
                    .bitcasts = {"floatBitsToUint({2})", "doubleBitsToUint64({2})",
                                 "uintBitsToFloat(uint({2}))", "uint64BitsToDouble(uint64_t({2}))"},
                    // Mesa 22 misorders a constant and an int32 that was widened to 64 bits. So
                    // int64s are biased, and compared as unsigned.
                    .ordered_int64 = "tenon_rank({})",
                    .precise = "precise ",
                    .array_initializer = "",
                    .int64_suffix = "l",
                    .float64_suffix = "lf",
                    .flushes_denormals = true,
                    .has_libm = false,
                    .float32_function_suffix = "",
                    .arguments = Dialect::Arguments::PushedWords,
                    .shared = "shared ",
                    .words_type = "uvec{}",
                    .words_value = "uvec{}({})",
                    .group = "gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x",
                    .thread = "gl_LocalInvocationID.x",
                    // A launch is a rectangle of work groups.
                    .has_extra_groups = true,
                    .barrier = "memoryBarrierBuffer(); barrier();",
                    .unroll = "[[unroll]]",
                    .keep_rolled = "[[dont_unroll]]"};

}  // namespace tenon::source
