#pragma once

#include "kernel/classify.h"
#include "target/target.h"

namespace tenon {

/// A product of floats and constant codes of up to 8 bits, in which each group of neighbours along
/// K has a scale of its own. Language models store their weights so.
struct BlockProduct {
  /// The reduction axes that count the groups, and the one along a group.
  Exprs group_axes;
  Expr within;
  /// The bits that a packed code takes, and the code that 0 stands for.
  int bits;
  int64_t lowest;
};

/// A group's length is a multiple of this.
constexpr int64_t kGroupStep = 16;

std::optional<BlockProduct> as_block_product(const Kernel& kernel, const Stage& stage);

/// The bits and the lowest code for a buffer of codes in groups of `length`.
std::pair<int, int64_t> code_storage(const KernelBuffer& buffer, int64_t length);

/// The target's instruction that sums four products of bytes in each lane, or null.
const MatrixInstruction* find_byte_instruction(const Target& target);

}  // namespace tenon
