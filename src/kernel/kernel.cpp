#include "kernel/kernel.h"

#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon {

Exprs Nest::expressions() const {
  Exprs result;
  if (is_reduction()) result.push_back(term);
  for (const Write& write : writes) result.insert(result.end(), {write.position, write.value});
  return result;
}

Exprs Nest::loads() const {
  return filter(subexpressions(expressions()), [](const Expr& one) { return one.is(Kind::Load); });
}

void Nest::transform(const std::function<Expr(const Expr&)>& change) {
  if (is_reduction()) term = change(term);
  for (Write& write : writes) write = {write.buffer, change(write.position), change(write.value)};
}

Exprs Kernel::symbols() const {
  Exprs axes;
  Exprs used = map(buffers, &KernelBuffer::size);
  Exprs results;
  if (primitive) used = concat(used, primitive->symbols());
  for (const Shape& shape : shapes) used = concat(used, shape);
  for (const Stage& stage : stages) {
    if (stage.row.defined()) axes.push_back(stage.row);
    for (const Nest& nest : stage.nests) {
      axes = concat(axes, concat(nest.axes, nest.reduce_axes));
      used = concat(used, nest.expressions());
      results.push_back(nest.reduced);
    }
  }
  return filter(variables_in(concat(used, extents_of(axes))),
                [&](const Expr& one) { return !contains(axes, one) && !contains(results, one); });
}

}  // namespace tenon
