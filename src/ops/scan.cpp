#include "ops/scan.h"

#include <array>
#include <cmath>
#include <numbers>

#include "ops/checks.h"
#include "ops/indices.h"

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

/// Scans each row. A small known tensor is scanned at compile time, since prefix sums of sizes
/// often decide a shape.
Value scan_rows(Builder& b, ScanFunction function, Value rows) {
  constexpr int64_t kMostKnownElements = 64;
  const TensorType type = b.type(rows);
  const auto shape = to_integers(type.shape);
  if (shape && element_count(*shape) <= kMostKnownElements) {
    if (auto known = b.contents(rows)) {
      Exprs& running = *known;
      for (int64_t i = 0; i < std::ssize(running); ++i) {
        if (i % shape->back() != 0) running[i] = combine(function, running[i - 1], running[i]);
      }
      return b.elements(type.dtype, *shape, running);
    }
  }
  const Expr so_far = variable("so_far", type.dtype);
  const Expr next = variable("next", type.dtype);
  return b.primitive(
      {Primitive::Algorithm::Scan, type, {so_far, next}, combine(function, so_far, next)}, {rows});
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

  Value rows = to_rows(b, inputs[0], axis);
  if (reverse || exclusive || running != type) {
    rows = b.compute(b.shape(rows), [&](const Exprs& at) {
      const Expr source = exclusive ? at[1] - 1 : at[1];
      return guarded(source >= 0, cast(running, b.load(rows, {at[0], oriented(source)})),
                     neutral(function, running));
    });
  }
  const Value scanned = scan_rows(b, function, rows);
  if (shape.size() == 2 && axis == 1 && !reverse && running == type) return scanned;
  return b.compute(shape, [&](Exprs at) {
    at[axis] = oriented(at[axis]);
    return cast(type, b.load(scanned, position_in_rows(at, shape, axis)));
  });
}

Value cumulative_sum(Builder& b, Value x, int64_t axis) {
  return b(Cumulative{ScanFunction::Sum, axis}, {x});
}

}  // namespace tenon::ops
