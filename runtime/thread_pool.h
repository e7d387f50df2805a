#pragma once

#include "tenon/runtime.h"

namespace tenon::runtime {

constexpr int kMostThreads = 256;

/// Returns null if there is no memory. Workers start when they are first needed. Callers that
/// use the pool at the same time share them.
TenonPool* create_thread_pool();
/// Joins the workers.
void destroy_thread_pool(TenonPool* pool);

}  // namespace tenon::runtime
