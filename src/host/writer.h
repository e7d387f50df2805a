#pragma once

#include <functional>
#include <unordered_map>

#include "host/bytecode.h"

namespace tenon::host {

using Operands = std::vector<Operand>;

/// Writes bytecode an operation at a time. It hands out registers, and computes each scalar
/// expression once where that is safe.
class Writer {
 public:
  struct Label {
    size_t number;
  };

  explicit Writer(size_t routine_count);

  /// Starts the next routine, which shares no register and nothing computed with the last.
  void begin(const runtime::Routine& routine);
  /// Hands control to the runtime. After a plain call, the frame goes on from here.
  void transfer(runtime::Transfer kind);

  /// Adds an operation. Its result's register lasts to the end of the scope.
  Register emit(Opcode opcode, Operands operands);
  /// Calls the runtime. The result is meaningless if the function returns nothing.
  Register call(runtime::Function function, const Operands& arguments);
  void move(Register target, const Operand& value);
  /// A register that lasts for the whole routine.
  Register lasting_register() { return {static_cast<int>(code_.routines.back().register_count++)}; }

  Label new_label();
  void place(Label label) { positions_[label.number] = code_.operations.size(); }
  void jump(Label label, Opcode opcode = Opcode::Jump, Operands operands = {});
  /// Where a routine goes if a size overflows. The caller places it.
  Label overflow() const { return overflow_; }

  void bind(const Expr& symbol, const Operand& value);
  /// Computes an expression, and returns its bits. Those of a boolean are 0 or 1.
  Operand evaluate(const Expr& expr);
  /// As `evaluate`, but sizes may wrap around, which suits an estimate or a message. The result is
  /// forgotten at the end of the scope, which must hold no `evaluate` after it.
  Operand estimate(const Expr& expr);

  /// Runs `body`, and then forgets what it computed or bound.
  void scoped(const std::function<void()>& body);

  Bytecode finish() &&;

 private:
  Operand compute(const Expr& expr);
  Operand call_helper(const Expr& expr);

  Bytecode code_;
  /// The position of each label. Until `finish`, a jump's destination is a label's number.
  std::vector<size_t> positions_;
  Label overflow_ = {};
  bool checks_overflow_ = true;
  std::unordered_map<Expr, Operand> known_;
  /// The keys of `known_`, and the registers in use, in the order that they came.
  Exprs trail_;
  std::vector<Register> used_;
  std::vector<Register> free_;
};

}  // namespace tenon::host
