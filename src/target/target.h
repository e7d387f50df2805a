#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/platform.h"
#include "target/matrix_instruction.h"

namespace tenon {

/// A CPU, as schedules and code generation see it.
struct Processor {
  /// As `uname -m` gives it. Empty for C source, which any processor runs.
  std::string_view architecture;
  /// LLVM's names for this processor, and for the oldest one of its architecture.
  std::string_view cpu;
  std::string_view baseline_cpu;
  /// The features that an artefact checks before it runs, as Linux names them, each followed by a
  /// space.
  std::string features;
  /// The features that the target's options add to `cpu`, as LLVM names them.
  std::vector<std::string_view> cpu_extensions = {};

  /// LLVM's name for a vector register, without its number.
  std::string_view vector_register_name;
  int vector_bytes = 0;
  int vector_registers = 0;
  bool has_fma = false;
  /// Whether the processor has instructions that convert between float32 and float16.
  bool casts_float16 = false;
  /// Whether it has an instruction that rounds float32 to bfloat16, perhaps flushing subnormals.
  bool casts_bfloat16 = false;
  /// Whether a multiplication can take one operand from any lane of a register, as in NEON.
  bool multiplies_by_lane = false;
  /// Extra registers that each row of a micro-kernel takes, to hold its lhs elements.
  int registers_for_a_row = 0;
  /// How many vectors an elementwise loop may have in flight. NEON allows fewer, since it holds
  /// every constant in a register.
  int most_interleaved = 4;
  /// Whether the code is compiled again by an engine that moves each block's loads to its top. A
  /// loop then spills if its body loads much, so micro-kernels take one k step at a time.
  bool hoists_loads = false;

  int64_t l1_bytes = int64_t{32} * 1024;
  int64_t l2_bytes = 0;
  /// The DRAM bandwidth of one core while it computes.
  double memory_bytes_per_cycle = 5.5;

  /// How many elements of `bytes` bytes a vector holds, and at least one.
  int lanes_of(int bytes) const { return vector_bytes > bytes ? vector_bytes / bytes : 1; }
};

enum class Api : uint8_t { Vulkan, OpenCl, Cuda };

/// What a kernel may ask of a GPU. The runtime checks that the GPU it finds offers as much.
struct Device {
  Api api;
  /// The part of the runtime that drives this API, by its name among the embedded files.
  std::string_view runtime_object;
  int group_threads = 256;
  int64_t shared_bytes = int64_t{32} * 1024;
  /// The number of work groups that keeps a large GPU busy.
  int64_t enough_groups = 264;
  /// Whether threads can copy to shared memory without waiting, as `loop::CopyAsync` does.
  bool copies_async = false;
  /// How many threads can shuffle, or 0 if only the driver knows.
  int shuffle_width = 0;
  /// For CUDA: compute capabilities in rising order, as 80 for sm_80.
  std::vector<int> architectures = {};
};

/// All that schedules and code generation know of a machine.
struct Target {
  std::string name;
  Processor processor;
  Platform platform;
  /// With a device, the kernels run there and the processor runs only the host program.
  std::optional<Device> device = {};

  /// The rows of the table in `matrix_instruction.cpp` that this target and its options have.
  std::vector<const MatrixInstruction*> matrix_instructions = {};
  /// Template parameters that this target takes wherever they are legal, whatever the templates'
  /// cost models say.
  std::map<std::string, int64_t> preferences = {};

  /// The variants of one artefact store their weights once. So they pack weights in panels of one
  /// width, and take their algorithms from the best of them, the primary variant. A matrix unit
  /// shares panels of that width with the vector kernels for one row.
  bool shares_panels = false;
  std::shared_ptr<const Target> primary_variant = nullptr;

  /// The instruction that multiplies these operands in the fewest cycles for each product, or null.
  const MatrixInstruction* find_instruction(const MatrixOperands& operands) const;
  /// Whether some instruction multiplies two operands of this type.
  bool multiplies(DType type) const { return find_instruction({type, type}) != nullptr; }
  /// Of the 16-bit floats `types`, the one that the target multiplies fastest, if it has any.
  std::optional<DType> fastest_of(const std::vector<DType>& types) const;

  bool has_tiles() const;
  bool has_tensor_cores() const { return device && multiplies(DType::Float16); }
  bool emits_c() const { return platform.format == Platform::Format::CSource; }
  /// LLVM's target triple.
  std::string triple() const;
  /// The folder of embedded files that has its runtime.
  std::string runtime_folder() const;
};

/// The ISA variants that one artefact is compiled for, best first. They have one architecture, and
/// the artefact runs the first that its machine supports.
using Variants = std::vector<Target>;

/// How quantised products run fastest. No result of a quantised model depends on this, but Tenon's
/// own quantiser follows it.
struct QuantizedTypes {
  /// The type for an lhs of bytes. The rhs is always int8.
  DType lhs = DType::UInt8;
  /// Whether a depthwise convolution multiplies floats. Neighbouring taps do not lie side by side,
  /// so integers gain only from an instruction with k = 1.
  bool depthwise_in_floats = true;
  /// The largest magnitude of weights for which the fastest instruction is exact.
  int largest_weight = INT8_MAX;
  /// Whether int8 beats floats if the sums must be scaled after every hundred or so products. A
  /// matrix unit's sums are too far from the vector units for that.
  bool scales_groups = true;
  /// A microcontroller may have no floating-point unit.
  bool avoids_floats = false;
};

/// All variants are compiled from one graph, so they share these types.
QuantizedTypes preferred_quantized_types(const Variants& variants);

/// What a model multiplies besides float32, which decides the variants that are worth having.
struct Demands {
  /// The 16-bit floats that the user allows.
  std::vector<DType> precisions = {};
  /// Whether the model has tensors of 8-bit integers.
  bool has_bytes = false;
};

/// Parses names with commas between them. A name may end in options, as `x86-64-v4+vnni+bf16` does.
/// `host` is the best target that this machine runs, with every option that it supports and with
/// its cache sizes. It has a matrix unit only if `demands` could use one, since the process must
/// ask the system for that. For another platform than Linux, `host` is that platform's default.
Variants find_variants(std::string_view names, const Demands& demands = {},
                       std::string_view platform = "linux");

}  // namespace tenon
