// The instructions for each kind of expression. `expr/scalar.h` says what they must compute.

#include <llvm/IR/Module.h>

#include <cmath>

#include "codegen/llvm/expr_emitter.h"
#include "expr/narrow.h"
#include "expr/scalar.h"
#include "support/error.h"

namespace tenon::codegen {
namespace {

using Ir = llvm::IRBuilder<>;
using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

/// On x86, LLVM's saturating conversion takes a vector's lanes one by one.
Value* saturate_in_lanes(Ir& ir, Value* x, DType to, llvm::Type* type) {
  const scalar::IntegerType range(to);
  const auto bound = [&](int64_t value) {
    return llvm::ConstantFP::get(x->getType(), static_cast<double>(value));
  };
  Value* zero = bound(0);
  Value* lowest = bound(range.lowest());
  if (is_signed(to)) x = ir.CreateSelect(ir.CreateFCmpORD(x, x), x, zero);
  x = ir.CreateSelect(ir.CreateFCmpOGT(x, lowest), x, lowest);
  Value* highest = bound(range.highest());
  Value* fits = ir.CreateFCmpOLT(x, highest);
  // A float32 cannot hold the largest int32.
  if (to == DType::Int32) {
    return ir.CreateSelect(fits, ir.CreateFPToSI(x, type),
                           llvm::ConstantInt::get(type, range.highest()));
  }
  return ir.CreateTrunc(
      ir.CreateFPToSI(ir.CreateSelect(fits, x, highest), type->getWithNewBitWidth(32)), type);
}

Value* convert(Ir& ir, Value* x, DType from, DType to) {
  llvm::Type* type = x->getType()->getWithNewType(register_type(ir.getContext(), to));
  // Registers hold a 16-bit float as an integer.
  llvm::Type* half =
      type->getWithNewType(to == DType::BFloat16 ? ir.getBFloatTy() : ir.getHalfTy());
  if (from == DType::Float16) return ir.CreateFPExt(ir.CreateBitCast(x, half), type);
  if (is_16_bit_float(to)) return ir.CreateBitCast(ir.CreateFPTrunc(x, half), type);
  if (is_float(from) && is_float(to)) return ir.CreateFPCast(x, type);
  if (is_float(to)) return is_signed(from) ? ir.CreateSIToFP(x, type) : ir.CreateUIToFP(x, type);
  if (!is_float(from)) return ir.CreateIntCast(x, type, is_signed(from));
  if (type->isVectorTy() && (byte_size(to) <= 2 || to == DType::Int32) &&
      ir.GetInsertBlock()->getModule()->getTargetTriple().isX86())
    return saturate_in_lanes(ir, x, to, type);
  return ir.CreateIntrinsic(is_signed(to) ? Intrinsic::fptosi_sat : Intrinsic::fptoui_sat,
                            {type, x->getType()}, {x});
}

Value* unary_operation(Ir& ir, Kind kind, Value* x) {
  switch (kind) {
    case Kind::Neg: return ir.CreateFNeg(x);
    case Kind::Not: return ir.CreateNot(x);
    case Kind::PopCount: return ir.CreateUnaryIntrinsic(Intrinsic::ctpop, x);
    case Kind::Abs: return ir.CreateUnaryIntrinsic(Intrinsic::fabs, x);
    case Kind::Sqrt: return ir.CreateUnaryIntrinsic(Intrinsic::sqrt, x);
    case Kind::Floor: return ir.CreateUnaryIntrinsic(Intrinsic::floor, x);
    case Kind::Ceil: return ir.CreateUnaryIntrinsic(Intrinsic::ceil, x);
    case Kind::Round: return ir.CreateUnaryIntrinsic(Intrinsic::nearbyint, x);
    case Kind::Sin: return ir.CreateUnaryIntrinsic(Intrinsic::sin, x);
    case Kind::Cos: return ir.CreateUnaryIntrinsic(Intrinsic::cos, x);
    default: internal_error("{} has no instruction", to_string(kind));
  }
}

/// A compare and a select in this order are one instruction on x86, which passes on a NaN in `a`.
Value* float_extremum(Ir& ir, const Expr& expr, Value* a, Value* b) {
  const auto is_number = [](const Expr& x) { return !std::isnan(x.as_real().value_or(NAN)); };
  if (is_number(expr.operand(0))) std::swap(a, b);
  Value* result =
      ir.CreateSelect(expr.is(Kind::Min) ? ir.CreateFCmpOLT(b, a) : ir.CreateFCmpOGT(b, a), b, a);
  if (std::ranges::any_of(expr.operands(), is_number)) return result;
  return ir.CreateSelect(ir.CreateFCmpUNO(b, b), b, result);
}

Value* float_operation(Ir& ir, const Expr& expr, Value* a, Value* b) {
  switch (expr.kind()) {
    case Kind::Add: return ir.CreateFAdd(a, b);
    case Kind::Sub: return ir.CreateFSub(a, b);
    case Kind::Mul: return ir.CreateFMul(a, b);
    case Kind::Div: return ir.CreateFDiv(a, b);
    case Kind::Rem: return ir.CreateFRem(a, b);
    case Kind::Min:
    case Kind::Max: return float_extremum(ir, expr, a, b);
    case Kind::Pow: return ir.CreateBinaryIntrinsic(Intrinsic::pow, a, b);
    case Kind::Equal: return ir.CreateFCmpOEQ(a, b);
    case Kind::Less: return ir.CreateFCmpOLT(a, b);
    case Kind::LessEqual: return ir.CreateFCmpOLE(a, b);
    default: internal_error("no such binary operation on floats");
  }
}

Value* division(Ir& ir, const Expr& expr, Value* a, Value* b) {
  const auto number = [&](int64_t value) {
    return llvm::ConstantInt::getSigned(a->getType(), value);
  };
  const bool is_quotient = expr.is(Kind::Div) || expr.is(Kind::FloorDiv);
  const auto is_natural = [](const Expr& x) {
    return is_unsigned(x.type()) || x.bounds().low >= 0;
  };
  if (std::ranges::all_of(expr.operands(), is_natural)) {
    Value* divisor = b;
    if (!llvm::isa<llvm::Constant>(b) || expr.operand(1).as_integer().value_or(0) == 0) {
      divisor = ir.CreateBinaryIntrinsic(Intrinsic::umax, b, number(1));
    }
    return is_quotient ? ir.CreateUDiv(a, divisor) : ir.CreateURem(a, divisor);
  }
  // Dividing by 0, or the lowest integer by -1, would trap.
  Value* negates = ir.CreateICmpEQ(b, number(-1));
  Value* divisor =
      ir.CreateSelect(ir.CreateOr(negates, ir.CreateICmpEQ(b, number(0))), number(1), b);
  Value* rest = ir.CreateSRem(a, divisor);
  Value* cut =
      is_quotient ? ir.CreateSelect(negates, ir.CreateNeg(a), ir.CreateSDiv(a, divisor)) : rest;
  if (expr.is(Kind::Div) || expr.is(Kind::Rem)) return cut;
  Value* rounded_up = ir.CreateAnd(ir.CreateICmpNE(rest, number(0)),
                                   ir.CreateICmpSLT(ir.CreateXor(rest, divisor), number(0)));
  return ir.CreateSelect(rounded_up, ir.CreateAdd(cut, is_quotient ? number(-1) : divisor), cut);
}

Value* integer_operation(Ir& ir, const Expr& expr, Value* a, Value* b) {
  const DType type = expr.operand(0).type();
  const bool has_sign = is_signed(type);
  const auto count = [&] { return ir.CreateAnd(b, info(type).bits - 1); };
  switch (expr.kind()) {
    case Kind::Add: return ir.CreateAdd(a, b);
    case Kind::Sub: return ir.CreateSub(a, b);
    case Kind::Mul: return ir.CreateMul(a, b);
    case Kind::Min:
      return ir.CreateBinaryIntrinsic(has_sign ? Intrinsic::smin : Intrinsic::umin, a, b);
    case Kind::Max:
      return ir.CreateBinaryIntrinsic(has_sign ? Intrinsic::smax : Intrinsic::umax, a, b);
    case Kind::And: return ir.CreateAnd(a, b);
    case Kind::Or: return ir.CreateOr(a, b);
    case Kind::Xor: return ir.CreateXor(a, b);
    case Kind::ShiftLeft: return ir.CreateShl(a, count());
    case Kind::ShiftRight: return has_sign ? ir.CreateAShr(a, count()) : ir.CreateLShr(a, count());
    case Kind::Equal: return ir.CreateICmpEQ(a, b);
    case Kind::Less: return has_sign ? ir.CreateICmpSLT(a, b) : ir.CreateICmpULT(a, b);
    case Kind::LessEqual: return has_sign ? ir.CreateICmpSLE(a, b) : ir.CreateICmpULE(a, b);
    case Kind::Pow: internal_error("no power of integers");
    default: return division(ir, expr, a, b);
  }
}

}  // namespace

llvm::Type* register_type(llvm::LLVMContext& context, DType type) {
  if (type == DType::Float32) return llvm::Type::getFloatTy(context);
  if (type == DType::Float64) return llvm::Type::getDoubleTy(context);
  return llvm::Type::getIntNTy(context, type == DType::Bool ? 1 : 8 * byte_size(type));
}

llvm::Type* memory_type(llvm::LLVMContext& context, DType type) {
  return register_type(context, type == DType::Bool ? DType::UInt8 : type);
}

Value* emit_operation(Ir& ir, const Expr& expr, const std::vector<Value*>& operands) {
  const Kind kind = expr.kind();
  const DType from = expr.operand(0).type();
  if (is_unary(kind)) return unary_operation(ir, kind, operands[0]);
  if (is_binary(kind))
    return (is_float(from) ? float_operation : integer_operation)(ir, expr, operands[0],
                                                                  operands[1]);
  llvm::Type* type = operands[0]->getType();
  switch (kind) {
    case Kind::Cast: return convert(ir, operands[0], from, expr.type());
    case Kind::Bitcast:
      return ir.CreateBitCast(operands[0],
                              type->getWithNewType(register_type(ir.getContext(), expr.type())));
    case Kind::MulAdd: return ir.CreateIntrinsic(Intrinsic::fmuladd, {type}, operands);
    default: return ir.CreateSelect(operands[0], operands[1], operands[2]);
  }
}

}  // namespace tenon::codegen
