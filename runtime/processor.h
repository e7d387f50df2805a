#pragma once

// The instructions that the runtime needs from each architecture.

#include <stdint.h>

namespace tenon::runtime {

// A float mode is the value of the floating-point control register. In IEEE's default mode, results
// round to nearest, denormals are kept and nothing traps. `relax` is for the body of a spin loop.

#ifdef __x86_64__
using FloatMode = uint32_t;
constexpr FloatMode kDefaultFloatMode = 0x1f80;
inline FloatMode float_mode() { return __builtin_ia32_stmxcsr(); }
inline void set_float_mode(FloatMode mode) { __builtin_ia32_ldmxcsr(mode); }
inline void relax() { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
using FloatMode = uint64_t;
constexpr FloatMode kDefaultFloatMode = 0;
inline FloatMode float_mode() { return __builtin_arm_rsr64("fpcr"); }
inline void set_float_mode(FloatMode mode) { __builtin_arm_wsr64("fpcr", mode); }
inline void relax() { __asm__ volatile("isb"); }
#elif defined(__wasm__)
// WebAssembly has only the default mode, and no hint. The loop takes about as long as x86's pause.
using FloatMode = int;
constexpr FloatMode kDefaultFloatMode = 0;
inline FloatMode float_mode() { return kDefaultFloatMode; }
inline void set_float_mode(FloatMode /*mode*/) {}
inline void relax() {
  for (volatile int left = 32; left > 0;) left = left - 1;
}
#else
#error "This architecture needs its float mode and its spin hint."
#endif

}  // namespace tenon::runtime
