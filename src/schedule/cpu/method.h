#pragma once

#include "schedule/cpu/left_rows.h"
#include "schedule/cpu/tile.h"

namespace tenon::cpu {

/// What a dot instruction needs that is really a few.
constexpr int kTemporariesOfASequence = 2;

/// How a contraction's factors are stored and multiplied. At each step of a tile, a lane holds one
/// word of the right factor.
struct Method {
  /// Gives the right factor's element at a place along a run.
  using Elements = std::function<Expr(const Expr& place)>;

  LeftRows left;
  Expr right;
  Arithmetic arithmetic;
  /// The type of the tile's totals.
  DType total = arithmetic.sum;
  /// So many elements along the depth take so many steps. One of the two is 1.
  int elements = 1;
  int steps = 1;
  std::function<Expr(const Elements& element, const Expr& step)> word =
      [](const Elements& element, const Expr& step) { return element(step); };
  /// What a turn reads of the left factor's memory, if not one element.
  std::optional<DType> left_word = {};
  /// The vector registers that it needs beyond those of a plain product.
  int temporaries = 0;
  /// If set, the left factor is not read in place, but staged as these elements.
  std::function<Expr(const Expr&)> convert = {};

  // Where one of the rest is set, each run has sums of its own, which are then added to the totals.

  /// Of the right factor's codes, and the same throughout a run. Either may be undefined.
  Expr zero = {};
  Expr scale = {};
  /// If not 0, each run of the left factor is scaled to reach this before it is converted.
  double peak = 0;
  /// With a peak: the code of the element at a place in a word, for a row that stays in floats.
  std::function<Expr(const Expr& word, int place)> code_in = {};
  /// If not 0, the sums of a longer run would overflow.
  int64_t longest_run = 0;

  DType word_type() const {
    return word([&](const Expr&) { return right; }, 0).type();
  }
  bool has_parameters() const { return zero.defined() || scale.defined(); }
  bool settles_runs() const { return has_parameters() || longest_run > 0; }
};

/// The fastest that the target has. All are exact for integers.
Method choose_method(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction);

/// Some integers of `bits` each as one word, with the first lowest.
Expr join_bits(const Exprs& parts, int bits);
/// Of a dot instruction.
Arithmetic arithmetic_of(Instruction instruction);

}  // namespace tenon::cpu
