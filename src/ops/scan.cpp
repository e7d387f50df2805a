#include "ops/scan.h"

#include <array>
#include <cmath>
#include <numbers>

#include "ops/checks.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

Expr combine(ScanFunction function, const Expr& a, const Expr& b) {
  if (function == ScanFunction::Sum) return a + b;
  if (function == ScanFunction::Product) return a * b;
  // The difference of two equal infinities would be NaN.
  return select(equal(a, b), a + real(a.type(), std::numbers::ln2),
                max(a, b) + unary(Kind::Log1p, exp(-abs(a - b))));
}

Expr neutral(ScanFunction function, DType type) {
  if (function == ScanFunction::LogSumExp) return real(type, -HUGE_VAL);
  return integer(type, function == ScanFunction::Sum ? 0 : 1);
}

/// Scans in the type `running`. A small known tensor is scanned at compile time, since prefix sums
/// of sizes often decide a shape.
Value scan(Builder& b, ScanFunction function, Value x, int64_t axis, DType running, DType type) {
  constexpr int64_t kMostKnownElements = 64;
  const Shape shape = b.shape(x);
  const Exprs sizes{product(take(shape, axis)), shape[axis], product(drop(shape, axis + 1))};
  const auto fixed = to_integers(sizes);
  if (fixed && element_count(*fixed) <= kMostKnownElements && to_integers(shape)) {
    if (const auto known = b.contents(x)) {
      Exprs totals = map(*known, std::bind_front(cast, running));
      const int64_t width = fixed->back();
      for (int64_t i = 0; i < std::ssize(totals); ++i) {
        if (i / width % (*fixed)[1] != 0)
          totals[i] = combine(function, totals[i - width], totals[i]);
      }
      return b.elements(type, to_integers(shape).value(), map(totals, std::bind_front(cast, type)));
    }
  }
  const Expr so_far = variable("so_far", running);
  const Expr next = variable("next", running);
  const Expr step = combine(function, so_far, next);
  return b.primitive({Primitive::Algorithm::Scan, {type, shape}, {so_far, next}, step, sizes}, {x});
}

}  // namespace

std::string_view Cumulative::name() const {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"cumulative_sum", "cumulative_product", "cumulative_log_sum_exp"});
  return kNames[static_cast<size_t>(function)];
}

Value Cumulative::define(Builder& b, const Values& inputs) const {
  const bool is_logarithmic = function == ScanFunction::LogSumExp;
  const DType type = common_type(b, inputs, is_logarithmic ? Domain::Float : Domain::Number);
  const Shape shape = b.shape(inputs[0]);
  // Adding similar values rounds the same way each time, so a long float32 scan would drift.
  constexpr int64_t kLongestInFloat32 = 8;
  const bool would_drift = is_logarithmic || shape[axis].bounds().high > kLongestInFloat32;
  const DType running = is_float(type) && would_drift ? DType::Float64 : type;
  const auto oriented = [&](const Expr& i) { return reverse ? shape[axis] - 1 - i : i; };

  Value x = inputs[0];
  if (reverse || exclusive) {
    x = b.compute(shape, [&](Exprs at) {
      const Expr source = exclusive ? at[axis] - 1 : at[axis];
      at[axis] = oriented(source);
      return guarded(source >= 0, b.load(inputs[0], at), neutral(function, type));
    });
  }
  const Value scanned = scan(b, function, x, axis, running, type);
  if (!reverse) return scanned;
  return b.compute(shape, [&](Exprs at) {
    at[axis] = oriented(at[axis]);
    return b.load(scanned, at);
  });
}

Value cumulative_sum(Builder& b, Value x, int64_t axis) {
  return b(Cumulative{ScanFunction::Sum, axis}, {x});
}

Value running_count(Builder& b, Value mask) {
  return scan(b, ScanFunction::Sum, mask, 0, DType::Int64, DType::Int64);
}

}  // namespace tenon::ops
