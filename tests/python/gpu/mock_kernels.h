// Lets a C++ compiler build CUDA kernels. A group's threads are coroutines, each of which runs
// until it must wait. The last goes first, so that a missing barrier shows.
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#undef INFINITY
#undef NAN
#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(...)
#define __popcll __builtin_popcountll

enum { kMostThreads = 256, kMostWords = 64, kStackBytes = 1 << 16 };
struct Words {
  long later[kMostWords - 6];
};

static struct {
  unsigned x;
} blockIdx, threadIdx;
static ucontext_t scheduler, contexts[kMostThreads];
static char stacks[kMostThreads][kStackBytes];
static bool is_done[kMostThreads];
static void (*kernel)(long, long, long, long, long, long, Words);
static long first[6];
static Words rest;

static void __syncthreads() { swapcontext(&contexts[threadIdx.x], &scheduler); }

static void run_thread() {
  kernel(first[0], first[1], first[2], first[3], first[4], first[5], rest);
  is_done[threadIdx.x] = true;
}

extern "C" void mock_launch(void* function, unsigned groups, unsigned threads, const long* words,
                            size_t count) {
  kernel = reinterpret_cast<decltype(kernel)>(function);
  for (size_t i = 0; i < count; ++i) (i < 6 ? first[i] : rest.later[i - 6]) = words[i];
  for (blockIdx.x = 0; blockIdx.x < groups; ++blockIdx.x) {
    for (unsigned i = 0; i < threads; ++i) {
      getcontext(&contexts[i]);
      contexts[i].uc_stack = {stacks[i], 0, kStackBytes};
      contexts[i].uc_link = &scheduler;
      makecontext(&contexts[i], run_thread, 0);
      is_done[i] = false;
    }
    do {
      for (threadIdx.x = threads; threadIdx.x-- > 0;)
        swapcontext(&scheduler, &contexts[threadIdx.x]);
      // All must reach the same barriers.
      if (memchr(is_done, !is_done[0], threads) != nullptr) abort();
    } while (!is_done[0]);
  }
}

static unsigned short tenon_to_float16(float x) {
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
}

static float tenon_to_float32(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

/// mma.m16n8k16, with the fragments of the PTX manual.
static void tenon_multiply(float& c0, float& c1, float& c2, float& c3, unsigned a0, unsigned a1,
                           unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
  static _Float16 a[kMostThreads / 32][16][16], b[kMostThreads / 32][8][16];
  const unsigned warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  memcpy(&a[warp][group][pair], &a0, 4);
  memcpy(&a[warp][group + 8][pair], &a1, 4);
  memcpy(&a[warp][group][pair + 8], &a2, 4);
  memcpy(&a[warp][group + 8][pair + 8], &a3, 4);
  memcpy(&b[warp][group][pair], &b0, 4);
  memcpy(&b[warp][group][pair + 8], &b1, 4);
  __syncthreads();
  float* totals[] = {&c0, &c1, &c2, &c3};
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 16; ++k)
      *totals[i] += static_cast<float>(a[warp][group + i / 2 * 8][k]) *
                    static_cast<float>(b[warp][pair + i % 2][k]);
  }
  __syncthreads();
}
