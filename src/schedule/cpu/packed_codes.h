#pragma once

#include "kernel/block_product.h"
#include "schedule/cpu/templates.h"

namespace tenon::cpu {

/// A matrix of codes of 4, 5, 6 or 8 bits, packed with no bit to spare. All targets pack it alike.
///
/// Codes are stored without a sign, as their distance from the lowest. The low four bits, or all
/// eight, form one plane, and any others a second. A plane is `[panel][group][word][column]`, of
/// 32-bit words. A k step is four neighbours along K, which take the same bits of a word's four
/// bytes, so that a shift and a mask give the operand of a dot instruction.
class PackedCodes {
 public:
  static constexpr int kPanelWidth = 16;
  static constexpr int kStepLength = 4;

  struct Shape {
    int64_t columns;
    int64_t groups;
    int64_t group_length;
    int bits;
    int64_t lowest;
  };

  /// Gives the code of a column at a position along K.
  using Code = std::function<Expr(const Expr& column, const Expr& group, const Expr& within)>;

  PackedCodes(ScheduleBuilder& builder, const Shape& shape, const Code& code);

  /// Adds a view of each plane's words, from the start of `panel`.
  std::vector<int> panel(const Expr& panel) const;
  /// The word of such a panel that has the four stored codes of one k step.
  Expr k_step(const std::vector<int>& panel, const Expr& group, int step, const Expr& column) const;
  /// Prefetches the words of a group, which may lie beyond the panel.
  void prefetch(const std::vector<int>& panel, const Expr& group, int level) const;
  /// One code, as an int32.
  Expr code(const Expr& column, const Expr& k) const;

 private:
  struct Plane {
    int buffer;
    /// The plane has this many bits of each code, from `first_bit` on.
    int first_bit;
    int bits;
    /// The words of one column in a group.
    int64_t words;

    int steps_in_word() const { return 8 / bits; }
  };

  loop::Builder& b_;
  Shape shape_;
  std::vector<Plane> planes_;
};

}  // namespace tenon::cpu
