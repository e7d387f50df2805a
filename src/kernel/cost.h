#pragma once

// What a kernel costs as its formulas are written, whichever way it is scheduled.

#include "kernel/kernel.h"

namespace tenon {

/// Counts the arithmetic on elements. A multiply-add counts twice, and a function such as exp a
/// dozen times.
Expr count_operations(const Kernel& kernel);
int64_t count_operations(const Exprs& exprs);
/// Counts the bytes of the arguments that are read or written, each once.
Expr count_bytes(const Kernel& kernel);
/// Whether one task may take far longer than a pass over the kernel's buffers: a large sort, NMS's
/// sweep, or a reduction over a tensor that is never stored, such as all pairs of two vectors.
bool may_have_long_tasks(const Kernel& kernel);

}  // namespace tenon
