#pragma once

#include "kernel/fused.h"

namespace tenon {

/// When a call is a matrix product of one row, as in a decoder's step, or of one for each of a few
/// heads. False if it is no product, or if that case is too unlikely or too small to deserve a
/// kernel of its own.
Expr has_single_row(const KernelCall& call);

/// Gives each product with a symbolic number of rows a second kernel, for just one. That is bound
/// by memory and not by arithmetic, and packing a factor for it would take longer than the product.
void specialize_single_rows(FusedGraph& fused);

}  // namespace tenon
