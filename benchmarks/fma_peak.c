/* Prints one core's peak of float32 multiply-adds, in GFLOP/s. Build with -O2 -march=native. */
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
enum { Lanes = 16 };
#elif defined(__AVX__)
enum { Lanes = 8 };
#else
enum { Lanes = 4 };
#endif
enum { Chains = 12, Steps = 4000000 };
typedef float Vector __attribute__((vector_size(Lanes * sizeof(float))));

int main(void) {
  static volatile Vector seed;
  const Vector factor = seed;
  Vector sums[Chains];
  for (int chain = 0; chain < Chains; ++chain) sums[chain] = seed;

  struct timespec start;
  struct timespec stop;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int step = 0; step < Steps; ++step) {
#pragma GCC unroll 12
    for (int chain = 0; chain < Chains; ++chain) sums[chain] = sums[chain] * factor + factor;
  }
  for (int chain = 0; chain < Chains; ++chain) seed = sums[chain];
  clock_gettime(CLOCK_MONOTONIC, &stop);

  const double nanoseconds =
      1e9 * (double)(stop.tv_sec - start.tv_sec) + (double)(stop.tv_nsec - start.tv_nsec);
  printf("%f\n", 2.0 * Lanes * Chains * Steps / nanoseconds);
  return 0;
}
