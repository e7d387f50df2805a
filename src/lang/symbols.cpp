// The operators that are written as symbols: prefix, infix and subscripts.

#include <array>
#include <cmath>

#include "lang/operators.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/division.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "support/ranges.h"

namespace tenon::lang {
namespace {

using ops::BinaryFunction;
using ops::UnaryFunction;

Value floor_quotient(Builder& b, const Values& x) {
  const bool are_floats = is_float(ops::common_type(b, x, ops::Domain::Number));
  ops::require_divisors(b, x[1], ops::broadcast_shapes(b, b.shape(x[0]), b.shape(x[1])));
  return ops::map_elements(b, x, [&](const Exprs& each) {
    if (!are_floats) return floor_div(each[0], each[1]);
    // A plain quotient may round up to an integer, and so disagree with the remainder.
    const Expr rest = binary(Kind::Rem, each[0], each[1]);
    const Expr quotient = unary(Kind::Round, (each[0] - rest) / each[1]);
    const Expr is_below = ((rest < 0) & (each[1] > 0)) | ((rest > 0) & (each[1] < 0));
    return select(equal(each[1], 0), each[0] / each[1], select(is_below, quotient - 1, quotient));
  });
}

Value infix(Builder& b, const std::string& symbol, const Values& x) {
  static const std::map<std::string, BinaryFunction> kFunctions = {
      {"+", BinaryFunction::Add},         {"-", BinaryFunction::Sub},
      {"*", BinaryFunction::Mul},         {"/", BinaryFunction::Div},
      {"%", BinaryFunction::Mod},         {"**", BinaryFunction::Pow},
      {"&", BinaryFunction::And},         {"|", BinaryFunction::Or},
      {"^", BinaryFunction::Xor},         {"<<", BinaryFunction::ShiftLeft},
      {">>", BinaryFunction::ShiftRight}, {"==", BinaryFunction::Equal},
      {"<", BinaryFunction::Less},        {"<=", BinaryFunction::LessEqual}};
  if (symbol == "@") return b(ops::MatMul{}, x);
  if (symbol == "//") return floor_quotient(b, x);
  if (symbol == "!=") return ops::apply(b, UnaryFunction::Not, infix(b, "==", x));
  if (symbol == ">" || symbol == ">=") return infix(b, "<" + symbol.substr(1), {x[1], x[0]});
  if (is_integer(ops::common_type(b, x)) && symbol == "/")
    model_error("it takes floats; '//' divides integers");
  return b(ops::Binary{kFunctions.at(symbol)}, x);
}

/// Refuses division by a literal 0, and arithmetic on integer literals that overflows int64.
void check_integer_literals(Scope& scope, const std::string& symbol, const Items& operands) {
  const Item& last = operands.back();
  if ((symbol == "//" || symbol == "%") && last.is(Item::Kind::Number) &&
      last.number.as_integer() == 0)
    model_error("the divisor is 0");
  if (!operands[0].is(Item::Kind::Number) || !last.is(Item::Kind::Number) || operands.size() != 2 ||
      !contains(std::array{"+", "-", "*", "**"}, symbol))
    return;
  const Value result =
      infix(scope.b, symbol,
            map(operands, [&](const Item& one) { return scope.use(one, DType::Float64); }));
  if (std::abs(scope.b.contents(result).value()[0].as_real().value()) > 0x1p63)
    model_error("the result is too large for int64");
}

Item tuple_part(Scope& scope, const Item& tuple, const std::vector<Subscript>& subscripts) {
  const bool is_one = subscripts.size() == 1 && subscripts[0].size() == 1;
  const auto position = is_one ? scope.index(subscripts[0][0].value()).as_integer() : std::nullopt;
  if (!position) model_error("a tuple's part is chosen by one constant");
  const int64_t count = std::ssize(tuple.parts);
  if (*position < -count || *position >= count)
    model_error("a tuple of {} has no part {}", count, *position);
  return tuple.parts[*position < 0 ? *position + count : *position];
}

}  // namespace

Item apply_symbol(Scope& scope, const std::string& symbol, const Items& operands) {
  // Arithmetic on numbers alone is done in 64 bits, and gives a number.
  bool are_numbers = true;
  const Item& last = operands.back();
  const bool inverts = symbol == "**" && last.is(Item::Kind::Number) && (last.number < 0).is_true();
  DType dtype = symbol == "/" || inverts ? DType::Float64 : DType::Int64;
  for (const Item& operand : operands) {
    if (!operand.is_numeric())
      model_error("{} takes tensors, not {}", quote(symbol), describe(operand));
    if (!operand.is(Item::Kind::Number)) {
      are_numbers = false;
      dtype = scope.tensor_type_of(operand).dtype;
    } else if (are_numbers && is_float(operand.number.type())) {
      dtype = DType::Float64;
    }
  }
  const Values x = map(operands, [&](const Item& operand) { return scope.use(operand, dtype); });
  const Value result = in_context(symbol == "@" ? "" : quote(symbol), [&] {
    if (is_integer(dtype)) check_integer_literals(scope, symbol, operands);
    return x.size() == 2
               ? infix(scope.b, symbol, x)
               : ops::apply(scope.b, symbol == "-" ? UnaryFunction::Neg : UnaryFunction::Not, x[0]);
  });
  if (!are_numbers || scope.b.dtype(result) == DType::Bool) return scope.tensor(result);
  return number_item(scope.b.contents(result).value()[0]);
}

Item apply_subscripts(Scope& scope, const Item& subject, const std::vector<Subscript>& subscripts) {
  if (subject.is(Item::Kind::Tuple)) return tuple_part(scope, subject, subscripts);
  if (!subject.is_numeric())
    model_error("only tensors and tuples have subscripts, not {}", describe(subject));
  Builder& b = scope.b;
  Value x = scope.use(subject);
  if (std::ssize(subscripts) > b.rank(x))
    model_error("{} cannot take {}", describe(subject), counted(subscripts.size(), "subscript"));
  for (int64_t axis = std::ssize(subscripts); axis-- > 0;) {
    const Subscript& subscript = subscripts[axis];
    if (subscript.size() == 1) {
      const Item& position = subscript[0].value();
      if (!position.is_numeric() || !scope.tensor_type_of(position).shape.empty())
        model_error("a subscript is a scalar or a slice, not {}; see gather", describe(position));
      x = b(ops::Gather{axis}, {x, scope.use(position)});
      continue;
    }
    const auto part = [&](size_t i, int64_t fallback) {
      const std::optional<Item>& given = subscript[i];
      return given ? clamp(scope.index(*given), -kLargestSize, kLargestSize) : Expr(fallback);
    };
    const int64_t step = part(2, 1).as_integer().value_or(0);
    if (step == 0) model_error("a slice's step is a constant other than 0");
    const Expr start = part(0, step > 0 ? 0 : kLargestSize);
    const Expr end = part(1, step > 0 ? kLargestSize : -kLargestSize);
    ops::Slice slice{Exprs(b.rank(x), 0), Exprs(b.rank(x), 1), b.shape(x)};
    ops::narrow_slice(slice, axis, start, end, step);
    // Unlike ONNX, NumPy takes nothing from a backward slice that starts before the axis.
    if (step < 0) slice.shape[axis] = select(start + b.shape(x)[axis] < 0, 0, slice.shape[axis]);
    x = b(slice, {x});
  }
  return scope.tensor(x);
}

}  // namespace tenon::lang
