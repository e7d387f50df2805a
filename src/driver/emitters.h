#pragma once

// The last stage, which turns scheduled programs into an artefact. That is a library for a CPU
// or a GPU, or C source.

#include "codegen/llvm/backend.h"
#include "codegen/source/backend.h"
#include "driver/pipeline.h"

namespace tenon::driver {

/// A module with a program for each variant.
struct Scheduled {
  offload::Offloader offloader;
  /// The artefact's description, as JSON.
  std::string description = {};
  std::vector<codegen::Variant> variants = {};
  host::Weights weights = {};
  /// The tasks of all the variants, if parameters were chosen.
  std::vector<Task> tasks = {};

  const host::Program& best() const { return variants[0].program; }
};

/// What a build knows beside the contents that it wrote.
struct Built {
  /// Writes the artefact and its header. `contents` is the file that the build wrote to.
  void save(int contents, const std::filesystem::path& path) const;

  std::string description;
  /// A library keeps its object files, from which a static or foreign one is linked.
  std::optional<codegen::Objects> objects = {};
  /// C source has these two instead: its memory, and the prefix of its symbols.
  source::Needs needs = {};
  std::string prefix = {};
  /// A build for profiling has its call graph; see `driver/call_graph.h`.
  std::string call_graph = {};
  /// The key of each task, if parameters were chosen.
  std::vector<std::string> keys = {};
};

/// Refuses a module or settings that the target cannot have.
void check_target(const Module& module, const Settings& settings);
/// Refuses a stage for which the target has no listing.
void check_stage(const Target& target, std::string_view stage);

/// Prints the stage llvm, asm or source.
std::string print_code(const Scheduled& scheduled, const Settings& settings,
                       std::string_view stage);
/// Writes to an empty file what `write_contents` does, or C source less its header.
Built emit(const Scheduled& scheduled, const Settings& settings, int descriptor);

}  // namespace tenon::driver
