#include "target/target.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <ranges>
#include <set>

#include "runtime/cpu_features.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using enum Instruction;

constexpr int64_t kKiB = 1024;

/// Within an architecture, the better target comes later.
std::vector<Target> plain_targets() {
  const std::string v2 = "cx16 popcnt ssse3 sse4_1 sse4_2 ";
  const std::string v3 = v2 + "avx avx2 bmi1 bmi2 f16c fma abm movbe ";
  const std::string v4 = v3 + "avx512f avx512bw avx512cd avx512dq avx512vl ";
  const std::vector sse{DotPairs, DotSmallQuads, AddLookedUp};
  const std::vector avx = concat(sse, {WidenHalf});
  const std::vector neon{DotPairs, CountBits, MultiplyWidening, WidenHalf};
  Target arm{"aarch64", "aarch64", "generic", "generic",  "",  neon, "q",
             16,        32,        true,      512 * kKiB, 5.5, 1,    2};
  arm.preferences = {{"steady_prefetch", 1}};
  // A microcontroller has a dozen registers, no cache, and little room for code.
  Target portable{"c", "c", "", "", "", {}, "", 4, 14, false, 256 * kKiB, 5.5, 1, 1};
  portable.preferences = {
      {"columns_outside", 0}, {"lines", 1},           {"panels", 2}, {"sums", 1},
      {"unroll", 1},          {"unroll_epilogue", 0}, {"vectors", 2}};
  return {
      {"x86-64-v2", "x86_64", "x86-64-v2", "x86-64", v2, sse, "xmm", 16, 16, false, 256 * kKiB},
      {"x86-64-v3", "x86_64", "x86-64-v3", "x86-64", v3, avx, "ymm", 32, 16, true, 512 * kKiB},
      {"x86-64-v4", "x86_64", "x86-64-v4", "x86-64", v4, avx, "zmm", 64, 32, true, 1024 * kKiB, 7},
      arm,
      portable,
  };
}

/// An instruction that some processors of a target have.
struct Option {
  std::string_view target;
  std::string_view name;
  const char* feature;
  std::string_view extension;
  Instruction instruction;
};

constexpr auto kOptions = std::to_array<Option>({
    {"x86-64-v3", "vnni", "avx_vnni ", "+avxvnni,+fast-dpwssd", DotQuads},
    {"x86-64-v4", "vnni", "avx512_vnni ", "+avx512vnni,+fast-dpwssd", DotQuads},
    {"x86-64-v4", "bf16", "avx512_bf16 ", "+avx512bf16", DotBfloatPairs},
    {"x86-64-v4", "vpopcnt", "avx512_vpopcntdq ", "+avx512vpopcntdq", CountBits},
    {"aarch64", "dotprod", "asimddp ", "+dotprod", DotSignedQuads},
    {"aarch64", "i8mm", "i8mm ", "+i8mm", DotQuads},
    {"aarch64", "bf16", "bf16 ", "+bf16", DotBfloatPairs},
});

std::vector<Option> options_of(const Target& target) {
  return filter(std::vector(kOptions.begin(), kOptions.end()),
                [&](const Option& option) { return option.target == target.name; });
}

Target with_options(Target target, const std::function<bool(const Option&)>& is_wanted) {
  for (const Option& option : filter(options_of(target), is_wanted)) {
    target.name += text("+{}", option.name);
    target.features += option.feature;
    target.instructions.push_back(option.instruction);
    target.cpu_extensions.push_back(option.extension);
  }
  return target;
}

bool runs_here(const char* features) { return runtime::first_missing_feature(features) == nullptr; }

Target host_target() {
  std::vector<Target> targets = plain_targets();
  for (Target& target : std::views::reverse(targets)) {
    if (target.architecture != runtime::kArchitecture || !runs_here(target.features.c_str()))
      continue;
    if (const int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
    if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
    return with_options(target, [](const Option& option) { return runs_here(option.feature); });
  }
  general_error("this machine's processor is older than any target");
}

std::vector<Target> gpu_targets() {
  const std::vector<Target> hosts = plain_targets();
  const Target& host = *std::ranges::find(hosts, runtime::kArchitecture, &Target::architecture);
  const auto gpu = [&](const char* name, Api api) {
    return Target{.name = name,
                  .architecture = host.architecture,
                  .baseline_cpu = host.baseline_cpu,
                  .gpu = {api}};
  };
  Target cuda = gpu("cuda", Api::Cuda);
  cuda.instructions = {NarrowPair};
  cuda.gpu.architectures = {80, 90};
  return {gpu("vulkan", Api::Vulkan), gpu("opencl", Api::OpenCl), cuda};
}

std::vector<std::string_view> split(std::string_view whole, char separator) {
  std::vector<std::string_view> words;
  for (const auto word : std::views::split(whole, separator))
    words.emplace_back(word.begin(), word.end());
  return words.empty() ? std::vector{whole} : words;
}

Target with_architectures(Target target, const std::vector<std::string_view>& words) {
  constexpr int kOldest = 80;
  std::set<int> numbers;
  for (const std::string_view word : words) {
    int number = 0;
    if (word.starts_with("sm_")) std::from_chars(&word[2] + 1, word.end(), number);
    if (number < kOldest || word != text("sm_{}", number))
      general_error("the target cuda has no option {}; it takes sm_80 and later", quote(word));
    numbers.insert(number);
  }
  for (const int number : numbers) target.name += text("+sm_{}", number);
  if (!numbers.empty()) target.gpu.architectures.assign(numbers.begin(), numbers.end());
  return target;
}

Target find_target(std::string_view name) {
  if (name == "host") return host_target();
  const std::vector<std::string_view> words = split(name, '+');
  const std::vector<Target> targets = concat(plain_targets(), gpu_targets());
  const auto target = std::ranges::find(targets, words[0], &Target::name);
  if (target == targets.end()) {
    general_error("there is no target {}; the targets are host, {}", quote(name),
                  join(map(targets, &Target::name), ", "));
  }
  if (target->gpu.api == Api::Cuda) return with_architectures(*target, drop(words, 1));
  const auto known = map(options_of(*target), &Option::name);
  for (const std::string_view word : drop(words, 1)) {
    if (contains(known, word)) continue;
    general_error("the target {} has no option {}; it has {}", target->name, quote(word),
                  known.empty() ? "none" : join(known, ", "));
  }
  return with_options(*target, [&](const Option& option) { return contains(words, option.name); });
}

}  // namespace

bool Target::has(Instruction instruction) const { return contains(instructions, instruction); }

Levels find_levels(std::string_view names) {
  Levels levels;
  for (const Target& level : map(split(names, ','), find_target)) {
    if (!levels.empty() &&
        (level.architecture != levels[0].architecture ||
         ((level.is_gpu() || levels[0].is_gpu()) && level.name != levels[0].name)))
      general_error("the targets {} and {} cannot share an artefact", levels[0].name, level.name);
    if (!contains(map(levels, &Target::name), level.name)) levels.push_back(level);
  }
  std::ranges::sort(levels, std::greater(), [](const Target& level) {
    return std::tuple(level.vector_bytes, level.cpu_extensions.size(), level.name);
  });
  if (levels.size() == 1) return levels;
  const auto leader = std::make_shared<Target>(levels[0]);
  leader->shares_panels = true;
  for (Target& level : levels) {
    level.shares_panels = true;
    level.leader = leader;
  }
  return levels;
}

}  // namespace tenon
