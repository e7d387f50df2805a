#include "codegen/source/spelling.h"

#include <array>

#include "expr/arithmetic.h"
#include "expr/scalar.h"
#include "support/job.h"
#include "support/ranges.h"

namespace tenon::source {
namespace {

/// Not the lowest int32, so that it can be negated and divided.
bool is_short(const Expr& index) {
  return Interval{-INT32_MAX, INT32_MAX}.contains(index.bounds());
}

std::string_view sign_of(Kind kind) {
  switch (kind) {
    case Kind::Add: return "+";
    case Kind::Sub: return "-";
    case Kind::Mul: return "*";
    case Kind::Div: return "/";
    case Kind::And: return "&";
    case Kind::Or: return "|";
    case Kind::Xor: return "^";
    case Kind::Equal: return "==";
    case Kind::Less: return "<";
    case Kind::LessEqual: return "<=";
    default: internal_error("C has no sign for {}", kind);
  }
}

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

std::string spell_string(std::string_view words) {
  // C99 promises no longer ones.
  constexpr size_t kLongest = 4095;
  std::string result = "\"";
  for (const unsigned char c : words.substr(0, kLongest)) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
    result += is_plain ? std::string(1, static_cast<char>(c)) : text("\\{:03o}", int{c});
  }
  return result + "\"";
}

std::string_view Spelling::type_of(const Expr& expr) const {
  if (expr.type() == DType::Bool && dialect_.is_glsl) return "bool";
  return type_name(expr.type() == DType::Index && is_short(expr) ? DType::Int32 : expr.type());
}

std::string Spelling::to(std::string_view type) const {
  return text(dialect_.is_glsl ? "{}" : "({})", type);
}

std::string Spelling::convert(std::string_view type, const std::string& x) const {
  return text("{}({})", to(type), x);
}

std::string Spelling::number(DType type, double value) const {
  check_stop_sometimes();
  const bool is_single = type == DType::Float32;
  if (!std::isfinite(value)) {
    const std::string name = std::isnan(value) ? "NAN" : value < 0 ? "(-INFINITY)" : "INFINITY";
    return is_single ? name : "(" + convert("double", name) + ")";
  }
  const std::string digits = is_single ? text("{}", static_cast<float>(value)) : text("{}", value);
  const bool is_whole = digits.find_first_of(".e") == std::string::npos;
  const std::string_view wide = dialect_.is_glsl ? "lf" : "";
  return text(std::signbit(value) ? "({}{}{})" : "{}{}{}", digits, is_whole ? ".0" : "",
              is_single ? "f" : wide);
}

std::string Spelling::number(DType type, int64_t value) const {
  check_stop_sometimes();
  if (type == DType::UInt64)
    return text(&dialect_ == &kC ? "UINT64_C({})" : "{}ul", static_cast<uint64_t>(value));
  if (type == DType::UInt32) return text("{}u", value);
  if (value == INT64_MIN) return "INT64_MIN";
  if (type == DType::Bool && dialect_.is_glsl) return value != 0 ? "true" : "false";
  const bool is_long = dialect_.is_glsl && std::abs(value) > INT32_MAX;
  return text(value < 0 ? "({}{})" : "{}{}", value, is_long ? "l" : "");
}

std::string Spelling::constant(const Expr& constant) const {
  const auto real = constant.as_real();
  if (!real) return number(constant.type(), constant.node()->payload);
  if (dialect_.is_glsl && constant.type() == DType::Float32 &&
      std::fpclassify(static_cast<float>(*real)) == FP_SUBNORMAL)
    unsupported("Vulkan may take the denormal constant {} for zero", constant);
  return number(constant.type(), *real);
}

std::string Spelling::function(std::string_view name, DType type, const Names& operands) const {
  constexpr auto kExact =
      std::to_array<std::string_view>({"fabs", "sqrt", "floor", "ceil", "nearbyint"});
  if (dialect_.is_glsl && type == DType::Float64 && !contains(kExact, name))
    unsupported("Vulkan has no {} of float64", name);
  const bool is_own = dialect_.is_glsl && !contains(kExact, name);
  const bool has_suffix = type == DType::Float32 && &dialect_ != &kOpenCl && !dialect_.is_glsl;
  return text("{}{}{}({})", is_own ? "tenon_" : "", name, has_suffix ? "f" : "",
              join(operands, ", "));
}

std::string Spelling::cast(const Expr& expr, const std::string& x) const {
  const DType from = expr.operand(0).type();
  const DType into = expr.type();
  if (!is_float(from) || is_float(into)) return convert(type_of(expr), x);
  const scalar::IntegerType range(into);
  const double beyond = std::ldexp(1.0, range.bits() - (range.has_sign() ? 1 : 0));
  return text("{0} != {0} ? {1}(0) : {0} <= {2} ? {1}({3}) : {0} >= {4} ? {1}({5}) : {1}({0})", x,
              to(type_of(expr)), number(from, static_cast<double>(range.lowest())),
              number(into, range.lowest()), number(from, beyond), number(into, range.highest()));
}

std::string Spelling::bitcast(DType from, DType into, const std::string& x) const {
  if (!is_float(from) && !is_float(into)) return convert(type_name(into), x);
  if (&dialect_ == &kC)
    return text("((union {{ {} from; {} to; }}){{{}}}).to", type_name(from), type_name(into), x);
  if (!dialect_.is_glsl)
    return text("TENON_BITS({}, {})", type_name(into), convert(type_name(from), x));
  if (from == DType::Float32) return text("floatBitsToUint({})", x);
  if (from == DType::Float64) return text("doubleBitsToUint64({})", x);
  return text(
      into == DType::Float32 ? "uintBitsToFloat(uint({}))" : "uint64BitsToDouble(uint64_t({}))", x);
}

std::string Spelling::float_operation(const Expr& expr, const Names& x) const {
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
      return text("{} {} {}", x[0], sign_of(expr.kind()), x[1]);
  }
}

/// Mesa 22 misorders a constant and an int32 that was widened to 64 bits, so GLSL compares such
/// numbers without a sign, from the lowest up.
std::string Spelling::compare(const Expr& expr, const std::string& a, std::string_view sign,
                              const std::string& b) const {
  const auto is_long = [&](const Expr& one) { return type_of(one) == type_name(DType::Int64); };
  if (!dialect_.is_glsl || std::ranges::none_of(expr.operands(), is_long))
    return text("{} {} {}", a, sign, b);
  return text("tenon_rank({}) {} tenon_rank({})", a, sign, b);
}

std::string Spelling::division(const Expr& expr, const std::string& a, const std::string& b) const {
  const bool is_quotient = expr.is(Kind::Div) || expr.is(Kind::FloorDiv);
  const Interval divisor = expr.operand(1).bounds();
  if (!is_signed(expr.type()) || (expr.operand(0).bounds().low >= 0 && divisor.low >= 0)) {
    const bool is_positive = divisor.low > 0 || expr.operand(1).as_integer().value_or(0) != 0;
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

/// What might overflow is computed without a sign.
std::string Spelling::integer_operation(const Expr& expr, const Names& x) const {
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
      if (own == DType::Index && is_short(expr) && std::ranges::all_of(expr.operands(), is_short))
        break;
      return text("{0}({1}({2}) {3} {1}({4}))", type, bits, x[0], sign_of(expr.kind()), x[1]);
    case Kind::MulAdd:
      return text("{0}({1}({2}) * {1}({3}) + {1}({4}))", type, bits, x[0], x[1], x[2]);
    case Kind::Div:
    case Kind::Rem:
    case Kind::FloorDiv:
    case Kind::FloorMod: return division(expr, x[0], x[1]);
    case Kind::Less:
    case Kind::LessEqual: return compare(expr, x[0], sign_of(expr.kind()), x[1]);
    case Kind::Min: return text("{} ? {} : {}", compare(expr, x[1], "<", x[0]), x[1], x[0]);
    case Kind::Max: return text("{} ? {} : {}", compare(expr, x[1], ">", x[0]), x[1], x[0]);
    case Kind::ShiftLeft: return text("{}({}({}) << {})", type, bits, x[0], count());
    case Kind::ShiftRight: return text("{}({}) >> {}", type, x[0], count());
    default: break;
  }
  return text("{} {} {}", x[0], sign_of(expr.kind()), x[1]);
}

std::string Spelling::operation(const Expr& expr, Names operands) const {
  const DType from = expr.operand(0).type();
  if (expr.is(Kind::Select))
    return text("{1} ? {0}({2}) : {0}({3})", to(type_of(expr)), operands[0], operands[1],
                operands[2]);
  if (expr.is(Kind::Cast)) return cast(expr, operands[0]);
  if (expr.is(Kind::Bitcast)) return bitcast(from, expr.type(), operands[0]);
  if (is_float(from)) return float_operation(expr, operands);
  // As C does by itself.
  if (dialect_.is_glsl && byte_size(from) < 4)
    operands = map(operands, [&](const std::string& x) { return convert("int32_t", x); });
  return integer_operation(expr, operands);
}

}  // namespace tenon::source
