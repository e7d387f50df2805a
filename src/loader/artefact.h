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

/// An artefact that is loaded into this process. All such artefacts share one pool of threads.
class Artefact {
 public:
  /// `name` is the prefix of the artefact's symbols. An imported model's only entry has an empty
  /// name. With 0 threads, it uses all the CPUs that the process may.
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
  /// Returns the events of the run that ended last. The artefact must be compiled for profiling.
  std::vector<runtime::Event> events();
  /// Returns a function that frees an output on a device. The function keeps the library loaded,
  /// but none of its contexts.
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
  /// All the contexts share this counter, so seeded random numbers form one sequence.
  int64_t run_count_ = 0;
};

}  // namespace tenon
