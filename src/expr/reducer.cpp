#include "expr/reducer.h"

#include <array>

#include "expr/arithmetic.h"
#include "expr/contraction.h"
#include "expr/scalar.h"

namespace tenon {

std::string_view to_string(Reducer reducer) {
  constexpr auto kNames = std::to_array<std::string_view>({"sum", "product", "min", "max"});
  return kNames[static_cast<size_t>(reducer)];
}

Expr identity(Reducer reducer, DType type) {
  if (reducer == Reducer::Sum) return integer(type, 0);
  if (reducer == Reducer::Product) return integer(type, 1);
  if (is_float(type)) return real(type, reducer == Reducer::Min ? HUGE_VAL : -HUGE_VAL);
  const scalar::IntegerType range(type);
  return integer(type, reducer == Reducer::Min ? range.highest() : range.lowest());
}

Kind operation_of(Reducer reducer) {
  constexpr std::array kKinds = {Kind::Add, Kind::Mul, Kind::Min, Kind::Max};
  return kKinds[static_cast<size_t>(reducer)];
}

Expr accumulate(Reducer reducer, const Expr& result, const Expr& term) {
  if (is_narrow(term.type())) unsupported("reductions of {} are not supported", term.type());
  const Expr scalar = open_contraction(term);
  if (reducer == Reducer::Sum && scalar.is(Kind::Mul) && is_float(scalar.type())) {
    return mul_add(scalar.operand(0), scalar.operand(1), result);
  }
  return binary(operation_of(reducer), result, scalar);
}

}  // namespace tenon
