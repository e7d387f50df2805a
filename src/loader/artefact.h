#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "loader/artefact_file.h"
#include "runtime/abi.h"

namespace tenon {

/// An artefact that is loaded into this process. All such artefacts share one pool of threads.
class Artefact {
 public:
  /// `name` is the prefix of the artefact's symbols. An imported model's only entry has an empty
  /// name, and a language model has none. With 0 threads, it uses all the CPUs that the process
  /// may.
  Artefact(const ArtefactFile& file, const std::string& name,
           const std::vector<std::string>& entries, int threads, int (*should_stop)(TenonContext*));
  ~Artefact();
  Artefact(const Artefact&) = delete;
  Artefact& operator=(const Artefact&) = delete;

  /// Fills in zeroed outputs. Several threads may call it at once. A variant for sessions returns
  /// its `BadInput`. Any other failure throws.
  runtime::Status run(size_t entry, const DLTensor* inputs, DLTensor* outputs,
                      runtime::Variant variant = runtime::Variant::Plain);
  /// Finds a function of the C API, by its name without the prefix.
  template <typename Function>
  Function* find(std::string_view name) const {
    return reinterpret_cast<Function*>(find_symbol(name));
  }
  /// Calls `function` with a context of its own. A status other than `tolerated` and success
  /// throws.
  runtime::Status call(const std::function<int(TenonContext*)>& function,
                       runtime::Status tolerated = runtime::Success);
  /// Returns the bytes of the last run's `runtime::Event`s. It must be compiled for profiling.
  std::string events();
  /// Returns a function that frees an output on a device. The function keeps the library loaded,
  /// but none of its contexts.
  std::function<void(DLTensor&)> releaser() const {
    return [library = library_, release = release_](DLTensor& output) { release(&output); };
  }

 private:
  using Run = int(TenonContext*, const DLTensor*, DLTensor*);

  struct IdleContext {
    TenonContext* context;
    /// The value of `returns_` when it became idle.
    int64_t since;
  };

  void* find_symbol(std::string_view name) const;
  /// Returns the idle context that ran last, or else a new one.
  TenonContext* take_context();
  /// Makes a context idle. It may destroy another that has been idle for hundreds of runs, so that
  /// a burst of concurrent runs does not keep its memory for good.
  void keep_context(TenonContext* context);

  std::shared_ptr<void> library_;
  std::string name_;
  TenonOptions options_;
  int (*create_)(const TenonOptions*,
                 TenonContext**) = find<int(const TenonOptions*, TenonContext**)>("create");
  /// For each entry, its function for each `runtime::Variant`, or null where it has none.
  std::vector<std::array<Run*, 3>> entries_;
  decltype(tenon_release)* release_ = find<decltype(tenon_release)>("release");
  decltype(tenon_error)* error_ = find<decltype(tenon_error)>("error");
  decltype(tenon_destroy)* destroy_ = find<decltype(tenon_destroy)>("destroy");

  std::deque<IdleContext> idle_;
  int64_t returns_ = 0;
  /// All the contexts share this counter, so seeded random numbers form one sequence.
  int64_t run_count_ = 0;
};

}  // namespace tenon
