#pragma once

// Checks that many operators share. Each failure is a model error.

#include "graph/builder.h"

namespace tenon::ops {

/// The element types that an operator takes.
enum class Domain : uint8_t { Any, Number, Float, Integer, Bits, Boolean };

/// Requires that `inputs` have one type, which is in `domain`, and returns it.
DType common_type(const Builder& b, const Values& inputs, Domain domain = Domain::Any);

void require_rank_at_least(const Builder& b, Value value, int64_t least);

/// Converts an axis in `[-rank, rank)` to one that counts from the front.
int64_t normalize_axis(int64_t axis, int64_t rank);
/// Normalises each axis, and refuses one that is named twice.
Integers normalize_axes(const Integers& axes, int64_t rank);

}  // namespace tenon::ops
