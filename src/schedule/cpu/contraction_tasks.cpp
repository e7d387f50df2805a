#include "schedule/cpu/contraction_tasks.h"

#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// Steps to the next point of `extents` in row-major order, without dividing.
void advance(Exprs& coordinates, const Exprs& extents) {
  Expr carry = 1;
  for (size_t i = coordinates.size(); i-- > 1;) {
    const Expr next = coordinates[i] + carry;
    coordinates[i] = select(next < extents[i], next, 0);
    carry = select(next < extents[i], 0, 1);
  }
  coordinates[0] = coordinates[0] + carry;
}

}  // namespace

Expr ContractionTasks::m() const {
  return builder_.part ? builder_.part->count : product(extents_of(contraction_.rows));
}

void ContractionTasks::for_each(const Exprs& extents,
                                const std::function<void(const Task&, const Exprs&)>& body) {
  const Exprs batch = extents_of(contraction_.batch);
  const auto& part = builder_.part;
  builder_.tasks(part ? extents : concat(batch, extents), [&](const Exprs& point) {
    Exprs matrix = take(point, point.size() - extents.size());
    Expr first_row = 0;
    if (part) {
      const Expr rows = product(extents_of(contraction_.rows));
      const Expr number = b_.let_below("matrix", floor_div(part->first, rows), product(batch));
      matrix = unflatten(number, batch);
      first_row = b_.let("first_row", part->first - number * rows);
    }
    body({with({}, contraction_.batch, matrix), flatten(matrix, batch), first_row},
         drop(point, point.size() - extents.size()));
  });
}

void ContractionTasks::once_for_block(const Task& task, const Expr& block, const Expr& column_task,
                                      const loop::Builder::Emit& fill) {
  // In a chain, one thread takes all the columns in order.
  builder_.part ? b_.when(equal(column_task, 0), fill)
                : builder_.fill_once(task.matrix * m() + block, fill);
}

std::vector<Substitution> ContractionTasks::locate_rows(const Task& task, const Expr& first,
                                                        int count) {
  const Exprs extents = extents_of(contraction_.rows);
  Exprs coordinates = unflatten(task.first_row + first, extents);
  std::vector<Substitution> rows;
  for (int row = 0; row < count; ++row) {
    if (row > 0) advance(coordinates, extents);
    for (size_t i = 0; coordinates.size() > 1 && i < coordinates.size(); ++i)
      coordinates[i] = b_.let_below("row", coordinates[i], extents[i]);
    rows.push_back(with(task.at, contraction_.rows, coordinates));
  }
  return rows;
}

Substitution ContractionTasks::result_at(const Substitution& row, const Expr& column,
                                         const Expr& total) const {
  return with(row, {contraction_.column, nest_.reduced},
              {column, cast(nest_.reduced.type(), total)});
}

void ContractionTasks::write_row(const Task& task, const Expr& row, const Expr& first_column,
                                 const Expr& count, int buffer, const Expr& start) {
  const Substitution at = locate_rows(task, row, 1)[0];
  builder_.write_contiguous(nest_, count, [&](const Expr& column) {
    return result_at(at, first_column + column, b_.load(buffer, start + column));
  });
}

}  // namespace tenon::cpu
