#include "kernel/classify.h"

#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon {

std::optional<Contraction> as_contraction(const Nest& nest, const IsConstant& is_constant) {
  if (nest.reduce_axes.empty() || nest.axes.empty()) return std::nullopt;
  const auto factors = contraction_factors(nest.reducer, nest.term);
  if (!factors) return std::nullopt;
  Contraction result{factors->first, factors->second, {}, {}, nest.axes.back()};
  if (depends_on(result.lhs, result.column)) std::swap(result.lhs, result.rhs);
  if (depends_on(result.lhs, result.column) || !depends_on(result.rhs, result.column))
    return std::nullopt;
  for (const Expr& one : take(nest.axes, nest.axes.size() - 1)) {
    (depends_on(result.rhs, one) ? result.batch : result.rows).push_back(one);
  }
  if (result.rows.empty() && !is_constant(load_of(result.rhs).source())) return std::nullopt;
  return result;
}

std::optional<Contraction> as_contraction(const Kernel& kernel, const Stage& stage) {
  if (stage.row.defined() || !stage.may_pack) return std::nullopt;
  return as_contraction(stage.nests[0], [&](int buffer) { return kernel.is_constant(buffer); });
}

bool multiplies_narrow_integers(const Contraction& contraction) {
  const auto is_narrow_integer = [](const Expr& factor) {
    return factor.type() == DType::Int32 && factor.is(Kind::Cast) &&
           factor.operand(0).type() != DType::UInt16;
  };
  return is_narrow_integer(contraction.lhs) && is_narrow_integer(contraction.rhs);
}

bool reduces_along_rows(const Nest& nest) {
  constexpr int64_t kShortestRow = 8;
  if (nest.reduce_axes.empty()) return false;
  const Expr& innermost = nest.reduce_axes.back();
  const auto moves_by_one = [&](const Expr& one) {
    return std::ranges::any_of(loads_in(nest.term), [&](const Expr& access) {
      return stride_along(access.operand(0), one) == Expr(1);
    });
  };
  if (innermost.extent().bounds().high < kShortestRow || !moves_by_one(innermost)) return false;
  const auto is_regular_along = [&](const Expr& one) {
    return std::ranges::all_of(loads_in(nest.term), [&](const Expr& access) {
      const auto stride = stride_along(access.operand(0), one);
      return stride == Expr(0) || stride == Expr(1);
    });
  };
  if (!nest.axes.empty() && !is_regular_along(innermost) && is_regular_along(nest.axes.back()))
    return false;
  // A window over the last axis is contiguous both ways, and cheaper to vectorise across outputs.
  return nest.axes.empty() || !moves_by_one(nest.axes.back()) ||
         innermost.extent().bounds().high > nest.axes.back().extent().bounds().high;
}

}  // namespace tenon
