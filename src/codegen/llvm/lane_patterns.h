#pragma once

// How tests and positions change from lane to lane, which decides the instructions for a load.

#include "expr/expr.h"
#include "support/tensor.h"

namespace tenon::codegen {

/// Whether a test changes at most once as `lane` grows.
bool is_threshold(const Expr& test, const Expr& lane);

/// For a load that is contiguous between two edges, as a reflecting pad's is: a guard that takes
/// the contiguous load there. Undefined for any other load.
Expr split_at_edges(const Expr& access, const Expr& lane);

/// A few contiguous pieces of memory that hold the elements of all lanes, and reach no further than
/// the first and the last of those.
struct Neighbourhood {
  int64_t piece_length;
  /// Where the pieces start, from the element of lane 0.
  Integers starts;
  /// Where each lane's element lies when the pieces are joined.
  std::vector<int> sources;
};

/// Finds one for a small stride, a reversal or an upsampling.
std::optional<Neighbourhood> find_neighbourhood(const Expr& position, const Expr& lane,
                                                int64_t lanes);

}  // namespace tenon::codegen
