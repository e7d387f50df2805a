#pragma once

#include "host/program.h"

namespace tenon {

/// The flow of data between a program's calls of kernels, as JSON, for profiles and drawings.
///
/// `calls` lists them by number. Each has its `kernel`, its source `nodes`, its `task`, its `depth`
/// within branches, loops and functions, its `weight_bytes`, and what it `reads`. Each of those has
/// a `type`, with its axes as they are stored, and its sources: `calls` by number and `inputs` by
/// name. `outputs` are alike, and have a `name` too.
std::string outline_of(const host::Program& program);

}  // namespace tenon
