#pragma once

namespace tenon::runtime {

/// The least CPU quota of the process's control group and of those above it, rounded down but at
/// least 1. It is 0 if there is no quota. `/proc` and `/sys` are looked for under `root`.
long cpu_quota(const char* root);

}  // namespace tenon::runtime
