#include "host/writer.h"

#include <unordered_set>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "graph/entropy.h"
#include "support/error.h"
#include "support/ranges.h"
#include "support/setting.h"

namespace tenon::host {
namespace {

bool is_plain(const Expr& expr) {
  return expr.type() == DType::Index || expr.type() == DType::Bool;
}

std::optional<Opcode> opcode_for(const Expr& expr) {
  if (!is_plain(expr) || !std::ranges::all_of(expr.operands(), is_plain)) return std::nullopt;
  switch (expr.kind()) {
    case Kind::FloorDiv: return Opcode::FloorDivide;
    case Kind::FloorMod: return Opcode::FloorModulo;
    case Kind::Min: return Opcode::Min;
    case Kind::Max: return Opcode::Max;
    case Kind::Equal: return Opcode::Equal;
    case Kind::Less: return Opcode::Less;
    case Kind::LessEqual: return Opcode::LessEqual;
    case Kind::And: return Opcode::And;
    case Kind::Or: return Opcode::Or;
    case Kind::Select: return Opcode::Select;
    default: return std::nullopt;
  }
}

}  // namespace

Writer::Writer(size_t routine_count) { code_.resumptions.resize(routine_count); }

void Writer::begin(const runtime::Routine& routine) {
  code_.resumptions[code_.routines.size()] = code_.operations.size();
  code_.routines.push_back(routine);
  code_.routines.back().register_count = runtime::kFirstBufferRegister + (2 * routine.buffer_count);
  overflow_ = new_label();
  known_.clear();
  trail_.clear();
  used_.clear();
  free_.clear();
}

void Writer::transfer(runtime::Transfer kind) {
  const bool comes_back = kind == runtime::Calling;
  if (comes_back) move({runtime::kResumeRegister}, std::ssize(code_.resumptions));
  emit(Opcode::Return, {int64_t{kind}});
  if (comes_back) code_.resumptions.push_back(code_.operations.size());
}

Register Writer::emit(Opcode opcode, Operands operands) {
  Register result;
  if (has_result(opcode)) {
    if (free_.empty()) free_.push_back(lasting_register());
    result = used_.emplace_back(free_.back());
    free_.pop_back();
  }
  code_.operations.push_back({opcode, std::move(operands), result, overflow_.number});
  return result;
}

Register Writer::call(runtime::Function function, const Operands& arguments) {
  ensure(std::ssize(arguments) == info(function).signature.parameter_count,
         "a call of the runtime has an argument for each parameter");
  return emit(Opcode::Call, concat({function}, arguments));
}

void Writer::move(Register target, const Operand& value) {
  code_.operations.push_back({Opcode::Move, {value}, target});
}

Writer::Label Writer::new_label() {
  positions_.push_back(0);
  return {positions_.size() - 1};
}

void Writer::jump(Label label, Opcode opcode, Operands operands) {
  code_.operations.push_back({opcode, std::move(operands), {}, label.number});
}

void Writer::bind(const Expr& symbol, const Operand& value) {
  known_.insert_or_assign(symbol, value);
  trail_.push_back(symbol);
}

Operand Writer::evaluate(const Expr& expr) {
  if (const auto number = expr.as_integer()) return *number;
  if (const auto entry = known_.find(expr); entry != known_.end()) return entry->second;
  Operand value = compute(expr);
  bind(expr, value);
  return value;
}

Operand Writer::estimate(const Expr& expr) {
  const Setting unchecked(checks_overflow_, false);
  return evaluate(expr);
}

Operand Writer::compute(const Expr& expr) {
  // Entropy takes a system call, so only a program that uses it asks for it.
  if (expr == run_entropy())
    return call(runtime::Function::Entropy, {Register{runtime::kContextRegister}});
  if (expr.is(Kind::Variable)) internal_error("variable {} is not bound", expr);
  const auto operands = [&] {
    return map(expr.operands(), [&](const Expr& operand) { return evaluate(operand); });
  };
  if (expr.type() == DType::Index && expr.is(Kind::Add))
    return emit(checks_overflow_ ? Opcode::CheckedAdd : Opcode::Add, operands());
  if (expr.type() == DType::Index && expr.is(Kind::Mul))
    return emit(checks_overflow_ ? Opcode::CheckedMultiply : Opcode::Multiply, operands());
  if (expr.type() == DType::Bool && expr.is(Kind::Not))
    return emit(Opcode::Equal, concat(operands(), {0}));
  const auto opcode = opcode_for(expr);
  return opcode ? emit(*opcode, operands()) : call_helper(expr);
}

/// Index subexpressions are computed outside the helper, so that their overflow is checked.
Operand Writer::call_helper(const Expr& expr) {
  Helper helper{text("helper_{}", code_.helpers.size()), {}, {}};
  const size_t number = code_.helpers.size();
  code_.helpers.emplace_back();
  Operands arguments;
  Substitution parameters;
  std::unordered_set<Expr> seen;
  const auto find_parameters = [&](const auto& self, const Expr& parent) -> void {
    for (const Expr& part : parent.operands()) {
      if (part.is_constant() || !seen.insert(part).second) continue;
      if (part.is(Kind::Variable) || part.type() == DType::Index) {
        arguments.push_back(evaluate(part));
        parameters[part] =
            helper.parameters.emplace_back(variable("x", part.type(), part.bounds()));
      } else {
        self(self, part);
      }
    }
  };
  find_parameters(find_parameters, expr);
  helper.value = substitute(expr, parameters);
  const Address function{Address::Of::Helper, helper.name};
  code_.helpers[number] = std::move(helper);
  return emit(Opcode::Call, {function, emit(Opcode::List, std::move(arguments))});
}

void Writer::scoped(const std::function<void()>& body) {
  const size_t known = trail_.size();
  const size_t used = used_.size();
  body();
  for (; trail_.size() > known; trail_.pop_back()) known_.erase(trail_.back());
  for (; used_.size() > used; used_.pop_back()) free_.push_back(used_.back());
}

Bytecode Writer::finish() && {
  for (Operation& operation : code_.operations)
    operation.destination = may_jump(operation.opcode) ? positions_[operation.destination] : 0;
  return std::move(code_);
}

}  // namespace tenon::host
