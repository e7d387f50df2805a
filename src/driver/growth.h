#pragma once

#include "kernel/fused.h"

namespace tenon::driver {

/// Decides which kernels may store their weights in a form that is several times as large. In a
/// large model only those with the smallest weights may, so that it still fits in memory.
class GrowthLimit {
 public:
  explicit GrowthLimit(const FusedModule& module);

  bool allows(const Kernel& kernel) const;

 private:
  /// The size in bytes of the smallest constant that may not grow.
  int64_t too_large_ = INT64_MAX;
};

}  // namespace tenon::driver
