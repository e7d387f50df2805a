#include "kernel/classify.h"

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon {

bool Contraction::has_scaled_codes() const {
  return lhs.type == DType::Float32 && lhs.scale.defined() && !lhs.is_padded() &&
         is_integer(lhs.view.type()) && byte_size(lhs.view.type()) == 1 && !rhs.zero.defined() &&
         rhs.view.type() == DType::Int8;
}

std::optional<Contraction> as_contraction(const Nest& nest, const IsConstant& is_constant) {
  if (nest.reduce_axes.empty() || nest.axes.empty()) return std::nullopt;
  const auto term = contraction_term(nest.term);
  if (!term) return std::nullopt;
  Contraction result{*term, {}, {}, nest.axes.back()};
  const auto varies = [](const Operand& operand, const Expr& one) {
    return depends_on(operand.value(), one);
  };
  if (varies(result.lhs, result.column)) std::swap(result.lhs, result.rhs);
  if (varies(result.lhs, result.column) || !varies(result.rhs, result.column)) return std::nullopt;
  for (const Expr& one : take(nest.axes, nest.axes.size() - 1))
    (varies(result.rhs, one) ? result.batch : result.rows).push_back(one);
  if (result.rows.empty() && !is_constant(result.rhs.load().source())) return std::nullopt;
  return result;
}

std::optional<Contraction> as_contraction(const Kernel& kernel, const Stage& stage) {
  if (stage.row.defined() || !stage.may_pack) return std::nullopt;
  return as_contraction(stage.nests[0], [&](int buffer) { return kernel.is_constant(buffer); });
}

bool is_long_enough_to_round(const Exprs& k_axes) {
  constexpr int64_t kShortest = 16;
  return product(extents_of(k_axes)).bounds().high >= kShortest;
}

bool reads_contiguously(const Nest& nest, const Expr& one) {
  return std::ranges::any_of(loads_in(nest.term), [&](const Expr& access) {
    return stride_along(access.operand(0), one) == Expr(1);
  });
}

bool reduces_along_rows(const Nest& nest) {
  constexpr int64_t kShortestRow = 8;
  if (nest.reduce_axes.empty()) return false;
  const Expr& innermost = nest.reduce_axes.back();
  if (innermost.extent().bounds().high < kShortestRow || !reads_contiguously(nest, innermost))
    return false;
  const auto is_regular_along = [&](const Expr& one) {
    return std::ranges::all_of(loads_in(nest.term), [&](const Expr& access) {
      const auto stride = stride_along(access.operand(0), one);
      return stride == Expr(0) || stride == Expr(1);
    });
  };
  if (!nest.axes.empty() && !is_regular_along(innermost) && is_regular_along(nest.axes.back()))
    return false;
  // A window over the last axis is contiguous both ways, and cheaper to vectorise across outputs.
  const auto is_window = [&](const Expr& access) {
    return depends_on_any(access, nest.reduce_axes) &&
           stride_along(access.operand(0), nest.axes.back()) == Expr(1);
  };
  if (nest.axes.empty() || std::ranges::none_of(loads_in(nest.term), is_window)) return true;
  const int64_t outputs = nest.axes.back().extent().bounds().high;
  return outputs < 2 * kShortestRow && innermost.extent().bounds().high > outputs;
}

}  // namespace tenon
