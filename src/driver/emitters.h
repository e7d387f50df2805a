#pragma once

// The last stage, which turns scheduled programs into an artefact. All that the driver does
// differently for a CPU, a GPU and C source is in an `Emitter`.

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
  std::vector<ChosenTask> tasks = {};

  const host::Program& best() const { return variants[0].program; }
};

/// What a build knows beside the contents that it wrote.
struct Built {
  /// Writes the artefact and its header. `contents` is the file that the build wrote to.
  void save(int contents, const std::filesystem::path& path) const;

  std::string description;
  /// A library keeps its object files, from which a static library is linked.
  std::optional<codegen::Objects> objects = {};
  /// C source has these two instead: its memory, and the prefix of its symbols.
  source::Needs needs = {};
  std::string prefix = {};
  /// A build for profiling has its call graph; see `driver/call_graph.h`.
  std::string call_graph = {};
  /// The key of each task, if parameters were chosen.
  std::vector<std::string> keys = {};
};

struct Emitter {
  host::Memory memory;
  /// Whether chains and Winograd convolutions are allowed. Both need more memory.
  bool trades_memory_for_speed;
  /// Whether a session's caches can grow in place.
  bool appends_in_place;
  /// The stages that have no listing, and the message that says so.
  std::vector<std::string_view> missing_stages;
  std::string_view missing_message;

  /// Refuses a module or settings that it cannot emit.
  void (*check)(const Module&, const Settings&);
  /// Prints the stage llvm, asm or source.
  std::string (*print)(const Scheduled&, const Settings&, std::string_view stage);
  /// Writes a shared library, or C source less its header, to an empty file.
  Built (*emit)(const Scheduled&, const Settings&, int descriptor);
};

const Emitter& emitter_for(const Target& target);

}  // namespace tenon::driver
