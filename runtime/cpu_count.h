#pragma once

namespace tenon::runtime {

/// The CPUs in the affinity mask, or fewer if the quota is less.
int usable_cpu_count();

/// The least quota of the process's control group and of those above it, in whole CPUs and at
/// least 1, or 0 if there is none. `/proc` and `/sys` are looked for under `root`.
long cpu_quota(const char* root);

}  // namespace tenon::runtime
