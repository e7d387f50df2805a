#include "codegen/source/syntax.h"

#include <array>

#include "expr/arithmetic.h"
#include "expr/scalar.h"
#include "support/job.h"
#include "support/ranges.h"

namespace tenon::source {
namespace {

/// The lowest int32 is excluded, so that negation and division cannot overflow.
bool fits_int32(const Expr& index) {
  return Interval{-INT32_MAX, INT32_MAX}.contains(index.bounds());
}

/// Listings write the operators that C has as C does, apart from this one.
std::string_view operator_for(Kind kind) { return kind == Kind::Xor ? "^" : to_string(kind); }

}  // namespace

std::string_view type_name(DType type) {
  switch (type) {
    case DType::Float32: return "float";
    case DType::Float64: return "double";
    case DType::Int8: return "int8_t";
    case DType::Int16: return "int16_t";
    case DType::Int32: return "int32_t";
    case DType::Index:
    case DType::Int64: return "int64_t";
    case DType::UInt32: return "uint32_t";
    case DType::UInt64: return "uint64_t";
    default: return byte_size(type) == 2 ? "uint16_t" : "uint8_t";
  }
}

std::string string_literal(std::string_view words) {
  // C99 guarantees string literals only up to this length.
  constexpr size_t kLongest = 4095;
  std::string result = "\"";
  for (const unsigned char c : words.substr(0, kLongest)) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
    result += is_plain ? std::string(1, static_cast<char>(c)) : text("\\{:03o}", int{c});
  }
  return result + "\"";
}

std::string_view Syntax::type_of(const Expr& expr) const {
  if (expr.type() == DType::Bool && dialect_.has_bool) return "bool";
  return type_name(expr.type() == DType::Index && fits_int32(expr) ? DType::Int32 : expr.type());
}

std::string Syntax::to(std::string_view type) const { return text(dialect_.conversion, type); }

std::string Syntax::convert(std::string_view type, const std::string& x) const {
  return text("{}({})", to(type), x);
}

std::string Syntax::number(DType type, double value) const {
  check_stop_sometimes();
  const bool is_single = type == DType::Float32;
  if (!std::isfinite(value)) {
    const std::string name = std::isnan(value) ? "NAN" : value < 0 ? "(-INFINITY)" : "INFINITY";
    return is_single ? name : "(" + convert("double", name) + ")";
  }
  const std::string digits = is_single ? text("{}", static_cast<float>(value)) : text("{}", value);
  const bool lacks_point = digits.find_first_of(".e") == std::string::npos;
  return text(std::signbit(value) ? "({}{}{})" : "{}{}{}", digits, lacks_point ? ".0" : "",
              is_single ? "f" : dialect_.float64_suffix);
}

std::string Syntax::number(DType type, int64_t value) const {
  check_stop_sometimes();
  if (type == DType::UInt64) return text(dialect_.uint64_literal, static_cast<uint64_t>(value));
  if (type == DType::UInt32) return text("{}u", value);
  if (value == INT64_MIN) return "INT64_MIN";
  if (type == DType::Bool && dialect_.has_bool) return value != 0 ? "true" : "false";
  const bool is_long = std::abs(value) > INT32_MAX;
  return text(value < 0 ? "({}{})" : "{}{}", value, is_long ? dialect_.int64_suffix : "");
}

std::string Syntax::constant(const Expr& constant) const {
  const auto real = constant.as_real();
  if (!real) return number(constant.type(), constant.node()->payload);
  if (dialect_.flushes_denormals && constant.type() == DType::Float32 &&
      std::fpclassify(static_cast<float>(*real)) == FP_SUBNORMAL)
    unsupported("{} may take the denormal constant {} for zero", dialect_.name, constant);
  return number(constant.type(), *real);
}

std::string Syntax::function(std::string_view name, DType type, const Names& operands) const {
  constexpr auto kExact =
      std::to_array<std::string_view>({"fabs", "sqrt", "floor", "ceil", "nearbyint"});
  const bool is_own = !dialect_.has_libm && !contains(kExact, name);
  if (is_own && type == DType::Float64) unsupported("{} has no {} of float64", dialect_.name, name);
  return text("{}{}{}({})", is_own ? "tenon_" : "", name,
              type == DType::Float32 ? dialect_.float32_function_suffix : "", join(operands, ", "));
}

std::string Syntax::cast(const Expr& expr, const std::string& x) const {
  const DType from = expr.operand(0).type();
  const DType into = expr.type();
  if (!is_float(from) || is_float(into)) return convert(type_of(expr), x);
  const scalar::IntegerType range(into);
  const double beyond = std::ldexp(1.0, range.bits() - (range.has_sign() ? 1 : 0));
  return text("{0} != {0} ? {1}(0) : {0} <= {2} ? {1}({3}) : {0} >= {4} ? {1}({5}) : {1}({0})", x,
              to(type_of(expr)), number(from, static_cast<double>(range.lowest())),
              number(into, range.lowest()), number(from, beyond), number(into, range.highest()));
}

std::string Syntax::bitcast(DType from, DType into, const std::string& x) const {
  if (!is_float(from) && !is_float(into)) return convert(type_name(into), x);
  const Dialect::Bitcasts& all = dialect_.bitcasts;
  const auto to_float = into == DType::Float32 ? all.to_float32 : all.to_float64;
  const auto from_float = from == DType::Float32 ? all.from_float32 : all.from_float64;
  return text(is_float(from) ? from_float : to_float, type_name(from), type_name(into), x);
}

std::string Syntax::float_operation(const Expr& expr, const Names& x) const {
  const DType type = expr.operand(0).type();
  switch (expr.kind()) {
    case Kind::Neg: return "-" + x[0];
    case Kind::Abs: return function("fabs", type, x);
    case Kind::Round: return function("nearbyint", type, x);
    case Kind::Rem: return function("fmod", type, x);
    case Kind::Pow: return function("pow", type, x);
    case Kind::Min: return text("{1} < {0} || {1} != {1} ? {1} : {0}", x[0], x[1]);
    case Kind::Max: return text("{1} > {0} || {1} != {1} ? {1} : {0}", x[0], x[1]);
    case Kind::MulAdd:
      return text(type == DType::Float32 ? "TENON_FMA({}, {}, {})" : "{} * {} + {}", x[0], x[1],
                  x[2]);
    default:
      if (is_unary(expr.kind())) return function(to_string(expr.kind()), type, x);
      return text("{} {} {}", x[0], operator_for(expr.kind()), x[1]);
  }
}

std::string Syntax::compare(const Expr& expr, const std::string& a, std::string_view sign,
                            const std::string& b) const {
  const auto is_long = [&](const Expr& one) { return type_of(one) == type_name(DType::Int64); };
  const std::string_view form =
      std::ranges::any_of(expr.operands(), is_long) ? dialect_.ordered_int64 : "{}";
  return text("{} {} {}", text(form, a), sign, text(form, b));
}

std::string Syntax::division(const Expr& expr, const std::string& a, const std::string& b) const {
  const bool is_quotient = expr.is(Kind::Div) || expr.is(Kind::FloorDiv);
  const Interval divisor = expr.operand(1).bounds();
  if (!is_signed(expr.type()) || (expr.operand(0).bounds().low >= 0 && divisor.low >= 0)) {
    const bool is_positive = divisor.low > 0 || expr.operand(1).as_integer().value_or(0) != 0;
    // A compiler that cannot see the signs would add instructions for negative numbers.
    if (expr.type() == DType::Index && is_positive) {
      const bool is_short = std::ranges::all_of(expr.operands(), fits_int32);
      return text("{0}({1}({2}) {3} {1}({4}))", to(type_of(expr)),
                  to(is_short ? "uint32_t" : "uint64_t"), a, is_quotient ? "/" : "%", b);
    }
    return text(is_positive ? "{0} {1} {2}" : "{0} {1} ({2} != 0 ? {2} : 1)", a,
                is_quotient ? "/" : "%", b);
  }
  // GLSL does not say what sign a remainder has.
  const std::string rest = text("({0} - {0} / {1} * {1})", a, b);
  const bool floors = expr.is(Kind::FloorDiv) || expr.is(Kind::FloorMod);
  const std::string adjusted =
      floors ? text(" + ({} != 0 && ({}) != ({}) ? {} : 0)", rest, compare(expr, a, "<", "0"),
                    compare(expr, b, "<", "0"), is_quotient ? "-1" : b)
             : "";
  // Dividing by 0, or the lowest integer by -1, would trap.
  if (!is_quotient) return text("{0} == 0 || {0} == -1 ? 0 : {1}{2}", b, rest, adjusted);
  return text("{1} == 0 ? {0} : {1} == -1 ? {2}(0 - {3}({0})) : {0} / {1}{4}", a, b,
              to(type_of(expr)), to("uint64_t"), adjusted);
}

/// Operations that may overflow are computed unsigned, where they wrap.
std::string Syntax::integer_operation(const Expr& expr, const Names& x) const {
  const DType own = expr.operand(0).type();
  const std::string type = to(type_of(expr));
  const std::string bits = to(byte_size(own) == 8 ? "uint64_t" : "uint32_t");
  const auto count = [&] { return text("({} & {})", x[1], info(own).bits - 1); };
  switch (expr.kind()) {
    case Kind::Neg: return text("{}(0 - {}({}))", type, bits, x[0]);
    case Kind::Abs:
      if (!is_signed(own)) return x[0];
      return text("{3} ? {0}(0 - {1}({2})) : {2}", type, bits, x[0], compare(expr, x[0], "<", "0"));
    case Kind::Not:
      return own == DType::Bool ? x[0] + " == 0" : text("{}(~{}({}))", type, bits, x[0]);
    case Kind::PopCount:
      return text("{}(tenon_count_bits({}({}) << {}))", type, to("uint64_t"), x[0],
                  64 - info(own).bits);
    case Kind::Add:
    case Kind::Sub:
    case Kind::Mul:
      if (own == DType::Index && fits_int32(expr) &&
          std::ranges::all_of(expr.operands(), fits_int32))
        break;
      return text("{0}({1}({2}) {3} {1}({4}))", type, bits, x[0], operator_for(expr.kind()), x[1]);
    case Kind::MulAdd:
      return text("{0}({1}({2}) * {1}({3}) + {1}({4}))", type, bits, x[0], x[1], x[2]);
    case Kind::Div:
    case Kind::Rem:
    case Kind::FloorDiv:
    case Kind::FloorMod: return division(expr, x[0], x[1]);
    case Kind::Less:
    case Kind::LessEqual: return compare(expr, x[0], operator_for(expr.kind()), x[1]);
    case Kind::Min: return text("{} ? {} : {}", compare(expr, x[1], "<", x[0]), x[1], x[0]);
    case Kind::Max: return text("{} ? {} : {}", compare(expr, x[1], ">", x[0]), x[1], x[0]);
    case Kind::ShiftLeft: return text("{}({}({}) << {})", type, bits, x[0], count());
    case Kind::ShiftRight: return text("{}({}) >> {}", type, x[0], count());
    default: break;
  }
  return text("{} {} {}", x[0], operator_for(expr.kind()), x[1]);
}

std::string Syntax::operation(const Expr& expr, Names operands) const {
  const DType from = expr.operand(0).type();
  if (expr.is(Kind::Select))
    return text("{1} ? {0}({2}) : {0}({3})", to(type_of(expr)), operands[0], operands[1],
                operands[2]);
  if (expr.is(Kind::Cast)) return cast(expr, operands[0]);
  if (expr.is(Kind::Bitcast)) return bitcast(from, expr.type(), operands[0]);
  if (is_float(from)) return float_operation(expr, operands);
  // Small integers are promoted explicitly where the language does not do so.
  if (!dialect_.converts_implicitly && byte_size(from) < 4)
    operands = map(operands, [&](const std::string& x) { return convert("int32_t", x); });
  return integer_operation(expr, operands);
}

}  // namespace tenon::source
