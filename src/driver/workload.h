#pragma once

#include "schedule/schedule.h"

namespace tenon::driver {

/// Returns the key of a kernel in a tuning log: a digest of a description of its workload.
///
/// The description has the buffers, loop extents, expressions and allowed roundings. It uses no
/// name from the model, no printer and no enumerator's number, so none of those can orphan a log.
std::string workload_key(const Kernel& kernel, const Numerics& numerics);

}  // namespace tenon::driver
