#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// The discrete Fourier transform `[..., n, 2]` of x `[..., n, 1 or 2]`. The last axis holds the
/// real and imaginary parts. The inverse divides by `n`. It may bind a symbol, so no operator's
/// `define` may call it.
Value fourier_transform(Builder& b, Value x, bool inverse);

}  // namespace tenon::ops
