#include "runtime/cpu_features.h"

#include "runtime/libc.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace tenon::runtime {
namespace {

#ifdef __x86_64__

enum Register : uint8_t { Eax, Ebx, Ecx, Edx };

struct Feature {
  const char* name;
  unsigned leaf;
  Register word;
  int bit;
  /// The register state that the operating system must save, as bits of XCR0.
  unsigned state;
  unsigned subleaf = 0;
};

constexpr unsigned kAvx = 0x6;
constexpr unsigned kAvx512 = 0xe6;
constexpr Feature kFeatures[] = {
    {"ssse3 ", 1, Ecx, 9, 0},
    {"fma ", 1, Ecx, 12, kAvx},
    {"cx16 ", 1, Ecx, 13, 0},
    {"sse4_1 ", 1, Ecx, 19, 0},
    {"sse4_2 ", 1, Ecx, 20, 0},
    {"movbe ", 1, Ecx, 22, 0},
    {"popcnt ", 1, Ecx, 23, 0},
    {"avx ", 1, Ecx, 28, kAvx},
    {"f16c ", 1, Ecx, 29, kAvx},
    {"bmi1 ", 7, Ebx, 3, 0},
    {"avx2 ", 7, Ebx, 5, kAvx},
    {"bmi2 ", 7, Ebx, 8, 0},
    {"avx512f ", 7, Ebx, 16, kAvx512},
    {"avx512dq ", 7, Ebx, 17, kAvx512},
    {"avx512cd ", 7, Ebx, 28, kAvx512},
    {"avx512bw ", 7, Ebx, 30, kAvx512},
    {"avx512vl ", 7, Ebx, 31, kAvx512},
    {"abm ", 0x80000001, Ecx, 5, 0},
    {"avx_vnni ", 7, Eax, 4, kAvx, 1},
    {"avx512_vnni ", 7, Ecx, 11, kAvx512},
    {"avx512_bf16 ", 7, Eax, 5, kAvx512, 1},
    {"avx512_vpopcntdq ", 7, Ecx, 14, kAvx512},
};

bool cpuid_bit(unsigned leaf, Register word, int bit, unsigned subleaf = 0) {
  unsigned words[4] = {};
  __get_cpuid_count(leaf, subleaf, &words[Eax], &words[Ebx], &words[Ecx], &words[Edx]);
  return ((words[word] >> bit) & 1) != 0;
}

[[gnu::target("xsave")]] unsigned saved_state() {
  constexpr int kOsSavesState = 27;
  return cpuid_bit(1, Ecx, kOsSavesState) ? static_cast<unsigned>(__builtin_ia32_xgetbv(0)) : 0;
}

bool is_present(const Feature& feature) {
  return cpuid_bit(feature.leaf, feature.word, feature.bit, feature.subleaf) &&
         (saved_state() & feature.state) == feature.state;
}

bool is_amd() {
  unsigned words[4] = {};
  __get_cpuid(0, &words[Eax], &words[Ebx], &words[Ecx], &words[Edx]);
  return words[Ebx] == signature_AMD_ebx;
}

/// The system says whether there are tiles, since it must also permit their use. CPUID only rules
/// out a processor whose tiles cannot multiply bfloat16 or bytes.
bool has_amx() {
  constexpr int kBFloat16 = 22;
  constexpr int kTiles = 24;
  constexpr int kInt8 = 25;
  const bool multiplies = cpuid_bit(7, Edx, kBFloat16) && cpuid_bit(7, Edx, kInt8);
  return (multiplies || !cpuid_bit(7, Edx, kTiles)) && os::request_tiles();
}

#elif defined(__aarch64__)

struct Feature {
  const char* name;
  os::ArmFeature feature;
};

constexpr Feature kFeatures[] = {{"asimddp ", os::ArmFeature::DotProduct},
                                 {"i8mm ", os::ArmFeature::Int8Matmul},
                                 {"bf16 ", os::ArmFeature::BFloat16},
                                 {"asimdhp ", os::ArmFeature::Float16}};

bool is_present(const Feature& feature) { return os::has_arm_feature(feature.feature); }

#elif defined(__wasm__)

// An engine refuses a module whose instructions it lacks.
struct Feature {
  const char* name;
};

constexpr Feature kFeatures[] = {{"simd128 "}};

bool is_present(const Feature& /*feature*/) { return true; }

#else
#error "This architecture needs a table of its features."
#endif

bool has_first(const char* features) {
  const auto is = [&](const char* name) { return strncmp(features, name, strlen(name)) == 0; };
  for (const Feature& feature : kFeatures) {
    if (is(feature.name)) return is_present(feature);
  }
#ifdef __x86_64__
  if (is("amd ")) return is_amd();
  if (is("amx_tile ")) return has_amx();
#endif
  return false;
}

}  // namespace

const char* first_missing_feature(const char* features) {
  while (*features != '\0') {
    if (!has_first(features)) return features;
    while (*features != ' ') ++features;
    ++features;
  }
  return nullptr;
}

}  // namespace tenon::runtime
