#pragma once

namespace tenon::runtime {

/// The CPUs in the affinity mask, or fewer if the control group's quota is less.
int usable_cpu_count();

}  // namespace tenon::runtime
