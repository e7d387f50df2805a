#pragma once

#include <cstdint>
#include <functional>

namespace tenon {

/// How many threads the compiler's own work may use.
int compiler_threads();

/// Calls `work` for each number below `count`, on several threads. Rethrows one of its exceptions.
void parallel_for(int64_t count, const std::function<void(int64_t)>& work);

}  // namespace tenon
