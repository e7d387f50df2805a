#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "expr/instruction.h"

namespace tenon {

enum class Api : uint8_t { None, Vulkan, OpenCl, Cuda };

/// What a kernel may ask of a GPU. The runtime checks that its device has as much.
struct Gpu {
  Api api = Api::None;
  int group_threads = 256;
  int64_t shared_bytes = int64_t{32} * 1024;
  /// So many groups keep a large one busy.
  int64_t enough_groups = 264;
  /// For CUDA, in rising order, as 80 for sm_80.
  std::vector<int> architectures = {};
};

/// All that schedules and code generation know of a machine.
struct Target {
  std::string name;
  /// As `uname -m` gives it.
  std::string_view architecture;
  /// LLVM's names for the target's processor, and for the oldest of its architecture.
  std::string_view cpu;
  std::string_view baseline_cpu;
  /// What an artefact checks before it runs, as Linux names it, with a space after each.
  std::string features;
  std::vector<Instruction> instructions;

  /// LLVM's name for a vector register, less its number.
  std::string_view vector_register_name;
  int vector_bytes;
  int vector_registers;
  bool has_fma;

  int64_t l2_bytes;
  /// What one core reads from DRAM while it computes.
  double memory_bytes_per_cycle = 5.5;
  /// NEON multiplies by an element of a register, and LLVM loads each row's a step ahead.
  int registers_for_a_row = 0;
  /// How many vectors a map may have in flight. NEON holds every constant in a register too.
  int most_interleaved = 4;
  /// What its options add to `cpu`, as LLVM names it.
  std::vector<std::string_view> cpu_extensions = {};
  int64_t l1_bytes = int64_t{32} * 1024;

  /// Parameters of templates that it wants wherever they are legal, whatever their cost models say.
  std::map<std::string, int64_t> preferences = {};
  /// If an artefact has several levels, they pack weights in panels of one width, and take their
  /// algorithms from the best, so that the weights are stored once.
  bool shares_panels = false;
  std::shared_ptr<const Target> leader = nullptr;

  /// If it has one, the kernels run there, and the rest of this record is for the host program.
  Gpu gpu = {};

  bool is_gpu() const { return gpu.api != Api::None; }
  bool has(Instruction instruction) const;
  /// Whether its code is C, with no vectors.
  bool is_portable() const { return architecture == "c"; }
  /// How many elements of so many bytes a vector holds. At least one.
  int lanes_of(int bytes) const { return vector_bytes > bytes ? vector_bytes / bytes : 1; }
};

/// Those of one artefact, with the best first. They have one architecture.
using Levels = std::vector<Target>;

/// From names with commas between them. A name may end in options, as `x86-64-v4+vnni+bf16` does.
/// `host` is the best target that this machine can run, with all the options that it can, and with
/// this machine's caches.
Levels find_levels(std::string_view names);

}  // namespace tenon
