#pragma once

#include "lang/syntax.h"

namespace tenon::lang {

/// Refuses patterns that miss a case, which it names, or of which one can never be reached.
void check_coverage(const std::vector<const Pattern*>& patterns, const Position& at);

/// A row of patterns, for when the value in `column` has the form of `head`: its parts take that
/// column's place. Nothing if the row cannot match such a value.
using Row = std::vector<const Pattern*>;
std::optional<Row> narrow_row(const Row& row, size_t column, const Pattern& head);

inline bool matches_anything(const Pattern* pattern) {
  return pattern->kind == Pattern::Kind::Any || pattern->kind == Pattern::Kind::Name;
}

/// The first pattern of each form in a column.
Row heads_in(const std::vector<Row>& rows, size_t column);

}  // namespace tenon::lang
