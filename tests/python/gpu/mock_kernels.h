// Lets a C++ compiler build CUDA kernels, and runs them as unkindly as CUDA allows.
//
// A group's threads are coroutines. Each warp runs to its next barrier before another starts, the
// last one first, so that a missing barrier shows. An asynchronous copy spoils its target at once,
// and arrives only when it is awaited. A wide access that is not aligned ends the process.
//
// With $MOCK_TRACE, each launch adds a line to that file: its groups, and the bank conflicts of
// its wide accesses to shared memory. With $MOCK_IDLE, kernels do not run.
#pragma once

#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#undef INFINITY
#undef NAN
#define __device__
#define __global__
#define __shared__ __attribute__((section("shared"))) static
#define __launch_bounds__(...)
#define __popcll __builtin_popcountll

enum { kMostThreads = 256, kMostWords = 64, kStackBytes = 1 << 18, kWarp = 32 };
enum { kMostCopies = 256, kMostAccesses = 512, kBankBytes = 128 };

struct Words {
  long later[kMostWords - 6];
};

struct uint2 {
  unsigned x, y;
};

struct uint4 {
  unsigned x, y, z, w;
};

#define make_uint2(...) (uint2{__VA_ARGS__})
#define make_uint4(...) (uint4{__VA_ARGS__})

struct Thread {
  enum { Ready, AtBarrier, Done } state;
  jmp_buf place;
  /// How many exchanges within its warp it has made.
  unsigned exchanges;
  struct {
    void* to;
    const void* from;
    int batch;
  } copies[kMostCopies];
  int copy_count, batches;
  /// Its wide accesses to shared memory since the last barrier.
  struct {
    unsigned long address, size;
  } accesses[kMostAccesses];
  int access_count;
  char stack[kStackBytes];
};

static struct {
  unsigned x;
} blockIdx, threadIdx;
static Thread threads[kMostThreads];
static jmp_buf scheduler;
static void (*kernel)(long, long, long, long, long, long, Words);
static long first[6];
static Words rest;
static long conflicts;
extern __attribute__((weak, visibility("hidden"))) char __start_shared[], __stop_shared[];

#define SELF (threads[threadIdx.x])

static void pause_thread() {
  if (_setjmp(SELF.place) == 0) _longjmp(scheduler, 1);
}

static void __syncthreads() {
  SELF.state = Thread::AtBarrier;
  pause_thread();
}

static void run_thread() {
  for (;;) {
    pause_thread();
    kernel(first[0], first[1], first[2], first[3], first[4], first[5], rest);
    SELF.state = Thread::Done;
  }
}

static void start_threads() {
  for (threadIdx.x = 0; threadIdx.x < kMostThreads; ++threadIdx.x) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {SELF.stack, 0, kStackBytes};
    makecontext(&context, run_thread, 0);
    if (_setjmp(scheduler) == 0) setcontext(&context);
  }
}

/// The banks serve 128 bytes at once: the accesses of 8 threads to chunks, or of 16 to pairs.
static void count_conflicts(const Thread* warp, unsigned size) {
  for (unsigned one = 0; one < size; ++one) {
    for (int i = 0; i < warp[one].access_count; ++i) {
      const auto [address, bytes] = warp[one].accesses[i];
      for (unsigned other = one - one % (kBankBytes / bytes); other < one; ++other) {
        const unsigned long theirs = warp[other].accesses[i].address;
        conflicts += warp[other].access_count == warp[one].access_count && theirs != address &&
                     theirs % kBankBytes == address % kBankBytes;
      }
    }
  }
}

static void run_warp(unsigned begin, unsigned end) {
  for (unsigned i = begin; i < end; ++i)
    threads[i].state = Thread::Ready, threads[i].access_count = 0;
  while (threads[begin].state == Thread::Ready) {
    for (threadIdx.x = end; threadIdx.x-- > begin;) {
      if (_setjmp(scheduler) == 0) _longjmp(SELF.place, 1);
      // All must reach the same exchanges and barriers.
      if (SELF.state != threads[end - 1].state) abort();
    }
  }
  if (blockIdx.x == 0) count_conflicts(threads + begin, end - begin);
}

static void run_group(unsigned size) {
  memset(__start_shared, 0xff, __stop_shared - __start_shared);
  for (unsigned i = 0; i < size; ++i) threads[i].exchanges = threads[i].copy_count = 0;
  do {
    for (unsigned warp = (size + kWarp - 1) / kWarp; warp-- > 0;) {
      run_warp(warp * kWarp, warp * kWarp + kWarp < size ? warp * kWarp + kWarp : size);
      if (threads[warp * kWarp].state != threads[size - 1].state) abort();
    }
  } while (threads[0].state != Thread::Done);
}

extern "C" void mock_launch(void* function, unsigned groups, unsigned size, const long* words,
                            size_t count) {
  if (kernel == nullptr) start_threads();
  kernel = reinterpret_cast<decltype(kernel)>(function);
  for (size_t i = 0; i < count; ++i) (i < 6 ? first[i] : rest.later[i - 6]) = words[i];
  conflicts = 0;
  for (blockIdx.x = 0; blockIdx.x < groups && getenv("MOCK_IDLE") == nullptr; ++blockIdx.x)
    run_group(size);
  if (FILE* trace = getenv("MOCK_TRACE") != nullptr ? fopen(getenv("MOCK_TRACE"), "a") : nullptr) {
    fprintf(trace, "%u %ld\n", groups, conflicts);
    fclose(trace);
  }
}

static void* touch(const void* pointer, unsigned long size) {
  const auto address = reinterpret_cast<unsigned long>(pointer);
  if (address % size != 0) abort();
  if (pointer >= __start_shared && pointer < __stop_shared && SELF.access_count < kMostAccesses)
    SELF.accesses[SELF.access_count++] = {address, size};
  return const_cast<void*>(pointer);
}

#define TENON_WORDS(type, address) (*static_cast<type*>(touch(address, sizeof(type))))

static void tenon_copy(void* to, const void* from, bool exists) {
  if (SELF.copy_count == kMostCopies) abort();
  memset(touch(to, sizeof(uint4)), 0xff, sizeof(uint4));
  SELF.copies[SELF.copy_count++] = {to, exists ? touch(from, sizeof(uint4)) : nullptr,
                                    SELF.batches};
}

static void tenon_commit_copies() { ++SELF.batches; }

static void tenon_await_copies(int pending) {
  int left = 0;
  for (int i = 0; i < SELF.copy_count; ++i) {
    const auto copy = SELF.copies[i];
    if (copy.batch >= SELF.batches - pending) {
      SELF.copies[left++] = copy;
    } else {
      *static_cast<uint4*>(copy.to) =
          copy.from != nullptr ? *static_cast<const uint4*>(copy.from) : uint4{};
    }
  }
  SELF.copy_count = left;
}

/// Gives the values of all the warp's threads. A thread is at most one exchange ahead of another.
template <typename T>
static const T* exchange(const T& value) {
  static T values[2][kMostThreads];
  T* all = values[SELF.exchanges++ % 2];
  all[threadIdx.x] = value;
  pause_thread();
  return all + threadIdx.x / kWarp * kWarp;
}

static unsigned tenon_shuffle(unsigned word, unsigned mask) {
  return exchange(word)[threadIdx.x % kWarp ^ mask];
}

/// ldmatrix.x4, after the PTX manual.
static uint4 load_fragments(const void* row, bool transposes) {
  const auto* rows = exchange(static_cast<const unsigned short*>(touch(row, sizeof(uint4))));
  const unsigned group = threadIdx.x % kWarp / 4, pair = threadIdx.x % 4 * 2;
  const auto word = [&](unsigned fragment) -> unsigned {
    const auto* own = rows + 8 * fragment;
    return transposes ? own[pair][group] | own[pair + 1][group] << 16
                      : own[group][pair] | own[group][pair + 1] << 16;
  };
  return {word(0), word(1), word(2), word(3)};
}

static uint4 tenon_fragments(const void* row) { return load_fragments(row, false); }
static uint4 tenon_transposed_fragments(const void* row) { return load_fragments(row, true); }

static unsigned short tenon_to_float16(float x) {
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
}

static float tenon_to_float32(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

static unsigned tenon_to_float16s(float low, float high) {
  return tenon_to_float16(low) | tenon_to_float16(high) << 16;
}

static unsigned tenon_to_bfloat16s(float low, float high) {
  const auto rounded = [](float x) {
    const auto bits = __builtin_bit_cast(unsigned, x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
}

#define tenon_coarse_exp expf

struct Half {
  operator float() const { return tenon_to_float32(bits); }
  unsigned short bits;
};

struct Brain {
  operator float() const { return __builtin_bit_cast(float, unsigned{bits} << 16); }
  unsigned short bits;
};

/// mma.m16n8k16 and mma.m16n8k32, with the fragments of the PTX manual.
template <typename Lhs, typename Rhs, typename Sum>
static void multiply(Sum& c0, Sum& c1, Sum& c2, Sum& c3, unsigned a0, unsigned a1, unsigned a2,
                     unsigned a3, unsigned b0, unsigned b1) {
  constexpr int kOfAWord = 4 / sizeof(Lhs);
  const unsigned words[] = {a0, a1, a2, a3, b0, b1};
  struct {
    Sum at[6][kOfAWord];
  } own;
  for (int word = 0; word < 6; ++word) {
    for (int i = 0; i < kOfAWord; ++i)
      own.at[word][i] = word < 4 ? Sum(reinterpret_cast<const Lhs*>(words + word)[i])
                                 : Sum(reinterpret_cast<const Rhs*>(words + word)[i]);
  }
  const auto* all = exchange(own);
  Sum* sums[] = {&c0, &c1, &c2, &c3};
  for (int i = 0; i < 4; ++i) {
    const auto* row = all + threadIdx.x % kWarp / 4 * 4;
    const auto* column = all + (threadIdx.x % 4 * 2 + i % 2) * 4;
    for (int word = 0; word < 8; ++word) {
      for (int k = 0; k < kOfAWord; ++k)
        *sums[i] +=
            row[word % 4].at[word / 4 * 2 + i / 2][k] * column[word % 4].at[4 + word / 4][k];
    }
  }
}

#define tenon_mma_float16 multiply<Half, Half>
#define tenon_mma_bfloat16 multiply<Brain, Brain>
#define tenon_mma_uint8 multiply<unsigned char, signed char>
#define tenon_mma_int8 multiply<signed char, signed char>
