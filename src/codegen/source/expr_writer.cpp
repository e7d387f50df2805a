#include "codegen/source/expr_writer.h"

#include "expr/approximate.h"
#include "expr/arithmetic.h"
#include "expr/compose.h"
#include "expr/narrow.h"
#include "loop/words.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::source {
namespace {

/// Whether `expr` compares integers. Its constants then go through variables, since C compilers
/// warn of a comparison whose result follows from an operand's type.
bool compares(const Expr& expr) {
  const bool divides_with_sign = is_signed(expr.type()) && expr.type() != DType::Index &&
                                 expr.kind() >= Kind::Div && expr.kind() <= Kind::FloorMod;
  const bool orders = is_comparison(expr.kind()) || expr.is(Kind::Min) || expr.is(Kind::Max);
  const Expr& first = expr.operand(0);
  return divides_with_sign || (orders && !is_float(first.type()) && first.type() != DType::Index);
}

}  // namespace

std::string ExprWriter::operator()(const Expr& expr) {
  return expr.is_constant() ? syntax.constant(expr) : get(expr, [&] { return compute(expr); });
}

std::string ExprWriter::assignable(std::string_view type, const std::string& value) const {
  return dialect_.converts_implicitly ? value : syntax.convert(type, value);
}

std::string ExprWriter::define(const Expr& like, const std::string& value) {
  const std::string_view type = syntax.type_of(like);
  return code_.define(text("{}{}", is_float(like.type()) ? dialect_.precise : "", type),
                      assignable(type, value));
}

std::string ExprWriter::element(int buffer, DType type, const Expr& position) {
  const Memory& memory = memories.at(buffer);
  const std::string at = (*this)(position);
  if (memory.is_chunks) return text("{0}[{1} >> 2][{1} & 3]", memory.name, assignable("int", at));
  if (!memory.is_address) return text("{}[{}]", memory.name, assignable("int", at));
  return text("{}_{}({} + uint64_t({}) * {}).value", memory.is_read_only ? "In" : "At",
              type_name(type), memory.name, at, byte_size(type));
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
    const std::string value = element(expr.source(), expr.type(), expr.operand(0));
    if (!memories.at(expr.source()).is_read_only) note_writable();
    return define(expr, expr.type() == DType::Bool ? value + " != 0" : value);
  }
  if (dialect_.casts_float16 && is_float16_cast(expr))
    return define(expr, text("tenon_to_{}({})", expr.type(), operand(0)));
  if (const Exprs pair = dialect_.casts_float16 ? loop::casts_in(expr) : Exprs(); !pair.empty()) {
    const std::string low = (*this)(pair[0].operand(0));
    return define(expr,
                  text("tenon_to_{}s({}, {})", pair[0].type(), low, (*this)(pair[1].operand(0))));
  }
  if (is_coarse && !dialect_.coarse_exp.empty() && expr.is(Kind::Exp) &&
      expr.type() == DType::Float32)
    return define(expr, text("{}({})", dialect_.coarse_exp, operand(0)));
  if (const Expr simpler = expand(expr); simpler != expr) return (*this)(simpler);
  const auto directly = [&] {
    // Compilers also warn of a variable that is compared with itself.
    if (compares(expr) && operand(0) == operand(1))
      return syntax.operation(expr, {define(expr.operand(0), operand(0)), operand(1)});
    return syntax.operation(expr, map(expr.operands(), [&](const Expr& one) {
                              return one.is_constant() && compares(expr) ? define(one, (*this)(one))
                                                                         : (*this)(one);
                            }));
  };
  if (const Expr arithmetic = approximate(expr); arithmetic.defined()) {
    const Expr is_beyond = is_beyond_approximation(expr);
    if (is_beyond.is_false()) return (*this)(arithmetic);
    return choose(is_beyond, expr, directly, [&] { return (*this)(arithmetic); });
  }
  const bool must_compose =
      !dialect_.has_libm && is_unary(expr.kind()) && expr.type() == DType::Float32;
  if (const Expr composed = must_compose ? compose(expr) : Expr(); composed.defined())
    return (*this)(composed);
  return define(expr, directly());
}

std::string ExprWriter::choose(const Expr& condition, const Expr& like,
                               const std::function<std::string()>& then,
                               const std::function<std::string()>& otherwise) {
  const std::string test = (*this)(condition);
  std::string name = code_.fresh('v');
  const std::string_view type = syntax.type_of(like);
  const auto assign = [&](const std::string& value) {
    code_.line(text("{} = {};", name, assignable(type, value)));
  };
  code_.line(text("{} {};", type, name));
  block(text("if ({})", test), [&] { assign(then()); });
  block("else", [&] { assign(otherwise()); });
  return name;
}

}  // namespace tenon::source
