// Gives a contraction further kernels, each for some values of its symbolic M.

#include <array>

#include "expr/estimate.h"
#include "expr/polynomial.h"
#include "expr/walk.h"
#include "kernel/axes.h"
#include "kernel/fuse.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// The constant factor of a size.
int64_t multiple_in(const Expr& size) {
  const Polynomial value(size);
  return value.terms().size() == 1 ? value.terms()[0].coefficient : 1;
}

/// Whether `rows` is `heads` times a symbolic count that is likely to be 1 at times. The pixels of
/// a strided convolution, whose count has a division, are not.
bool counts_tokens(const Expr& rows, int64_t heads) {
  const Polynomial count(rows);
  const auto is_plain = [&](const Polynomial::Term& term) {
    return std::abs(term.coefficient) == heads &&
           !contains(map(term.atoms, &Expr::kind), Kind::FloorDiv);
  };
  return !rows.is_constant() && (heads == 1 || count.terms().size() == 1) &&
         std::ranges::all_of(count.terms(), is_plain);
}

/// The condition on sizes under which a call has too few rows to expand its weights.
Expr has_few_rows(const KernelCall& call) {
  const Kernel& kernel = call.kernel;
  if (kernel.stages.size() != 1 || !kernel.stages[0].expands_weights) return boolean(false);
  const Contraction contraction = as_contraction(kernel, kernel.stages[0]).value();
  const Expr rows = product(extents_of(contraction.rows));
  return !contraction.lhs.is_padded() && counts_tokens(rows, 1) ? rows < kRowsToExpandWeights
                                                                : boolean(false);
}

KernelCall for_few_rows(KernelCall call, const Expr& condition) {
  call.kernel.general = std::make_shared<Kernel>(call.kernel);
  call.kernel.stages[0].expands_weights = false;
  call.condition = condition;
  return call;
}

KernelCall as_gemv(const KernelCall& general, const Expr& condition) {
  KernelCall call = for_few_rows(general, condition);
  Stage& stage = call.kernel.stages[0];
  const Exprs rows = as_contraction(call.kernel, stage).value().rows;
  Nest& nest = stage.nests[0];
  const Exprs few =
      map(rows, [](const Expr& one) { return axis(one.name(), multiple_in(one.extent())); });
  nest.axes = map(nest.axes, [&](const Expr& one) { return substitute(one, rows, few); });
  std::erase_if(nest.axes,
                [&](const Expr& one) { return contains(few, one) && one.extent() == 1; });
  nest.transform([&](const Expr& expr) { return substitute(expr, rows, positions_of(few)); });
  stage.may_pack = moving_axes(few).empty();
  if (!as_contraction(call.kernel, stage) && reduces_along_rows(nest)) {
    // Positions stay linear if only the last axis is left within the row.
    const size_t outer = nest.axes.size() - 1;
    stage.row = axis("row", product(extents_of(take(nest.axes, outer))));
    bind_axes(nest, outer, stage.row);
  }
  return call;
}

/// For a search, in which a few queries meet each row of a matrix that is an input: a kernel that
/// takes dot products, and reads those rows in place. Gives nothing for any other call.
std::optional<KernelCall> as_search(const KernelCall& general) {
  constexpr int64_t kMostQueries = 12;
  const Kernel& kernel = general.kernel;
  const auto contraction =
      kernel.stages.size() == 1 ? as_contraction(kernel, kernel.stages[0]) : std::nullopt;
  if (!contraction || !contraction->batch.empty() || contraction->rows.size() != 1 ||
      !counts_tokens(contraction->rows[0].extent(), 1) ||
      kernel.is_constant(contraction->rhs.load().source()))
    return std::nullopt;
  KernelCall call = for_few_rows(general, contraction->rows[0].extent() <= kMostQueries);
  Stage& stage = call.kernel.stages[0];
  Nest& nest = stage.nests[0];
  const auto is_contiguous = [&](const Expr& access) {
    return stride_along(access.operand(0), nest.reduce_axes.back()) == Expr(1);
  };
  if (!std::ranges::all_of(loads_in(nest.term), is_contiguous) || !reduces_along_rows(nest))
    return std::nullopt;
  nest.axes = {contraction->column, contraction->rows[0]};
  stage.row = axis("row", contraction->column.extent());
  bind_axes(nest, 1, stage.row);
  return call;
}

/// The kernels for ranges of M, apart from the last, which `call` itself becomes.
std::vector<KernelCall> split_by_rows(KernelCall& call, const Device& gpu) {
  constexpr int64_t kFewestWeights = 1 << 15;
  constexpr int64_t kTypicalOfFew = 128;
  // The results of a group with a middling tile, and with a large one.
  constexpr std::array<int64_t, 2> kAreas{1 << 12, 1 << 14};
  if (call.kernel.stages.size() != 1) return {};
  Stage& stage = call.kernel.stages[0];
  const auto contraction = as_contraction(call.kernel, stage);
  if (!contraction) return {};
  const Expr rows = product(extents_of(contraction->rows));
  const auto columns =
      product(extents_of(concat(contraction->batch, {contraction->column}))).as_integer();
  const int64_t depth = estimate_size(product(extents_of(stage.nests[0].reduce_axes)));
  if (rows.is_constant() || !columns || *columns * depth < kFewestWeights) return {};
  std::vector<KernelCall> calls;
  stage.typical_rows = std::max<int64_t>(multiple_in(rows), 1);
  for (const int64_t area : kAreas) {
    const int64_t filling = ceil_div(gpu.enough_groups / 2 * area, *columns);
    if (filling <= stage.typical_rows || (rows < filling).is_constant()) continue;
    KernelCall& few = calls.emplace_back(for_few_rows(call, call.condition & (rows < filling)));
    few.kernel.stages[0].typical_rows =
        std::max(stage.typical_rows, std::min(kTypicalOfFew, filling / 2));
    call.condition = call.condition & (filling <= rows);
    stage.typical_rows = filling;
  }
  return calls;
}

}  // namespace

Expr gemv_condition(const KernelCall& call) {
  constexpr int64_t kFewestWeights = 8192;
  constexpr int64_t kMostHeads = 8;
  const Kernel& kernel = call.kernel;
  if (kernel.stages.size() != 1) return boolean(false);
  const auto contraction = as_contraction(kernel, kernel.stages[0]);
  if (!contraction || contraction->lhs.is_padded() ||
      (kernel.stages[0].nests[0].reduce_axes.size() > 2 && !kernel.stages[0].rounds_lhs))
    return boolean(false);
  const int rhs = contraction->rhs.load().source();
  const bool has_weights = kernel.is_constant(rhs);
  if (has_weights && estimate_size(kernel.buffers[rhs].size) < kFewestWeights)
    return boolean(false);

  // In grouped-query attention, a few heads share their keys and values, so M is `heads * tokens`.
  const auto multiple = [](const Expr& row) { return Expr(multiple_in(row.extent())); };
  const int64_t heads = product(map(contraction->rows, multiple)).bounds().low;
  const Expr rows = product(extents_of(contraction->rows));
  if (heads < 1 || heads > (has_weights ? 1 : kMostHeads) || !counts_tokens(rows, heads))
    return boolean(false);
  return equal(rows, heads);
}

void specialize_gemv(FusedGraph& fused) {
  for (auto& step : std::exchange(fused.steps, {})) {
    if (auto* call = std::get_if<KernelCall>(&step)) {
      if (auto search = as_search(*call)) {
        call->condition = !search->condition;
        fused.steps.emplace_back(std::move(*search));
      } else if (const Expr is_gemv = gemv_condition(*call); !is_gemv.is_false()) {
        fused.steps.emplace_back(as_gemv(*call, is_gemv));
        if (call->condition == is_gemv) continue;
        call->condition = !is_gemv;
      }
      if (const Expr is_short = has_few_rows(*call); !is_short.is_false()) {
        fused.steps.emplace_back(for_few_rows(*call, call->condition & is_short));
        call->condition = call->condition & !is_short;
      }
    } else {
      std::ranges::for_each(std::get<HostStep>(step).bodies, specialize_gemv);
    }
    fused.steps.push_back(std::move(step));
  }
}

void specialize_tiles(FusedGraph& fused, const Device& gpu) {
  for (auto& step : std::exchange(fused.steps, {})) {
    if (auto* call = std::get_if<KernelCall>(&step)) {
      for (KernelCall& one : split_by_rows(*call, gpu)) fused.steps.emplace_back(std::move(one));
    } else {
      for (FusedGraph& body : std::get<HostStep>(step).bodies) specialize_tiles(body, gpu);
    }
    fused.steps.push_back(std::move(step));
  }
}

}  // namespace tenon
