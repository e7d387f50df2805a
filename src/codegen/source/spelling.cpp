#include "codegen/source/spelling.h"

#include "expr/arithmetic.h"
#include "expr/scalar.h"
#include "support/ranges.h"

namespace tenon::source {
namespace {

using Names = std::vector<std::string>;

/// Not the lowest int32, so that it can be negated and divided.
bool is_short(const Expr& index) {
  return Interval{-INT32_MAX, INT32_MAX}.contains(index.bounds());
}

std::string call(std::string_view function, DType type, const Names& operands) {
  return text("{}{}({})", function, type == DType::Float32 ? "f" : "", join(operands, ", "));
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

std::string convert(DType from, DType to, std::string_view type, const std::string& x) {
  if (to == DType::Bool) return x + " != 0";
  if (!is_float(from) || is_float(to)) return text("({}){}", type, x);
  const scalar::IntegerType range(to);
  const double beyond = std::ldexp(1.0, range.bits() - (range.has_sign() ? 1 : 0));
  return text("{0} != {0} ? 0 : {0} <= {2} ? ({1}){3} : {0} >= {4} ? ({1}){5} : ({1}){0}", x, type,
              spell_number(from, static_cast<double>(range.lowest())),
              spell_number(to, range.lowest()), spell_number(from, beyond),
              spell_number(to, range.highest()));
}

std::string float_operation(const Expr& expr, const Names& x) {
  const DType type = expr.operand(0).type();
  switch (expr.kind()) {
    case Kind::Neg: return "-" + x[0];
    case Kind::Abs: return call("fabs", type, x);
    case Kind::Round: return call("nearbyint", type, x);
    case Kind::Rem: return call("fmod", type, x);
    case Kind::Pow: return call("pow", type, x);
    case Kind::Min: return text("{1} < {0} || {1} != {1} ? {1} : {0}", x[0], x[1]);
    case Kind::Max: return text("{1} > {0} || {1} != {1} ? {1} : {0}", x[0], x[1]);
    case Kind::MulAdd:
      return text(type == DType::Float32 ? "TENON_FMA({}, {}, {})" : "{} * {} + {}", x[0], x[1],
                  x[2]);
    default:
      if (is_unary(expr.kind())) return call(to_string(expr.kind()), type, x);
      return text("{} {} {}", x[0], sign_of(expr.kind()), x[1]);
  }
}

std::string division(const Expr& expr, const std::string& a, const std::string& b) {
  const bool is_quotient = expr.is(Kind::Div) || expr.is(Kind::FloorDiv);
  const Interval divisor = expr.operand(1).bounds();
  const bool has_sign = is_signed(expr.type());
  if (!has_sign || (expr.operand(0).bounds().low >= 0 && divisor.low >= 0)) {
    const bool is_positive = divisor.low > 0 || expr.operand(1).as_integer().value_or(0) != 0;
    return text(is_positive ? "{0} {1} {2}" : "{0} {1} ({2} ? {2} : 1)", a, is_quotient ? "/" : "%",
                b);
  }
  const bool floors = expr.is(Kind::FloorDiv) || expr.is(Kind::FloorMod);
  const std::string_view type = type_of(expr);
  // Dividing by 0, or the lowest integer by -1, would trap.
  if (is_quotient) {
    return text("{1} == 0 ? {0} : {1} == -1 ? ({2})(0 - (uint64_t){0}) : {0} / {1}{3}", a, b, type,
                floors ? text(" - ({0} % {1} != 0 && ({0} < 0) != ({1} < 0))", a, b) : "");
  }
  return text("{1} == 0 || {1} == -1 ? 0 : {0} % {1}{2}", a, b,
              floors ? text(" + ({0} % {1} != 0 && ({0} < 0) != ({1} < 0) ? {1} : 0)", a, b) : "");
}

/// What might overflow is computed without a sign.
std::string integer_operation(const Expr& expr, const Names& x) {
  const DType own = expr.operand(0).type();
  const std::string_view type = type_of(expr);
  const std::string_view bits = byte_size(own) == 8 ? "uint64_t" : "uint32_t";
  const auto count = [&] { return text("({} & {})", x[1], info(own).bits - 1); };
  switch (expr.kind()) {
    case Kind::Neg: return text("({})(0 - ({}){})", type, bits, x[0]);
    case Kind::Abs:
      return is_signed(own) ? text("{2} < 0 ? ({0})(0 - ({1}){2}) : {2}", type, bits, x[0]) : x[0];
    case Kind::Not: return own == DType::Bool ? "!" + x[0] : text("({0})~({0}){1}", type, x[0]);
    case Kind::PopCount:
      return text("({})tenon_count_bits((uint64_t){} << {})", type, x[0], 64 - info(own).bits);
    case Kind::Add:
    case Kind::Sub:
    case Kind::Mul:
      if (own == DType::Index && is_short(expr) && std::ranges::all_of(expr.operands(), is_short))
        break;
      return text("({0})(({1}){2} {3} ({1}){4})", type, bits, x[0], sign_of(expr.kind()), x[1]);
    case Kind::MulAdd:
      return text("({0})(({1}){2} * ({1}){3} + ({1}){4})", type, bits, x[0], x[1], x[2]);
    case Kind::Div:
    case Kind::Rem:
    case Kind::FloorDiv:
    case Kind::FloorMod: return division(expr, x[0], x[1]);
    case Kind::Min: return text("{1} < {0} ? {1} : {0}", x[0], x[1]);
    case Kind::Max: return text("{1} > {0} ? {1} : {0}", x[0], x[1]);
    case Kind::ShiftLeft: return text("({})(({}){} << {})", type, bits, x[0], count());
    case Kind::ShiftRight: return text("({}){} >> {}", type, x[0], count());
    default: break;
  }
  return text("{} {} {}", x[0], sign_of(expr.kind()), x[1]);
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

std::string_view type_of(const Expr& expr) {
  return type_name(expr.type() == DType::Index && is_short(expr) ? DType::Int32 : expr.type());
}

std::string spell_number(DType type, double value) {
  if (std::isnan(value)) return "NAN";
  if (std::isinf(value)) return value < 0 ? "(-INFINITY)" : "INFINITY";
  const bool is_single = type == DType::Float32;
  const std::string digits = is_single ? text("{}", static_cast<float>(value)) : text("{}", value);
  const bool is_whole = digits.find_first_of(".e") == std::string::npos;
  return text(std::signbit(value) ? "({}{}{})" : "{}{}{}", digits, is_whole ? ".0" : "",
              is_single ? "f" : "");
}

std::string spell_number(DType type, int64_t value) {
  if (type == DType::UInt64) return text("UINT64_C({})", static_cast<uint64_t>(value));
  if (type == DType::UInt32) return text("{}u", value);
  if (value == INT64_MIN) return "INT64_MIN";
  return text(value < 0 ? "({})" : "{}", value);
}

std::string spell_constant(const Expr& constant) {
  if (const auto number = constant.as_real()) return spell_number(constant.type(), *number);
  return spell_number(constant.type(), constant.node()->payload);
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

std::string spell_operation(const Expr& expr, const Names& operands) {
  const DType from = expr.operand(0).type();
  switch (expr.kind()) {
    case Kind::Cast: return convert(from, expr.type(), type_of(expr), operands[0]);
    case Kind::Bitcast:
      return text("((union {{ {} from; {} to; }}){{{}}}).to", type_name(from),
                  type_name(expr.type()), operands[0]);
    case Kind::Select:
      return text("{1} ? ({0}){2} : ({0}){3}", type_of(expr), operands[0], operands[1],
                  operands[2]);
    default: return (is_float(from) ? float_operation : integer_operation)(expr, operands);
  }
}

std::string_view prelude() {
  return R"(#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __FAST_MATH__
#error "this code rounds by adding, and so is wrong with -ffast-math"
#endif

#if defined(FP_FAST_FMAF) || defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define TENON_FMA(a, b, c) fmaf(a, b, c)
#else
#define TENON_FMA(a, b, c) ((a) * (b) + (c))
#endif

/* Kernels use the same bytes for different types, so each must stay a function of its own. */
#ifdef __GNUC__
#define TENON_KERNEL static __attribute__((noinline)) void
#define TENON_HELPER static inline __attribute__((unused))
#else
#define TENON_KERNEL static void
#define TENON_HELPER static inline
#endif

TENON_HELPER int tenon_count_bits(uint64_t bits) {
  bits -= (bits >> 1) & UINT64_C(0x5555555555555555);
  bits = (bits & UINT64_C(0x3333333333333333)) + ((bits >> 2) & UINT64_C(0x3333333333333333));
  bits = (bits + (bits >> 4)) & UINT64_C(0x0f0f0f0f0f0f0f0f);
  return (int)((bits * UINT64_C(0x0101010101010101)) >> 56);
}
)";
}

}  // namespace tenon::source
