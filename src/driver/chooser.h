#pragma once

#include "driver/options.h"
#include "driver/workload.h"
#include "graph/origin.h"

namespace tenon::driver {

/// The parameter that sets the width of packed weights.
constexpr const char* kPackingParameter = "vectors";

/// A tuning task: one call of a kernel, as whoever sets its parameters sees it.
struct Task {
  Kernel kernel;
  Origins origins;
  Target target;
  Numerics numerics;
  /// Identifies the workload in a tuning log; see `driver/workload.h`.
  std::string key = workload_key(kernel, numerics);
  /// What the chooser has given it.
  Parameters parameters = {};

  /// Makes the template's decisions, and returns its name. It writes no loops, and so is quick.
  std::string decide(Decider& decider) const {
    return decide_kernel(kernel, target, numerics, decider);
  }

  /// For a GEMV kernel, returns the task for any number of rows, whose packed weights it may share.
  std::optional<Task> general() const {
    if (kernel.general == nullptr) return std::nullopt;
    return Task{*kernel.general, origins, target, numerics};
  }
};

/// Gives each kernel call of one build its parameters: those of the tuner's plan, or those set by
/// hand, or a log's. Whatever is left out gets its default.
class Chooser {
 public:
  explicit Chooser(const Settings& settings);

  Parameters choose(Task task);
  /// Refuses parameters that no kernel took, and reports how the log matched. Returns every task.
  std::vector<Task> finish() &&;

 private:
  Parameters look_up(const Task& task);
  std::optional<Parameters> by_hand(const Task& task);
  Parameters from_log(const Task& task);
  void report_on_log() const;

  const Settings& settings_;
  std::vector<Task> tasks_;
  /// By key, how many calls have been answered.
  std::map<std::string, size_t> calls_;
  /// For each name in `Settings::parameters` that no kernel has taken so far, the reason.
  std::map<std::string, std::string> unused_;
  /// By key and target, the records of the log that were applied, and whether each has parameters.
  std::map<std::pair<std::string, std::string>, bool> matched_;
  /// By key, why the log's parameters are illegal.
  std::map<std::string, std::string> misfits_;
};

}  // namespace tenon::driver
