#pragma once

#include <dlpack/dlpack.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "loader/artefact_file.h"
#include "loader/idle_contexts.h"
#include "runtime/abi.h"

namespace tenon {

/// An artefact, loaded into this process. All share one pool of threads.
class Artefact {
 public:
  /// `name` is the prefix of its symbols. An entry with no name is the model's only one. With 0
  /// threads, it uses the CPUs that the process may.
  Artefact(const ArtefactFile& file, const std::string& name,
           const std::vector<std::string>& entries, int threads, int (*should_stop)(TenonContext*));
  ~Artefact();
  Artefact(const Artefact&) = delete;
  Artefact& operator=(const Artefact&) = delete;

  /// Fills in zeroed outputs. Several threads may call it at once.
  void run(size_t entry, const DLTensor* inputs, DLTensor* outputs);
  /// Runs an entry's appending variant, which `runtime/session/session.h` describes. It returns
  /// false for a bad input, and throws on any other failure.
  bool append(size_t entry, const DLTensor* inputs, DLTensor* outputs);
  /// Of the run that ended last, if the artefact was compiled for profiling.
  std::vector<runtime::Event> events();
  /// Frees an output on a device. It keeps the library loaded, but none of its contexts.
  std::function<void(DLTensor&)> releaser() const {
    return [library = library_, release = release_](DLTensor& output) { release(&output); };
  }

 private:
  using Run = int (*)(TenonContext*, const DLTensor*, DLTensor*);

  /// Returns the status, and the message of a failure.
  std::pair<int, std::string> call(Run function, const DLTensor* inputs, DLTensor* outputs);
  TenonContext* take_context();
  void keep_context(TenonContext* context);

  std::shared_ptr<void> library_;
  std::string name_;
  TenonOptions options_;
  int (*create_)(const TenonOptions*, TenonContext**);
  std::vector<Run> entries_;
  /// Null for an entry that has no appending variant.
  std::vector<Run> appending_;
  void (*release_)(DLTensor*);
  const char* (*error_)(const TenonContext*);
  void (*destroy_)(TenonContext*);

  IdleContexts idle_;
  /// Its contexts share it, so seeded random numbers are one sequence, whichever of them runs.
  int64_t run_count_ = 0;
};

}  // namespace tenon
