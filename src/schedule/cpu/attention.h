#pragma once

// What the two forms of the attention template share. `attention.cpp` has the overview.

#include "graph/attention.h"
#include "schedule/cpu/templates.h"
#include "schedule/online_softmax.h"

namespace tenon::cpu {

/// A task's rows of one group, and its part of their keys.
struct AttentionTask {
  ScheduleBuilder& builder;
  const Attention& attention;
  Expr group;
  Expr first_row;
  Expr rows;
  Expr part;
  /// The keys from `begin` up to `end`.
  Expr begin;
  Expr end;
  /// Views of the group's keys and values.
  int keys;
  int values;

  /// The lanes of a vector along either width.
  int lanes_along_width() const;
  // Each `row` counts from the task's first.
  Expr query(const Expr& row, const Expr& element) const;
  /// The first key that a row sees or, for `side` 1, the end of them. It is an int32.
  Expr bound(const Expr& row, int side) const;
  /// The score of a product, where `key` is below `end`.
  Expr score(const Expr& product, const Expr& row, const Expr& key) const;
  void store_result(const Expr& row, const Expr& element, const Expr& value) const;
  /// Runs `body` for each block of up to `length` of the task's keys.
  void for_each_block(int64_t length,
                      const std::function<void(const Expr& first, const Expr& count)>& body) const;
};

/// With up to this many rows, vectors run along the width. With more, they run along the rows.
constexpr int64_t kMostRowsAlongWidth = 16;
/// The vectors of rows that a task has in the second case.
constexpr int kRowVectors = 3;

/// The largest divisor of `number` that is at most `limit`.
inline int divisor_within(int64_t number, int limit) {
  while (limit > 1 && number % limit != 0) --limit;
  return limit;
}

void attend_along_width(const AttentionTask& task);
void attend_along_rows(const AttentionTask& task);

}  // namespace tenon::cpu
