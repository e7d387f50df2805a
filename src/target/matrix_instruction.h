#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "expr/expr.h"

namespace tenon {

/// An instruction, or a short fixed sequence, that computes
/// `accumulator[m, n] += lhs[m, k] * rhs[k, n]`. Each is a row of the table in
/// `matrix_instruction.cpp`. Templates find a row by its operand types, never by its name.
struct MatrixInstruction {
  /// Where the operands lie in registers.
  enum class Layout : uint8_t {
    /// Lane j of a vector holds column j: its sum, and its k rhs elements with the first lowest.
    /// The k lhs elements are broadcast to every lane.
    Dot,
    /// Each byte lane holds 4 bits of one rhs column. They index a 16-byte table that 4 bits of two
    /// lhs rows have chosen, and whose entries hold a count for each row.
    NibbleTable,
    /// A vector holds 2 x 2 sums, row by row. The other two vectors hold k elements of each of the
    /// two rows, and of each of the two columns.
    Pairs,
    /// The operands lie in a matrix unit's tile registers, as `loop::TileProduct` describes.
    Tiles,
    /// The operands are spread over the 32 threads of a warp, as `loop::Mma` describes.
    Fragments,
  };

  /// What code generation emits. `f` and `g` stand for the row's `intrinsics`.
  enum class Lowering : uint8_t {
    MulAdd,         ///< `Kind::MulAdd`, which every back end has.
    Popcount,       ///< `Kind::PopCount` of `lhs ^ rhs`, which every back end has.
    MulAddFloat16,  ///< A fused multiply-add that rounds to float16.
    Accumulate,     ///< `f(accumulator, lhs, rhs)`
    Add,            ///< `accumulator + f(lhs, rhs)`
    AddTwoStages,   ///< `accumulator + g(f(lhs, rhs), ones)`
    AddWidened,     ///< `accumulator + f(lhs, rhs)` for each n lanes of a vector of any length.
    AddPairwise,    ///< `accumulator` plus the sums of neighbouring products, in plain LLVM IR.
    AddPopcount,    ///< `accumulator + popcount(lhs ^ rhs)`, on words of 32 bits.
  };

  /// A sequence of the kind `AddTwoStages` may be taken apart. Small products then add up in int16
  /// for several k steps, and share one second stage.
  enum class Stage : uint8_t {
    Whole,
    /// Adds the products to an accumulator that holds two int16 in each lane.
    Pairs,
    /// Adds the two int16 of each lane of the lhs to the accumulator. The rhs is not used.
    Widen,
  };

  /// The target that has the instruction, with the option that it needs, if any. An option alone
  /// stands for each target that has it.
  std::string_view target;
  /// The vendor's mnemonic, which listings print.
  std::string_view name;
  int m;
  int n;
  int k;
  /// Operands of type `Bool` are single bits, and their product is their XOR.
  DType lhs;
  DType rhs;
  DType accumulator;
  /// The issue cost of the whole sequence, on a core that starts two vector operations a cycle.
  /// It ranks the rows of one target, and is an estimate.
  double cycles;
  /// The vector registers that the sequence needs besides its operands.
  int temporaries;
  Lowering lowering;
  /// LLVM's names without `llvm.`, or for a GPU a function in the prelude of its dialect.
  std::array<std::string_view, 2> intrinsics = {};
  Layout layout = Layout::Dot;
  /// The result is exact only if every rhs element lies in this range.
  Interval rhs_range = {};
  /// If set, the feature of `runtime/cpu_features.cpp` that marks the processors on which `cycles`
  /// holds. On others, the instruction is slower than float32.
  const char* fast_only_with = nullptr;

  double cycles_per_product() const { return cycles / (m * n * k); }
  /// The neighbours along K that lie side by side in a column of the rhs.
  int k_pack() const { return layout == Layout::Tiles ? kTileWordBytes / byte_size(rhs) : k; }

  /// A row of an rhs tile has a word of this size for each column.
  static constexpr int kTileWordBytes = 4;
};

/// The operands that a template wants to multiply.
struct MatrixOperands {
  DType lhs;
  DType rhs;
  /// What is known of the rhs elements.
  Interval rhs_range = {};
  /// Set by a template whose data layout fixes how many elements along K one instruction takes.
  std::optional<int> k = {};

  /// Whether `instruction` multiplies these operands exactly. Integers may be widened for it.
  bool suit(const MatrixInstruction& instruction) const;
};

/// pmaddubsw saturates the sum of two products to int16. With weights in this range it never does.
constexpr Interval kUnsaturatedWeights{-64, 64};

/// The rows whose `target` is exactly this name. They live as long as the program.
std::vector<const MatrixInstruction*> matrix_instructions_of(std::string_view target);

}  // namespace tenon
