#include "target/target.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <cmath>
#include <ranges>
#include <set>

#include "runtime/cpu_features.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

constexpr int64_t kKiB = 1024;

Target x86_64(std::string_view name, std::string features, std::string_view vector_register_name,
              int vector_bytes, int64_t l2_bytes) {
  const bool has_avx2 = vector_bytes >= 32;
  const bool has_avx512 = vector_bytes == 64;
  return {.name = std::string(name),
          .processor = {.architecture = "x86_64",
                        .cpu = name,
                        .baseline_cpu = "x86-64",
                        .features = std::move(features),
                        .vector_register_name = vector_register_name,
                        .vector_bytes = vector_bytes,
                        .vector_registers = has_avx512 ? 32 : 16,
                        .has_fma = has_avx2,
                        .casts_float16 = has_avx2,
                        .l2_bytes = l2_bytes,
                        .memory_bytes_per_cycle = has_avx512 ? 7 : 5.5},
          .platform = find_platform("linux"),
          .matrix_instructions = matrix_instructions_of(name)};
}

Target aarch64() {
  return {.name = "aarch64",
          .processor = {.architecture = "aarch64",
                        .cpu = "generic",
                        .baseline_cpu = "generic",
                        .vector_register_name = "q",
                        .vector_bytes = 16,
                        .vector_registers = 32,
                        .has_fma = true,
                        .casts_float16 = true,
                        .multiplies_by_lane = true,
                        .registers_for_a_row = 1,
                        .most_interleaved = 2,
                        .l2_bytes = 512 * kKiB},
          .platform = find_platform("linux"),
          .matrix_instructions = matrix_instructions_of("aarch64"),
          .preferences = {{"steady_prefetch", 1}}};
}

/// An engine compiles the module again, most often for x86, whose 16 vector registers less one of
/// the engine's own are the fewest of any processor.
Target wasm() {
  return {.name = "wasm",
          .processor = {.architecture = "wasm32",
                        .cpu = "generic",
                        .baseline_cpu = "generic",
                        .cpu_extensions = {"+simd128"},
                        .vector_bytes = 16,
                        .vector_registers = 15,
                        .registers_for_a_row = 1,
                        .hoists_loads = true,
                        .l2_bytes = 512 * kKiB},
          .platform = find_platform("wasm"),
          .matrix_instructions = matrix_instructions_of("wasm")};
}

/// C source is planned for a microcontroller: a dozen registers, and little room for code.
Target c_source() {
  return {.name = "c",
          .processor = {.vector_bytes = 4,
                        .vector_registers = 14,
                        .registers_for_a_row = 1,
                        .most_interleaved = 1,
                        .l2_bytes = 256 * kKiB},
          .platform = find_platform("c"),
          .matrix_instructions = matrix_instructions_of("c"),
          .preferences = {{"columns_outside", 0},
                          {"lines", 1},
                          {"panels", 2},
                          {"sums", 1},
                          {"unroll", 1},
                          {"unroll_epilogue", 0},
                          {"vectors", 2}}};
}

/// The targets with no device and no options. Within an architecture, the better one comes later.
std::vector<Target> plain_targets() {
  const std::string v2 = "cx16 popcnt ssse3 sse4_1 sse4_2 ";
  const std::string v3 = v2 + "avx avx2 bmi1 bmi2 f16c fma abm movbe ";
  const std::string v4 = v3 + "avx512f avx512bw avx512cd avx512dq avx512vl ";
  return {x86_64("x86-64-v2", v2, "xmm", 16, 256 * kKiB),
          x86_64("x86-64-v3", v3, "ymm", 32, 512 * kKiB),
          x86_64("x86-64-v4", v4, "zmm", 64, 1024 * kKiB),
          aarch64(),
          wasm(),
          c_source()};
}

/// An ISA extension that some processors of a target have. It brings the rows of
/// `matrix_instruction.cpp` that are listed under `target+name`.
struct Option {
  std::string_view target;
  std::string_view name;
  /// Linux's name for it and a space, as in `runtime/cpu_features.cpp`.
  const char* feature;
  /// LLVM's names for it.
  std::string_view extension;
  /// Makes any further changes to the target.
  void (*adjust)(Target&) = [](Target&) {};
  /// The options that every processor with this one has too.
  std::array<std::string_view, 2> implied = {};
};

void add_bfloat16_casts(Target& target) { target.processor.casts_bfloat16 = true; }

/// Drops the instructions that are fast only on some processors.
void drop_uneven_instructions(Target& target) {
  std::erase_if(target.matrix_instructions,
                [](const MatrixInstruction* row) { return row->fast_only_with != nullptr; });
}

/// The processors with AMX are Intel's, from Sapphire Rapids on.
void plan_for_amx(Target& target) {
  drop_uneven_instructions(target);
  target.shares_panels = true;
  target.processor.l1_bytes = 48 * kKiB;
  target.processor.l2_bytes = 2048 * kKiB;
}

void share_memory(Target& target) { target.platform = find_platform("wasm+threads"); }

constexpr std::string_view kAmx = "amx";
constexpr std::string_view kAmxExtensions = "+amx-tile,+amx-bf16,+amx-int8";

// AMX comes last, so that a process asks for it only if it has all the rest of a variant.
constexpr auto kOptions = std::to_array<Option>({
    {"x86-64-v3", "vnni", "avx_vnni ", "+avxvnni,+fast-dpwssd"},
    {"x86-64-v3", kAmx, "amx_tile ", kAmxExtensions, plan_for_amx},
    {"x86-64-v4", "vnni", "avx512_vnni ", "+avx512vnni,+fast-dpwssd"},
    {"x86-64-v4", "bf16", "avx512_bf16 ", "+avx512bf16", add_bfloat16_casts},
    {"x86-64-v4", "vpopcnt", "avx512_vpopcntdq ", "+avx512vpopcntdq"},
    {"x86-64-v4", kAmx, "amx_tile ", kAmxExtensions, plan_for_amx, {"vnni", "bf16"}},
    {"aarch64", "dotprod", "asimddp ", "+dotprod"},
    {"aarch64", "i8mm", "i8mm ", "+i8mm"},
    {"aarch64", "bf16", "bf16 ", "+bf16", add_bfloat16_casts},
    {"aarch64", "fp16", "asimdhp ", "+fullfp16"},
    {"wasm", "threads", "", "+atomics", share_memory},
});

std::vector<Option> options_of(const Target& target) {
  return filter(std::vector(kOptions.begin(), kOptions.end()),
                [&](const Option& option) { return option.target == target.name; });
}

Target with_options(Target target, const std::function<bool(const Option&)>& is_wanted) {
  for (const Option& option : filter(options_of(target), is_wanted)) {
    target.name += text("+{}", option.name);
    target.processor.features += option.feature;
    for (const std::string_view prefix : {option.target, std::string_view()}) {
      target.matrix_instructions = concat(
          target.matrix_instructions, matrix_instructions_of(text("{}+{}", prefix, option.name)));
    }
    target.processor.cpu_extensions.push_back(option.extension);
    option.adjust(target);
  }
  return target;
}

bool runs_here(const char* features) { return runtime::first_missing_feature(features) == nullptr; }

bool has_this_architecture(const Target& target) {
  return target.processor.architecture == runtime::kArchitecture;
}

Target host_target(const Demands& demands) {
  const bool uses_amx = demands.has_bytes || contains(demands.precisions, DType::BFloat16);
  std::vector<Target> targets = plain_targets();
  for (Target& target : std::views::reverse(targets)) {
    if (!has_this_architecture(target) || !runs_here(target.processor.features.c_str())) continue;
    target = with_options(target, [&](const Option& option) {
      return (option.name != kAmx || uses_amx) && runs_here(option.feature);
    });
    std::erase_if(target.matrix_instructions, [](const MatrixInstruction* row) {
      return row->fast_only_with != nullptr && !runs_here(row->fast_only_with);
    });
    if (const int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0)
      target.processor.l1_bytes = bytes;
    if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0)
      target.processor.l2_bytes = bytes;
    return target;
  }
  general_error("this machine's processor is older than any target");
}

/// The host program of a GPU target is for the oldest processor of this machine's architecture.
std::vector<Target> gpu_targets() {
  const std::vector<Target> hosts = plain_targets();
  const Target& host = *std::ranges::find_if(hosts, has_this_architecture);
  const auto gpu = [&](const char* name, Device device) {
    return Target{.name = name,
                  .processor = {.architecture = host.processor.architecture,
                                .baseline_cpu = host.processor.baseline_cpu},
                  .platform = host.platform,
                  .device = std::move(device),
                  .matrix_instructions = matrix_instructions_of(name)};
  };
  return {gpu("vulkan", {Api::Vulkan, "vulkan.a"}), gpu("opencl", {Api::OpenCl, "opencl.a"}),
          gpu("cuda", {.api = Api::Cuda,
                       .runtime_object = "cuda.a",
                       .shared_bytes = 48 * kKiB,
                       .copies_async = true,
                       .shuffle_width = 32,
                       .architectures = {80, 90}})};
}

std::vector<std::string_view> split(std::string_view list, char separator) {
  std::vector<std::string_view> words;
  for (const auto word : std::views::split(list, separator))
    words.emplace_back(word.begin(), word.end());
  return words.empty() ? std::vector{list} : words;
}

Target with_architectures(Target target, const std::vector<std::string_view>& words) {
  constexpr int kOldest = 75;
  std::set<int> numbers;
  for (const std::string_view word : words) {
    int number = 0;
    if (word.starts_with("sm_")) std::from_chars(&word[2] + 1, word.end(), number);
    if (number < kOldest || word != text("sm_{}", number))
      general_error("the target cuda has no option {}; it takes sm_75 and later", quote(word));
    numbers.insert(number);
  }
  for (const int number : numbers) target.name += text("+sm_{}", number);
  if (!numbers.empty()) target.device->architectures.assign(numbers.begin(), numbers.end());
  return target;
}

Target find_target(std::string_view name, const Demands& demands) {
  if (name == "host") return host_target(demands);
  std::vector<std::string_view> words = split(name, '+');
  const std::vector<Target> targets = concat(plain_targets(), gpu_targets());
  const auto target = std::ranges::find(targets, words[0], &Target::name);
  if (target == targets.end()) {
    general_error("there is no target {}; the targets are host, {}", quote(name),
                  join(map(targets, &Target::name), ", "));
  }
  if (target->device && target->device->api == Api::Cuda)
    return with_architectures(*target, drop(words, 1));
  const auto known = map(options_of(*target), &Option::name);
  for (const std::string_view word : drop(words, 1)) {
    if (contains(known, word)) continue;
    general_error("the target {} has no option {}; it has {}", target->name, quote(word),
                  known.empty() ? "none" : join(known, ", "));
  }
  for (const Option& option : options_of(*target)) {
    if (contains(words, option.name))
      words.insert(words.end(), option.implied.begin(), option.implied.end());
  }
  return with_options(*target, [&](const Option& option) { return contains(words, option.name); });
}

Target on_platform(Target target, const Platform& platform) {
  if (platform.name == "linux") return target;
  if (target.device || target.processor.architecture != platform.architecture) {
    general_error("the platform {} takes targets for a CPU of {}, not {}", platform.name,
                  platform.architecture, target.name);
  }
  target.platform = platform;
  return target;
}

/// If a variant's 16-bit instruction is fast only on some processors, makes the variant require
/// those, and adds a float32 twin for the rest. That is done only if some variant is float32
/// already, so that the twin adds no weights.
Variants with_float32_twins(Variants variants, const Demands& demands) {
  const auto is_float32 = [&](const Target& one) { return !one.fastest_of(demands.precisions); };
  if (std::ranges::none_of(variants, is_float32)) return variants;
  Variants result;
  for (Target& variant : variants) {
    const std::optional<DType> type = variant.fastest_of(demands.precisions);
    const char* feature = type ? variant.find_instruction({*type, *type})->fast_only_with : nullptr;
    if (feature != nullptr) {
      result.push_back(variant);
      result.back().processor.features += feature;
      drop_uneven_instructions(variant);
    }
    result.push_back(std::move(variant));
  }
  return result;
}

}  // namespace

const MatrixInstruction* Target::find_instruction(const MatrixOperands& operands) const {
  const MatrixInstruction* best = nullptr;
  for (const MatrixInstruction* row : matrix_instructions) {
    if (operands.suit(*row) &&
        (best == nullptr || row->cycles_per_product() < best->cycles_per_product()))
      best = row;
  }
  return best;
}

std::optional<DType> Target::fastest_of(const std::vector<DType>& types) const {
  const auto known = filter(types, [&](DType type) { return multiplies(type); });
  if (known.empty()) return std::nullopt;
  return std::ranges::min(
      known, {}, [&](DType type) { return find_instruction({type, type})->cycles_per_product(); });
}

bool Target::has_tiles() const {
  return contains(map(matrix_instructions, &MatrixInstruction::layout),
                  MatrixInstruction::Layout::Tiles);
}

std::string Target::triple() const {
  return text("{}-{}", processor.architecture, platform.triple_suffix);
}

std::string Target::runtime_folder() const {
  return text("{}-{}", platform.name, processor.architecture);
}

QuantizedTypes preferred_quantized_types(const Variants& variants) {
  const auto gains_from_int8 = [](const Target& variant) {
    const auto cost = [&](DType lhs) {
      const MatrixInstruction* instruction = variant.find_instruction({lhs, DType::Int8});
      return instruction != nullptr ? instruction->cycles_per_product() : HUGE_VAL;
    };
    return cost(DType::Int8) < cost(DType::UInt8);
  };
  const Target& best = variants[0];
  const bool multiplies_lanes =
      best.find_instruction({.lhs = DType::Int16, .rhs = DType::Int16, .k = 1}) != nullptr;
  const bool prefers_small_weights =
      best.find_instruction({DType::UInt8, DType::Int8, kUnsaturatedWeights}) !=
      best.find_instruction({DType::UInt8, DType::Int8});
  return {std::ranges::any_of(variants, gains_from_int8) ? DType::Int8 : DType::UInt8,
          !multiplies_lanes && !best.emits_c(),
          prefers_small_weights ? static_cast<int>(kUnsaturatedWeights.high) : INT8_MAX,
          !best.has_tiles() && !best.emits_c() && !best.device, best.emits_c()};
}

Variants find_variants(std::string_view names, const Demands& demands, std::string_view platform) {
  const Platform& system = find_platform(platform);
  if (system.format == Platform::Format::Wasm || system.format == Platform::Format::CSource)
    general_error("{} is a target, and needs no platform", platform);
  const std::string spelled = join(split(names, ','), ",", [&](std::string_view name) {
    return std::string(name == "host" && system.is_foreign() ? system.default_targets : name);
  });
  Variants variants;
  for (const std::string_view name : split(spelled, ',')) {
    const Target variant = on_platform(find_target(name, demands), system);
    if (!variants.empty() &&
        (variant.runtime_folder() != variants[0].runtime_folder() ||
         ((variant.device || variants[0].device) && variant.name != variants[0].name)))
      general_error("the targets {} and {} cannot share an artefact", variants[0].name,
                    variant.name);
    if (!contains(map(variants, &Target::name), variant.name)) variants.push_back(variant);
  }
  std::ranges::sort(variants, std::greater(), [](const Target& variant) {
    return std::tuple(variant.processor.vector_bytes, variant.has_tiles(),
                      variant.processor.cpu_extensions.size(), variant.name);
  });
  if (variants.size() == 1) return variants;
  variants = with_float32_twins(std::move(variants), demands);
  const auto primary = std::make_shared<Target>(variants[0]);
  primary->shares_panels = true;
  for (Target& variant : variants) {
    variant.shares_panels = true;
    variant.primary_variant = primary;
  }
  return variants;
}

}  // namespace tenon
