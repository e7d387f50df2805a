#pragma once

#include "host/program.h"

namespace tenon::driver {

/// Returns the flow of data between a program's kernel calls, as JSON, for profiles and drawings.
///
/// `calls` lists them by number. Each has its `kernel`, the labels of its `nodes`, its `task`, its
/// `depth` within branches, loops and functions, its `weight_bytes`, and what it `reads`. Each
/// tensor read has a `type`, with its axes as they are stored, and its sources: `calls` by number
/// and `inputs` by name. `outputs` are alike, and have a `name` too. A call also has the number of
/// its `tasks` at typical sizes, by the number of threads.
std::string call_graph_of(const host::Program& program);

}  // namespace tenon::driver
