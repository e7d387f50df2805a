// The prelude has a function for each of the instructions that C++ cannot spell. Turing (sm_75)
// lacks some of them, and composes those. The tests run kernels on a CPU, with their own
// definitions of all that stands under `__CUDA_ARCH__`.

#include "codegen/source/dialect.h"

namespace tenon::source {

const Dialect kCuda{.name = "CUDA",
                    .prelude = R"cuda(typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;

template <typename To, typename From>
__device__ inline To tenon_bits(From from) {
  union { From from; To to; } both = {from};
  return both.to;
}

#define TENON_BITS(type, x) tenon_bits<type>(x)
#define INFINITY tenon_bits<float>(0x7f800000u)
#define NAN tenon_bits<float>(0x7fc00000u)
#define INT64_MIN (-9223372036854775807l - 1)
#define TENON_FMA(a, b, c) fmaf(a, b, c)
#define tenon_count_bits(x) __popcll(x)

#ifdef __CUDA_ARCH__
#define TENON_WORDS(type, address) (*(type*)(address))
#define tenon_shuffle(word, mask) __shfl_xor_sync(0xffffffff, word, mask)

__device__ inline float tenon_coarse_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.442695041f));
  return x;
}

__device__ inline uint16_t tenon_to_float16(float x) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

__device__ inline float tenon_to_float32(uint16_t bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

#define TENON_FRAGMENTS(name, suffix)                                                    \
  __device__ inline uint4 name(const void* row) {                                        \
    uint4 words;                                                                         \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)            \
                 : "r"((uint32_t)__cvta_generic_to_shared(row)) : "memory");             \
    return words;                                                                        \
  }
TENON_FRAGMENTS(tenon_fragments, "")
TENON_FRAGMENTS(tenon_transposed_fragments, ".trans")

#define TENON_MMA(name, type)                                                              \
  __device__ inline void name(type& c0, type& c1, type& c2, type& c3, uint32_t a0, uint32_t a1, \
                              uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1)

#if __CUDA_ARCH__ >= 800
#define TENON_PAIR(name, type)                                                   \
  __device__ inline uint32_t name(float low, float high) {                       \
    uint32_t word;                                                               \
    asm("cvt.rn." type "x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low)); \
    return word;                                                                 \
  }
TENON_PAIR(tenon_to_float16s, "f16")
TENON_PAIR(tenon_to_bfloat16s, "bf16")

// A source of 0 bytes is not read, and gives zeros.
__device__ inline void tenon_copy(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"((uint32_t)__cvta_generic_to_shared(to)), "l"(from), "r"(exists ? 16 : 0)
               : "memory");
}
#define tenon_commit_copies() asm volatile("cp.async.commit_group;" ::: "memory")
#define tenon_await_copies(pending) asm volatile("cp.async.wait_group " #pending ";" ::: "memory")

#define TENON_WHOLE_MMA(name, type, kind, form)                                           \
  TENON_MMA(name, type) {                                                                 \
    asm volatile("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : kind(c0), kind(c1), kind(c2), kind(c3)                                          \
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));                          \
  }
TENON_WHOLE_MMA(tenon_mma_float16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
TENON_WHOLE_MMA(tenon_mma_bfloat16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
TENON_WHOLE_MMA(tenon_mma_uint8, int32_t, "+r", "m16n8k32.row.col.s32.u8.s8.s32")
TENON_WHOLE_MMA(tenon_mma_int8, int32_t, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
#else
__device__ inline uint32_t tenon_to_float16s(float low, float high) {
  return tenon_to_float16(low) | (uint32_t)tenon_to_float16(high) << 16;
}

__device__ inline uint32_t tenon_to_bfloat16(float x) {
  const uint32_t bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

__device__ inline uint32_t tenon_to_bfloat16s(float low, float high) {
  return tenon_to_bfloat16(low) | tenon_to_bfloat16(high) << 16;
}

__device__ inline void tenon_copy(void* to, const void* from, bool exists) {
  *(uint4*)to = exists ? *(const uint4*)from : make_uint4(0, 0, 0, 0);
}
#define tenon_commit_copies()
#define tenon_await_copies(pending)

TENON_MMA(tenon_mma_float16, float) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// The sum of the products of a fragment's row with one of the thread's two columns.
__device__ __noinline__ float tenon_dot_bfloat16(float sum, uint32_t a, uint32_t b, int column) {
  const int lane = threadIdx.x % 32;
  for (int word = 0; word < 4; ++word) {
    const uint32_t x = __shfl_sync(0xffffffff, a, lane / 4 * 4 + word);
    const uint32_t y = __shfl_sync(0xffffffff, b, (lane % 4 * 2 + column) * 4 + word);
    sum = fmaf(__uint_as_float(x << 16), __uint_as_float(y << 16), sum);
    sum = fmaf(__uint_as_float(x & 0xffff0000), __uint_as_float(y & 0xffff0000), sum);
  }
  return sum;
}

TENON_MMA(tenon_mma_bfloat16, float) {
  c0 = tenon_dot_bfloat16(tenon_dot_bfloat16(c0, a0, b0, 0), a2, b1, 0);
  c1 = tenon_dot_bfloat16(tenon_dot_bfloat16(c1, a0, b0, 1), a2, b1, 1);
  c2 = tenon_dot_bfloat16(tenon_dot_bfloat16(c2, a1, b0, 0), a3, b1, 0);
  c3 = tenon_dot_bfloat16(tenon_dot_bfloat16(c3, a1, b0, 1), a3, b1, 1);
}

#define TENON_QUARTER(type, low, high, a, b)                                             \
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32." type ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(low), "+r"(high) : "r"(a), "r"(b));
#define TENON_QUARTERS(type)                                             \
  TENON_QUARTER(type, c0, c1, a0, b0) TENON_QUARTER(type, c2, c3, a1, b0) \
  TENON_QUARTER(type, c0, c1, a2, b1) TENON_QUARTER(type, c2, c3, a3, b1)
TENON_MMA(tenon_mma_uint8, int32_t) { TENON_QUARTERS("u8") }
TENON_MMA(tenon_mma_int8, int32_t) { TENON_QUARTERS("s8") }
#endif
#endif
)cuda",
                    .casts_float16 = true,
                    .shared = "__shared__ ",
                    .restrict = " __restrict__",
                    .words_value = "make_uint{}({})",
                    .kernel = "extern \"C\" __global__ void __launch_bounds__({1}, 1) {0}",
                    .group = "blockIdx.x",
                    .thread = "threadIdx.x",
                    .barrier = "__syncthreads();",
                    .shuffle_width = "32",
                    .coarse_exp = "tenon_coarse_exp",
                    .unroll = "#pragma unroll",
                    .unroll_by = "#pragma unroll {}",
                    .keep_rolled = "#pragma unroll 1"};

}  // namespace tenon::source
