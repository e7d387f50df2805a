#pragma once

#include "expr/walk.h"
#include "kernel/classify.h"

namespace tenon {

/// Gives a nest the fewest axes for which its positions stay linear: drops axes of extent 1, splits
/// those that reshapes divide, and merges neighbours that are only used together. Points keep their
/// order. A reduction's longest contiguous axis goes last.
void simplify_axes(Nest& nest);

/// Removes the nest's first `count` axes, and computes them from the flat index `position`.
void bind_axes(Nest& nest, size_t count, const Expr& position);

/// Merges into a contraction's N axis the axes before it on which only a constant `rhs` depends.
/// That operand is packed, so its positions need not be linear.
void merge_columns(Nest& nest, const IsConstant& is_constant);

/// Reindexes a grouped convolution's `nest` with one last axis that runs through the outputs of all
/// the groups. Returns the old group and column in terms of that axis.
Substitution join_group_axis(Nest& nest, const Contraction& contraction);

/// LLVM's time grows faster than a kernel's size, so a concatenation of more pieces than this has a
/// kernel for each.
constexpr size_t kMostPiecesInAKernel = 64;

/// Splits a concatenation along one axis into a nest for each of its inputs. Their sizes must be
/// constant, unless there are too many for one kernel. Gives no nests for anything else.
std::vector<Nest> split_at_joins(const Nest& nest);

}  // namespace tenon
