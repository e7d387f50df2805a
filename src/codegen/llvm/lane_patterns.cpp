#include "codegen/llvm/lane_patterns.h"

#include <array>
#include <bit>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon::codegen {
namespace {

/// Whether an index never turns back as `lane` grows.
bool is_monotone(const Expr& index, const Expr& lane) {
  if (stride_along(index, lane)) return true;
  return index.is(Kind::FloorDiv) && index.operand(1).is_constant() &&
         is_monotone(index.operand(0), lane);
}

}  // namespace

bool is_threshold(const Expr& test, const Expr& lane) {
  if (!depends_on(test, lane)) return true;
  return (test.is(Kind::Less) || test.is(Kind::LessEqual)) &&
         test.operand(0).type() == DType::Index && !test.has_loads() &&
         std::ranges::any_of(std::array{0, 1}, [&](int i) {
           return !depends_on(test.operand(i), lane) && is_monotone(test.operand(1 - i), lane);
         });
}

Expr split_at_edges(const Expr& access, const Expr& lane) {
  if (access.operand(0).has_loads()) return {};
  for (const Expr& part : subexpressions(access.operands())) {
    if (!part.is(Kind::Select) || !depends_on(part.operand(0), lane)) continue;
    const auto arm = [&](size_t i) { return substitute(access, {{part, part.operand(i)}}); };
    if (stride_along(arm(1).operand(0), lane) == Expr(1) &&
        std::ranges::all_of(conjuncts(part.operand(0)),
                            [&](const Expr& test) { return is_threshold(test, lane); }))
      return guarded(part.operand(0), arm(1), arm(2));
  }
  return {};
}

std::optional<Neighbourhood> find_neighbourhood(const Expr& position, const Expr& lane,
                                                int64_t lanes) {
  constexpr int64_t kMostPieces = 4;
  const auto distances = distances_along(position, lane, lanes);
  if (!distances) return std::nullopt;
  const auto [low, high] = std::ranges::minmax(*distances);
  const int64_t span = high - low + 1;
  const auto length = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(span, lanes)));
  const int64_t pieces = ceil_div(span, length);
  if (pieces > std::min(kMostPieces, lanes / 2)) return std::nullopt;
  Neighbourhood result{length, {}, {}};
  for (int64_t piece = 0; piece < pieces; ++piece)
    result.starts.push_back(low + std::min(piece * length, span - length));
  for (const int64_t distance : *distances) {
    const int64_t piece = (distance - low) / length;
    result.sources.push_back(static_cast<int>((piece * length) + distance - result.starts[piece]));
  }
  return result;
}

}  // namespace tenon::codegen
