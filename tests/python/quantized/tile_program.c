/* Runs the scenario that its argument names, with AMX's intrinsics. It reads a configuration and
   three dense tiles from standard input: the sums, the left factor and the right. It writes the
   same four back, as the scenario has left them in memory. */
#include <immintrin.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kRows = 16, kRowBytes = 64, kTileBytes = kRows * kRowBytes, kPageBytes = 4096 };
enum { kGetSupported = 0x1021, kRequestPermission = 0x1023, kTileData = 18 };
enum { kBadUsage = 2, kUnsupported = 3, kRefused = 4 };

/* The intrinsics need the numbers of tiles as literal constants. */
#define SUMS 0
#define LEFT 1
#define RIGHT 7

static _Alignas(kRowBytes) struct {
  uint8_t configuration[kRowBytes];
  uint8_t sums[kTileBytes];
  uint8_t left[kTileBytes];
  uint8_t right[kTileBytes];
} data;

static void ask_permission(void) {
  uint64_t mask = 0;
  if (syscall(SYS_arch_prctl, kGetSupported, &mask) != 0) exit(kUnsupported);
  if (((mask >> kTileData) & 1) == 0) exit(kUnsupported);
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) != 0) exit(kRefused);
}

static void configure(void) {
  ask_permission();
  _tile_loadconfig(data.configuration);
}

static void load_all(void) {
  configure();
  _tile_loadd(SUMS, data.sums, kRowBytes);
  _tile_loadd(LEFT, data.left, kRowBytes);
  _tile_stream_loadd(RIGHT, data.right, kRowBytes);
}

static void finish(void) {
  _tile_stored(SUMS, data.sums, kRowBytes);
  _tile_release();
}

#define PRODUCT(name)                \
  static void t##name(void) {        \
    load_all();                      \
    _tile_##name(SUMS, LEFT, RIGHT); \
    finish();                        \
  }

PRODUCT(dpbf16ps)
PRODUCT(dpbssd)
PRODUCT(dpbsud)
PRODUCT(dpbusd)
PRODUCT(dpbuud)

static void zero(void) {
  load_all();
  _tile_zero(SUMS);
  finish();
}

static void reconfigure(void) {
  load_all();
  _tile_loadconfig(data.configuration);
  finish();
}

/* The configuration goes to the left factor, and what a release leaves of it to the right. */
static void store_configuration(void) {
  configure();
  _tile_storeconfig(data.left);
  _tile_release();
  _tile_storeconfig(data.right);
}

/* The left factor goes to the sums upside down, and its first row to every row of the right. The
   encodings have each size of displacement, high registers, scaled indices, and no index. */
static void addressing(void) {
  ask_permission();
  __asm__ volatile(
      "mov %[data], %%r13\n"
      "mov $-8, %%r12\n"
      "ldtilecfg 64(%%r13,%%r12,8)\n"
      "tileloadd %c[last_left_row](%%r13,%%r12,8), %%tmm1\n"
      "mov $32, %%ecx\n"
      "lea %c[sums]+100(%%r13), %%rax\n"
      "tilestored %%tmm1, -100(%%rax,%%rcx,2)\n"
      "lea %c[left](%%r13), %%r12\n"
      "tileloadd (%%r12), %%tmm7\n"
      "tilestored %%tmm7, %c[right](%%r13,%%rcx,2)\n"
      :
      : [data] "r"(&data), [sums] "i"(kRowBytes), [left] "i"(kRowBytes + kTileBytes),
        [right] "i"(kRowBytes + 2 * kTileBytes), [last_left_row] "i"(2 * kTileBytes)
      : "rax", "rcx", "r12", "r13", "memory");
}

/* The load's rows start in the middle of cache lines, and so does every second row of the store. */
static void straddle(void) {
  configure();
  _tile_loadd(SUMS, data.sums + kRowBytes / 2, kRowBytes);
  _tile_stored(SUMS, data.sums, kRowBytes / 2);
}

static pthread_barrier_t all_loaded;

static void* copy_to_itself(void* rows) {
  _tile_loadconfig(data.configuration);
  _tile_loadd(SUMS, rows, kRowBytes);
  memset(rows, 0, kTileBytes);
  pthread_barrier_wait(&all_loaded);
  _tile_stored(SUMS, rows, kRowBytes);
  _tile_release();
  return NULL;
}

/* Two threads hold different values in the same tile at the same time. */
static void two_threads(void) {
  pthread_t thread;
  ask_permission();
  pthread_barrier_init(&all_loaded, NULL, 2);
  pthread_create(&thread, NULL, copy_to_itself, data.left);
  copy_to_itself(data.right);
  pthread_join(thread, NULL);
}

static void no_permission(void) {
  _tile_loadconfig(data.configuration);
  _tile_loadd(SUMS, data.sums, kRowBytes);
}

static void no_configuration(void) {
  ask_permission();
  _tile_zero(SUMS);
}

static void use_after_release(void) {
  load_all();
  _tile_release();
  finish();
}

static void repeated_tile(void) {
  load_all();
  /* This is `tdpbssd %tmm1, %tmm1, %tmm0`, which assemblers refuse. */
  __asm__ volatile(".byte 0xC4, 0xE2, 0x73, 0x5E, 0xC1");
}

/* Gives room for a dense tile whose last row ends after a quarter of its 64 bytes. */
static char* before_guard_page(void) {
  char* pages = mmap(NULL, 2 * kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mprotect(pages, kPageBytes, PROT_READ | PROT_WRITE) != 0) exit(kBadUsage);
  return pages + kPageBytes - (kTileBytes - kRowBytes) - kRowBytes / 4;
}

static void load_at_guard(void) {
  configure();
  _tile_loadd(SUMS, before_guard_page(), kRowBytes);
}

static void store_at_guard(void) {
  configure();
  _tile_stored(SUMS, before_guard_page(), kRowBytes);
}

static void other_instruction(void) {
  configure();
  __builtin_trap();
}

static void sent_signal(void) { raise(SIGILL); }

#define SCENARIO(name) {#name, name}

static const struct {
  const char* name;
  void (*run)(void);
} kScenarios[] = {
    SCENARIO(tdpbf16ps),        SCENARIO(tdpbssd),
    SCENARIO(tdpbsud),          SCENARIO(tdpbusd),
    SCENARIO(tdpbuud),          SCENARIO(zero),
    SCENARIO(reconfigure),      SCENARIO(store_configuration),
    SCENARIO(addressing),       SCENARIO(straddle),
    SCENARIO(two_threads),      SCENARIO(no_permission),
    SCENARIO(no_configuration), SCENARIO(use_after_release),
    SCENARIO(repeated_tile),    SCENARIO(load_at_guard),
    SCENARIO(store_at_guard),   SCENARIO(other_instruction),
    SCENARIO(sent_signal),
};

int main(int argc, char** argv) {
  if (argc != 2 || fread(&data, sizeof data, 1, stdin) != 1) return kBadUsage;
  for (size_t i = 0; i < sizeof kScenarios / sizeof *kScenarios; ++i) {
    if (strcmp(argv[1], kScenarios[i].name) != 0) continue;
    kScenarios[i].run();
    fwrite(&data, sizeof data, 1, stdout);
    return 0;
  }
  return kBadUsage;
}
