#include "target/target.h"

#include <unistd.h>

#include <array>
#include <ranges>

#include "runtime/cpu_features.h"
#include "support/error.h"

namespace tenon {
namespace {

constexpr int64_t kKiB = 1024;

#define TENON_X86_V2 "cx16 popcnt ssse3 sse4_1 sse4_2 "
#define TENON_X86_V3 TENON_X86_V2 "avx avx2 bmi1 bmi2 f16c fma abm movbe "
#define TENON_X86_V4 TENON_X86_V3 "avx512f avx512bw avx512cd avx512dq avx512vl "

/// Within an architecture, the better target comes later.
constexpr auto kTargets = std::to_array<Target>({
    {"x86-64-v2", "x86_64", "x86-64-v2", "x86-64", TENON_X86_V2, "xmm", 16, 16, false, 256 * kKiB},
    {"x86-64-v3", "x86_64", "x86-64-v3", "x86-64", TENON_X86_V3, "ymm", 32, 16, true, 512 * kKiB},
    {"x86-64-v4", "x86_64", "x86-64-v4", "x86-64", TENON_X86_V4, "zmm", 64, 32, true, 1024 * kKiB,
     7},
    {"aarch64", "aarch64", "generic", "generic", "", "q", 16, 32, true, 512 * kKiB, 5.5, 1},
});

Target host_target() {
  for (Target target : std::views::reverse(kTargets)) {
    if (target.architecture != runtime::kArchitecture) continue;
    if (runtime::first_missing_feature(std::string(target.features).c_str()) != nullptr) continue;

    if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
    return target;
  }
  general_error("this machine's processor is older than any target");
}

}  // namespace

Target find_target(std::string_view name) {
  if (name == "host") return host_target();
  for (const Target& target : kTargets) {
    if (target.name == name) return target;
  }
  general_error("there is no target {}; the targets are host, {}", quote(name),
                join(kTargets, ", ", [](const Target& target) { return target.name; }));
}

}  // namespace tenon
