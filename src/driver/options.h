#pragma once

#include "driver/tuning_log.h"
#include "import/bindings.h"
#include "offload/backend.h"
#include "passes/passes.h"
#include "passes/quantizer/statistics.h"
#include "support/progress.h"
#include "support/text.h"
#include "target/target.h"
#include "tenon/compiler.h"

namespace tenon::driver {

enum class Executor : uint8_t { Aot, Vm, Interpreter };

/// By a kernel's key, the parameters that its calls take in rotation.
using Plan = std::map<std::string, std::vector<Parameters>>;

/// The user's `Options`, validated and with every name looked up.
struct Settings {
  /// `model` is empty for a model that comes from no file. `more_backends` come after those that
  /// `options` names.
  Settings(Options options, const std::filesystem::path& model,
           const offload::Backends& more_backends = {});

  /// Whether an optional pass runs.
  bool is_on(std::string_view pass) const;
  /// The best variant. All the variants have its platform and its device.
  const Target& target() const { return variants[0]; }
  /// The names of the variants, with commas between them.
  std::string target_names() const;
  /// Looks the variants up again, for a model that has tensors of 8-bit integers.
  void expect_bytes() {
    variants = find_variants(requested_target, {precisions, true}, requested_platform);
  }
  /// Adapts the settings to a language model, or refuses them.
  void expect_language();

  /// The absolute path of the model's file, if it has one.
  std::filesystem::path model;
  Bindings bindings;
  /// The prefix of the artefact's C symbols.
  std::string name;
  /// The 16-bit floats in which products may run. Each variant takes its fastest, or float32.
  std::vector<DType> precisions;
  std::string requested_target;
  std::string requested_platform;
  Variants variants;
  int opt_level;
  std::vector<std::string> disabled_passes;
  Executor executor;
  /// The format to store weights in, where it is not the model's.
  std::optional<WeightFormat> weights;
  /// Whether layers are to multiply int8, and what samples have shown of their inputs, if anything.
  bool quantizes;
  std::shared_ptr<quantizer::Calibration> calibration;
  /// Whether the floats that multiply block-quantised weights may be rounded to int8.
  bool rounds_activations;
  bool is_for_language = false;
  /// For each input that a session feeds, the output that it takes from the last run.
  std::map<std::string, std::string> state;
  /// The name of the mask whose zeros are to cost nothing, or empty.
  std::string padding;
  /// The back ends, by priority.
  offload::Backends backends;
  /// Parameters that are set by hand, by the name of a node or the key of a kernel.
  std::map<std::string, Parameters> parameters;
  std::optional<TuningLog> log;
  Notify warn;
  Notify inform;

  // Tenon's own tools set the rest.

  /// The tuner's candidates. They take the place of `parameters` and `log`.
  std::optional<Plan> plan;
  /// Whether the first entry, still in floats, also gives the outputs that `calibration` takes.
  bool observes = false;
  /// Whether the artefact records the time of each kernel.
  bool profile = false;
  /// Whether a kernel that reaches outside a buffer faults. It is slow, and for tests.
  bool guard = false;
  /// Whether unseeded random numbers are drawn as if they had a seed, so that builds can be
  /// compared.
  bool seeds_all = false;
  Progress progress = [](std::string_view, int64_t, int64_t) {};
};

}  // namespace tenon::driver
