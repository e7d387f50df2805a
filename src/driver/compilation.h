#pragma once

#include "driver/call_graph.h"
#include "driver/description.h"
#include "driver/emitters.h"

namespace tenon::driver {

/// A module and its settings. The C++ API and Python both compile through this class.
///
/// Each member runs the pipeline afresh, as far as it needs to. Call them within a job.
class Compilation {
 public:
  Compilation(Module module, Settings settings);

  Settings& settings() { return settings_; }

  /// Returns the inputs and outputs as JSON, in the form of an artefact's description.
  std::string signature() const { return describe(module_, settings_); }
  /// Prints one of the stages graph, offload, formulas, fused, host, bytecode, loops, llvm, asm and
  /// source.
  std::string show(std::string_view stage) const;
  /// Returns the optimised formulas, which the interpreter runs.
  Module formulas() const;
  /// Returns the kernel calls of the best variant; see `driver/call_graph.h`.
  std::string call_graph() const { return call_graph_of(schedule().best()); }
  /// Returns a task for each kernel call of each variant.
  std::vector<Task> tasks() const { return schedule(true).tasks; }
  std::vector<KernelInfo> kernels() const;

  /// The graph of the first entry, for `list_values` and `expose_values`.
  Graph& graph() { return module_.entries[0].graph; }

  /// Refuses, before the work of building, a path that cannot or must not be written.
  void check_output(const std::filesystem::path& path) const;
  /// Writes the artefact's contents to an empty file.
  Built build(int descriptor) const;

 private:
  Module lower(offload::Offloader& offloader, bool for_sessions) const;
  /// With `lists_tasks`, the result has its tasks even if every kernel takes its defaults.
  Scheduled schedule(bool lists_tasks = false) const;

  Module module_;
  Settings settings_;
};

}  // namespace tenon::driver
