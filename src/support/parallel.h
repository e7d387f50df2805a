#pragma once

#include <cstdint>
#include <functional>

namespace tenon {

/// The number of threads that the compiler itself may use.
int compiler_threads();

/// Calls `work` for each number below `count`, on several threads, which stop with the caller's
/// job. The first exception stops the others, and is rethrown.
void parallel_for(int64_t count, const std::function<void(int64_t)>& work);

}  // namespace tenon
