#include "codegen/source/expr_writer.h"

#include <cfloat>

#include "codegen/source/spelling.h"
#include "expr/approximate.h"
#include "expr/arithmetic.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::source {
namespace {

/// C does not flush denormals, for which the logarithm's polynomial is wrong.
Expr needs_library(const Expr& call) {
  const Expr& x = call.operand(0);
  return call.is(Kind::Log) ? x < real(x.type(), FLT_MIN) : is_beyond_approximation(call);
}

/// Compilers warn of a comparison with a constant that the other's type decides.
bool compares(const Expr& expr) {
  const bool divides_with_sign = is_signed(expr.type()) && expr.type() != DType::Index &&
                                 expr.kind() >= Kind::Div && expr.kind() <= Kind::FloorMod;
  const bool orders = is_comparison(expr.kind()) || expr.is(Kind::Min) || expr.is(Kind::Max);
  const Expr& first = expr.operand(0);
  return divides_with_sign || (orders && !is_float(first.type()) && first.type() != DType::Index);
}

}  // namespace

std::string ExprWriter::operator()(const Expr& expr) {
  return expr.is_constant() ? spell_constant(expr) : get(expr, [&] { return compute(expr); });
}

void ExprWriter::block(const std::string& head, const std::function<void()>& body) {
  code_.block(head, [&] { scoped(body); });
}

std::string ExprWriter::compute(const Expr& expr) {
  if (expr.is(Kind::Variable)) internal_error("variable {} is not bound", expr);
  const auto operand = [&](size_t i) { return (*this)(expr.operand(i)); };
  if (expr.is(Kind::Guarded))
    return choose(expr.operand(0), expr, [&] { return operand(1); }, [&] { return operand(2); });
  if (expr.is(Kind::Load)) {
    const std::string position = operand(0);
    const Memory& memory = memories.at(expr.source());
    if (!memory.is_read_only) note_writable();
    return code_.define(type_of(expr), text(expr.type() == DType::Bool ? "{}[{}] != 0" : "{}[{}]",
                                            memory.name, position));
  }
  const auto directly = [&] {
    // They also warn of a variable that is compared with itself.
    if (compares(expr) && operand(0) == operand(1))
      return spell_operation(expr,
                             {code_.define(type_of(expr.operand(0)), operand(0)), operand(1)});
    return spell_operation(expr, map(expr.operands(), [&](const Expr& one) {
                             const bool is_named = one.is_constant() && compares(expr);
                             return is_named ? code_.define(type_of(one), (*this)(one))
                                             : (*this)(one);
                           }));
  };
  if (const Expr arithmetic = approximate(expr); arithmetic.defined()) {
    const Expr is_beyond = needs_library(expr);
    if (is_beyond.is_false()) return (*this)(arithmetic);
    return choose(is_beyond, expr, directly, [&] { return (*this)(arithmetic); });
  }
  return code_.define(type_of(expr), directly());
}

std::string ExprWriter::choose(const Expr& condition, const Expr& like,
                               const std::function<std::string()>& then,
                               const std::function<std::string()>& otherwise) {
  const std::string test = (*this)(condition);
  std::string name = code_.fresh('v');
  code_.line(text("{} {};", type_of(like), name));
  block(text("if ({})", test), [&] { code_.line(text("{} = {};", name, then())); });
  block("else", [&] { code_.line(text("{} = {};", name, otherwise())); });
  return name;
}

}  // namespace tenon::source
