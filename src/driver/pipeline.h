#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen/llvm/linker.h"
#include "codegen/source/backend.h"
#include "driver/task.h"
#include "graph/module.h"
#include "offload/backend.h"
#include "support/progress.h"

namespace tenon {

struct CompileOptions {
  /// The prefix of the artefact's C symbols.
  std::string name = "model";
  std::string target = "host";
  int opt_level = 2;
  std::vector<std::string> disabled_passes;
  /// For each input that a session feeds, the output that it takes from the last run.
  std::map<std::string, std::string> state;
  /// The format to store weights in, and the type to multiply in. Empty for the model's own.
  std::string weights;
  std::string precision;
  /// By priority.
  offload::Backends backends;
  /// If set, it is asked about each task in turn.
  std::function<Parameters(Task)> parameters;
  /// Whether the VM runs the host program, which otherwise becomes native code.
  bool vm = false;
  /// Whether the artefact records the time of each kernel.
  bool profile = false;
  /// For tests: whether a kernel that reaches outside a buffer faults. It is slow.
  bool guard = false;
  /// For comparing builds: whether random numbers with no seed are drawn as if they had one.
  bool seeds_all = false;
  Progress progress = [](std::string_view, int64_t, int64_t) {};
};

/// A file's stem, made into a name for its model.
std::string default_name(std::string_view stem);

/// The passes that can be disabled, in the order that they run.
std::vector<std::string_view> optional_passes();

/// Whether the target can multiply in the precision that is asked for, if one is.
bool has_precision(const CompileOptions& options);

/// What is known of an artefact beside its file.
struct Compiled {
  /// If it is for profiling.
  std::string outline;
  /// Of a library.
  codegen::Objects objects = {};
  /// Of C source.
  source::Needs needs = {};
};

/// Writes a shared library, or C source less its header, to an empty file.
Compiled compile(Module module, const CompileOptions& options, int descriptor);

/// The model as text at one of the stages graph, offload, formulas, fused, host, bytecode, loops,
/// llvm, asm and source.
std::string show(Module module, const CompileOptions& options, std::string_view stage);

/// The calls of kernels that `compile` would make for its best variant; see `driver/outline.h`.
std::string outline(Module module, const CompileOptions& options);

/// The module of formulas that `compile` would make kernels of.
Module optimize(Module module, const CompileOptions& options);

}  // namespace tenon
