#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// The determinant of each matrix in x `[..., n, n]`. It may build a loop, so no operator's
/// `define` may call it.
Value determinant(Builder& b, Value x);

}  // namespace tenon::ops
