#include "expr/printer.h"

#include <array>

#include "expr/arithmetic.h"
#include "expr/contraction.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "support/text.h"

namespace tenon {
namespace {

struct Notation {
  std::string_view word;
  int precedence = 0;  ///< The precedence of an infix operator; 0 for a function.
};

constexpr auto kNotations = std::to_array<Notation>({
    {"constant"}, {"variable"}, {"load"},     {"cast"},  {"bitcast"}, {"neg"},   {"abs"},
    {"not"},      {"popcount"}, {"sqrt"},     {"floor"}, {"ceil"},    {"round"}, {"exp"},
    {"log"},      {"erf"},      {"tanh"},     {"expm1"}, {"log1p"},   {"tan"},   {"asin"},
    {"acos"},     {"atan"},     {"sinh"},     {"cosh"},  {"asinh"},   {"acosh"}, {"atanh"},
    {"sin"},      {"cos"},      {"+", 4},     {"-", 4},  {"*", 5},    {"/", 5},  {"rem"},
    {"//", 5},    {"%", 5},     {"min"},      {"max"},   {"pow"},     {"&", 2},  {"|", 1},
    {"xor"},      {"shl"},      {"shr"},      {"==", 3}, {"<", 3},    {"<=", 3}, {"mul_add"},
    {"select"},   {"guarded"},  {"contract"},
});
static_assert(kNotations.size() == static_cast<size_t>(Kind::Contract) + 1);

std::string print_constant(const Expr& constant) {
  const DType type = constant.type();
  if (const auto number = constant.as_real()) {
    return type == DType::Float32 ? text("{}f", static_cast<float>(*number)) : text("{}d", *number);
  }
  if (is_narrow(type))
    return text("{}({})", type, cast(DType::Float64, constant).as_real().value_or(0));
  const int64_t value = constant.node()->payload;
  if (type == DType::Bool) return value == 0 ? "false" : "true";
  if (type == DType::Index) return text("{}", value);
  return is_signed(type) ? text("{}({})", type, value)
                         : text("{}({})", type, static_cast<uint64_t>(value));
}

/// The options in which a cast differs from the default.
std::string print_options(const Expr& cast) {
  constexpr auto kRoundings = std::to_array<std::string_view>({"", ", up", ", down"});
  const auto [saturate, rounding, may_flush] = narrowing_of(cast);
  return text("{}{}{}", saturate ? ", saturate" : "", kRoundings[static_cast<size_t>(rounding)],
              may_flush ? ", flush" : "");
}

}  // namespace

std::string ExprPrinter::operator()(const Expr& expr) {
  uses_.clear();
  shared_.clear();
  next_shared_ = 0;
  for (const Expr& part : subexpressions({expr})) {
    for (const Expr& operand : part.operands()) ++uses_[operand];
  }
  return print(expr, 0);
}

std::string ExprPrinter::operator()(const Exprs& exprs) {
  return join(exprs, ", ", [&](const Expr& expr) { return (*this)(expr); });
}

std::string ExprPrinter::print(const Expr& expr, int outer_precedence) {
  constexpr size_t kShort = 32;
  if (expr.is_constant()) return print_constant(expr);
  if (expr.is(Kind::Variable)) return name_of(expr);
  if (const auto known = shared_.find(expr); known != shared_.end()) return known->second;
  std::string printed = print_operation(expr, outer_precedence);
  if (uses_[expr] < 2 || printed.size() <= kShort) return printed;
  return text("({} = {})", shared_[expr] = text("${}", next_shared_++), printed);
}

std::string ExprPrinter::print_operation(const Expr& expr, int outer_precedence) {
  const auto [word, precedence] = kNotations[static_cast<size_t>(expr.kind())];
  if (precedence > 0) {
    const std::string left = print(expr.operand(0), precedence);
    const int64_t constant =
        expr.type() == DType::Index ? expr.operand(1).as_integer().value_or(0) : 0;
    const std::string infix =
        expr.is(Kind::Add) && constant < 0
            ? text("{} - {}", left, -static_cast<uint64_t>(constant))
            : text("{} {} {}", left, word, print(expr.operand(1), precedence + 1));
    return precedence < outer_precedence ? text("({})", infix) : infix;
  }
  if (const auto term = contraction_term(expr)) {
    const bool counts_bits = term->multiplication == Multiplication::DifferingBits;
    const std::string lhs = print(term->lhs.value(), 0);
    return text("{}({}, {})", counts_bits ? "differing_bits" : word, lhs,
                print(term->rhs.value(), 0));
  }
  const std::string operands =
      join(expr.operands(), ", ", [&](const Expr& operand) { return print(operand, 0); });
  if (expr.is(Kind::Load)) {
    const int source = expr.source();
    return text("{}[{}]", source_name_ ? source_name_(source) : text("%{}", source), operands);
  }
  if (expr.is(Kind::Cast)) return text("{}({}{})", expr.type(), operands, print_options(expr));
  if (expr.is(Kind::Bitcast)) return text("bitcast<{}>({})", expr.type(), operands);
  return text("{}({})", word, operands);
}

const std::string& ExprPrinter::name_of(const Expr& variable) {
  const auto [entry, is_new] = names_.try_emplace(variable);
  if (is_new) {
    const std::string& name = variable.name();
    const int earlier = name_uses_[name]++;
    entry->second = is_identifier(name) ? name : quote(name);
    if (earlier > 0) entry->second += text(".{}", earlier);
  }
  return entry->second;
}

std::string_view to_string(Kind kind) { return kNotations[static_cast<size_t>(kind)].word; }

std::string to_string(const Expr& expr) { return ExprPrinter()(expr); }

}  // namespace tenon
