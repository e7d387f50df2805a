#pragma once

// Exhaustiveness and redundancy checks for patterns, by the usefulness algorithm of Maranget,
// "Warnings for pattern matching" (2007).

#include "lang/syntax.h"

namespace tenon::lang {

/// Refuses patterns that miss a case, naming the case, or that include an unreachable pattern.
void check_coverage(const std::vector<const Pattern*>& patterns, const Position& at);

/// One row of the pattern matrix.
using Row = std::vector<const Pattern*>;
/// Specialises a row to values whose `column` has the constructor of `head`, by replacing that
/// column with its sub-patterns. Returns nothing if the row cannot match such a value.
std::optional<Row> specialize_row(const Row& row, size_t column, const Pattern& head);

inline bool matches_anything(const Pattern* pattern) {
  return pattern->kind == Pattern::Kind::Any || pattern->kind == Pattern::Kind::Name;
}

/// The first pattern for each distinct constructor in a column.
Row heads_in(const std::vector<Row>& rows, size_t column);

}  // namespace tenon::lang
