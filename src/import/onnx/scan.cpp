#include "ops/scan.h"

#include "import/onnx/converters.h"
#include "ops/checks.h"
#include "ops/control.h"

namespace tenon::onnx {
namespace {

/// Scans along the run-time axis `chosen`, with a branch for each axis from `op.axis` on.
Value along_chosen_axis(Builder& b, const ops::Cumulative& op, Value x, const Expr& chosen) {
  if (op.axis + 1 == b.rank(x)) return b(op, {x});
  ops::Cumulative next = op;
  ++next.axis;
  return ops::build_if(
      b, equal(chosen, op.axis), [&](Builder& body) { return body.apply(op, {body.capture(x)}); },
      [&](Builder& body) {
        return Values{along_chosen_axis(body, next, body.capture(x), chosen)};
      })[0];
}

/// The axis does not decide the result's shape, so it may be known only at run time.
Value cumulative(Call& call, ops::ScanFunction function) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const int64_t rank = b.rank(x);
  ops::require_rank_at_least(b, x, 1);
  ops::Cumulative op{function, 0, call.flag("exclusive"), call.flag("reverse")};
  const Expr axis = call.index(1);
  if (const auto known = axis.as_integer()) {
    op.axis = ops::normalize_axis(*known, rank);
    return b(op, {x});
  }
  b.require((-rank <= axis) & (axis < rank),
            Message("axis {} is out of range for rank {}", axis, rank));
  return along_chosen_axis(b, op, x, floor_mod(axis, rank));
}

Value log_cum_sum_exp(Call& call) {
  return call.b(ops::Cumulative{ops::ScanFunction::LogSumExp, call.axis(0)}, {call.input(0)});
}

}  // namespace

Converters scan_converters() {
  return {
      {"CumProd", 2, [](Call& call) { return cumulative(call, ops::ScanFunction::Product); }},
      {"CumSum", 2, [](Call& call) { return cumulative(call, ops::ScanFunction::Sum); }},
      {"LogCumSumExp", 1, log_cum_sum_exp},
  };
}

}  // namespace tenon::onnx
