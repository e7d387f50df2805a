#pragma once

// The stages between a module and its programs, in order. Each returns its IR.

#include "driver/chooser.h"
#include "host/program.h"
#include "host/weights.h"
#include "kernel/fused.h"
#include "offload/offload.h"
#include "support/error.h"
#include "support/job.h"

namespace tenon::driver {

/// Rewrites the graphs of operators.
Module simplify_graphs(Module module, const Settings& settings);
/// Hands regions to the back ends, if there are any.
Module offload_regions(Module module, const Settings& settings, offload::Offloader& offloader);
/// Expands the operators into formulas, and optimises those. With `for_sessions` it may add
/// entries.
Module lower_to_formulas(Module module, const Settings& settings, bool for_sessions);
/// Groups the formulas into kernels.
FusedModule fuse_kernels(Module module, const Settings& settings, const Target& target);
/// Gives each kernel loops, and each tensor a place. With no `chooser`, kernels take their
/// defaults.
host::Program schedule_kernels(FusedModule fused, const Settings& settings, const Target& target,
                               host::Weights& weights, Chooser* chooser);

/// The passes that can be disabled, in the order that they run.
const std::vector<std::string_view>& optional_passes();

/// Runs one step of a compilation. It reports progress, and names the step in an internal error.
template <typename Step>
auto run_step(const Settings& settings, std::string_view name, const Step& step) {
  check_stop();
  settings.progress(name, 0, 1);
  try {
    return run_activity(text("compiling the model, in the step '{}'", name), step);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Internal) throw;
    throw error.within(text("a bug in Tenon's step '{}'", name));
  }
}

}  // namespace tenon::driver
