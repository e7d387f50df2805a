#include "codegen/llvm/expr_emitter.h"

#include <llvm/Analysis/VectorUtils.h>

#include "codegen/llvm/lane_patterns.h"
#include "expr/approximate.h"
#include "expr/arithmetic.h"
#include "expr/compose.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "support/error.h"
#include "support/ranges.h"
#include "support/setting.h"

namespace tenon::codegen {
namespace {

using llvm::Value;

bool is_vector(const Value* value) { return value->getType()->isVectorTy(); }

llvm::Align alignment_of(const llvm::Type* element) {
  return llvm::Align(element->getScalarSizeInBits() / 8);
}

}  // namespace

Value* ExprEmitter::operator()(const Expr& expr) {
  if (expr.is_constant()) {
    llvm::Type* type = register_type(ir_.getContext(), expr.type());
    if (const auto number = expr.as_real()) return llvm::ConstantFP::get(type, *number);
    return llvm::ConstantInt::get(type, expr.node()->payload, is_signed(expr.type()));
  }
  return get(expr, [&] { return compute(expr); });
}

Value* ExprEmitter::compute(const Expr& expr) {
  if (expr.is(Kind::Variable)) internal_error("variable {} is not bound", expr);
  if (expr.is(Kind::Load)) return load(expr);
  if (expr.is(Kind::Guarded)) return compute_guarded(expr);
  if (!has_instruction_for(expr)) {
    if (const Expr simpler = expand(expr); simpler != expr) return (*this)(simpler);
  }
  if (const Expr shorter = is_coarse_ ? approximate_coarsely(expr) : Expr(); shorter.defined())
    return (*this)(shorter);
  if (const Expr arithmetic = approximate(expr); arithmetic.defined())
    return compute_approximated(expr, arithmetic);
  if (const Expr arithmetic = compose(expr); arithmetic.defined())
    return compute_approximated(expr, arithmetic);
  return compute_directly(expr);
}

Value* ExprEmitter::compute_directly(const Expr& expr) {
  auto operands = map(expr.operands(), [&](const Expr& operand) { return (*this)(operand); });
  if (std::ranges::any_of(operands, is_vector)) {
    for (Value*& operand : operands) operand = widen(operand);
  }
  return emit_operation(ir_, expr, operands);
}

Value* ExprEmitter::compute_approximated(const Expr& call, const Expr& arithmetic) {
  Value* value = (*this)(arithmetic);
  const Expr is_beyond = is_beyond_approximation(call);
  if (is_beyond.is_false()) return value;
  Value* lanes = (*this)(is_beyond);
  const auto exact = [&] { return ir_.CreateSelect(lanes, compute_directly(call), value); };
  return choose(is_vector(lanes) ? ir_.CreateOrReduce(lanes) : lanes, exact, [&] { return value; });
}

Value* ExprEmitter::arm_of(const Expr& guard, size_t position) {
  Value* value = (*this)(guard.operand(position));
  return varies(guard) ? widen(value) : value;
}

Value* ExprEmitter::compute_guarded(const Expr& expr) {
  const Expr& condition = expr.operand(0);
  const auto first = [&] { return arm_of(expr, 1); };
  const auto second = [&] { return arm_of(expr, 2); };
  if (!varies(condition)) return choose((*this)(condition), first, second);

  // Most vectors lie wholly on one side of an edge, and then need no mask.
  const Exprs tests = conjuncts(condition);
  if (mask_ != nullptr ||
      !std::ranges::all_of(tests, [&](const Expr& test) { return is_threshold(test, lane_); }))
    return compute_masked(expr);
  const Expr at_start = substitute(condition, {{lane_, 0}});
  const Expr at_end = substitute(condition, {{lane_, length_ - 1}});
  return choose((*this)(at_start & at_end), first, [&] {
    if (tests.size() > 1 || !expr.operand(2).has_loads()) return compute_masked(expr);
    return choose((*this)(at_start | at_end), [&] { return compute_masked(expr); }, second);
  });
}

Value* ExprEmitter::compute_masked(const Expr& expr) {
  Value* condition = (*this)(expr.operand(0));
  const auto arm = [&](size_t position) { return arm_of(expr, position); };
  // An arm runs only if some lane takes it, so its scalar loads are as safe as its masked ones.
  const auto masked_arm = [&](size_t position, Value* taken) {
    if (!expr.operand(position).has_loads()) return arm(position);
    Value* mask = mask_ != nullptr ? ir_.CreateAnd(mask_, taken) : taken;
    const Setting masking(mask_, mask);
    const Setting guarding(is_guarded_, true);
    llvm::Type* type =
        mask->getType()->getWithNewType(register_type(ir_.getContext(), expr.type()));
    return choose(
        ir_.CreateOrReduce(mask), [&] { return arm(position); },
        [&] { return llvm::Constant::getNullValue(type); });
  };
  Value* first = masked_arm(1, condition);
  return ir_.CreateSelect(condition, first, masked_arm(2, ir_.CreateNot(condition)));
}

Value* ExprEmitter::address(int buffer, DType type, Value* position) {
  return ir_.CreateGEP(memory_type(ir_.getContext(), type), memories_.at(buffer).start, position);
}

Value* ExprEmitter::load(const Expr& access) {
  const Memory memory = memories_.at(access.source());
  const Expr& position = access.operand(0);
  llvm::Type* element = memory_type(ir_.getContext(), access.type());
  llvm::Type* vector = llvm::FixedVectorType::get(element, length_);
  Value* zeros = llvm::Constant::getNullValue(vector);
  if (!memory.is_read_only) note_writable();

  const auto at = [&](Value* offset) { return address(access.source(), access.type(), offset); };
  const auto plain = [&](llvm::Type* type, int64_t offset = 0) -> Value* {
    llvm::LoadInst* value =
        ir_.CreateAlignedLoad(type, at(in_lane(position + offset, 0)), alignment_of(element));
    if (memory.is_read_only) {
      value->setMetadata(llvm::LLVMContext::MD_invariant_load,
                         llvm::MDNode::get(ir_.getContext(), {}));
    }
    return value;
  };
  const auto contiguous = [&]() -> Value* {
    if (mask_ == nullptr || (memory.is_padded && !is_guarded_)) return plain(vector);
    return ir_.CreateMaskedLoad(vector, at(in_lane(position, 0)), alignment_of(element), mask_,
                                zeros);
  };

  const auto stride = varies(position) ? stride_along(position, lane_) : Expr(0);
  Value* value = nullptr;
  if (stride == Expr(0)) {
    value = plain(element);
  } else if (stride == Expr(1)) {
    value = contiguous();
  } else if (stride && stride->bounds().low == 0 && stride->bounds().high == 1) {
    // A broadcast that is decided at run time.
    value = choose((*this)(equal(*stride, 1)), contiguous, [&] { return widen(plain(element)); });
  } else if (const Expr split = stride ? Expr() : split_at_edges(access, lane_); split.defined()) {
    return (*this)(split);
  } else if (const auto near =
                 mask_ == nullptr ? find_neighbourhood(position, lane_, length_) : std::nullopt) {
    llvm::Type* piece = llvm::FixedVectorType::get(element, near->piece_length);
    const auto pieces = map(near->starts, [&](int64_t start) { return plain(piece, start); });
    value = ir_.CreateShuffleVector(
        pieces.size() == 1 ? pieces[0] : llvm::concatenateVectors(ir_, pieces), near->sources);
  } else if (mask_ == nullptr && !position.has_loads()) {
    value = zeros;
    for (uint64_t lane = 0; lane < length_; ++lane) {
      Value* one =
          ir_.CreateAlignedLoad(element, at(in_lane(position, lane)), alignment_of(element));
      value = ir_.CreateInsertElement(value, one, lane);
    }
  } else {
    value =
        ir_.CreateMaskedGather(vector, at((*this)(position)), alignment_of(element), mask_, zeros);
  }
  return access.type() == DType::Bool ? ir_.CreateIsNotNull(value) : value;
}

void ExprEmitter::store(int buffer, const Expr& position, const Expr& value) {
  llvm::Type* element = memory_type(ir_.getContext(), value.type());
  const llvm::Align alignment = alignment_of(element);
  const bool is_wide = varies(position);
  Value* data = is_wide ? widen((*this)(value)) : (*this)(value);
  ensure(is_wide || !is_vector(data), "lanes do not store to one place");
  data = ir_.CreateZExtOrBitCast(data, data->getType()->getWithNewType(element));

  const bool is_scattered = is_wide && stride_along(position, lane_) != Expr(1);
  if (is_scattered && mask_ == nullptr && !position.has_loads()) {
    for (uint64_t lane = 0; lane < length_; ++lane) {
      ir_.CreateAlignedStore(ir_.CreateExtractElement(data, lane),
                             address(buffer, value.type(), in_lane(position, lane)), alignment);
    }
  } else if (is_scattered) {
    ir_.CreateMaskedScatter(data, address(buffer, value.type(), (*this)(position)), alignment,
                            mask_);
  } else {
    Value* first = address(buffer, value.type(), in_lane(position, 0));
    if (!is_wide || mask_ == nullptr) {
      ir_.CreateAlignedStore(data, first, alignment);
    } else if (memories_.at(buffer).is_padded) {
      Value* old = ir_.CreateAlignedLoad(data->getType(), first, alignment);
      ir_.CreateAlignedStore(ir_.CreateSelect(mask_, data, old), first, alignment);
    } else {
      ir_.CreateMaskedStore(data, first, alignment, mask_);
    }
  }
  forget_writable();
}

void ExprEmitter::branch(Value* condition, const std::function<void()>& then,
                         const std::function<void()>& otherwise) {
  llvm::Function* function = ir_.GetInsertBlock()->getParent();
  auto* first = llvm::BasicBlock::Create(ir_.getContext(), "then", function);
  auto* second = llvm::BasicBlock::Create(ir_.getContext(), "else", function);
  auto* after = llvm::BasicBlock::Create(ir_.getContext(), "joined", function);
  ir_.CreateCondBr(condition, first, second);
  for (const auto& [block, body] : {std::pair(first, &then), std::pair(second, &otherwise)}) {
    ir_.SetInsertPoint(block);
    scoped(*body);
    ir_.CreateBr(after);
  }
  ir_.SetInsertPoint(after);
}

Value* ExprEmitter::choose(Value* condition, const std::function<Value*()>& then,
                           const std::function<Value*()>& otherwise) {
  std::vector<std::pair<Value*, llvm::BasicBlock*>> arms;
  const auto run = [&](const std::function<Value*()>& arm) {
    Value* value = arm();
    arms.emplace_back(value, ir_.GetInsertBlock());
  };
  branch(condition, [&] { run(then); }, [&] { run(otherwise); });
  llvm::PHINode* result = ir_.CreatePHI(arms[0].first->getType(), 2);
  for (const auto& [value, block] : arms) result->addIncoming(value, block);
  return result;
}

void ExprEmitter::in_lanes(const Expr& lane, int width, const std::function<void()>& body) {
  ensure(!lane_.defined(), "lanes do not nest");
  // A fixed count makes a shorter vector, since masked stores are slow on some processors.
  const auto count = lane.extent().as_integer();
  length_ = count.value_or(width);
  const auto numbers = [&](llvm::Type* type) {
    return llvm::ConstantVector::get(map(iota(0, length_), [&](int64_t i) -> llvm::Constant* {
      return llvm::ConstantInt::get(type, i);
    }));
  };
  if (!count) {
    Value* active = widen(ir_.CreateTrunc((*this)(lane.extent()), ir_.getInt32Ty()));
    mask_ = ir_.CreateICmpSLT(numbers(ir_.getInt32Ty()), active);
  }
  lane_ = lane;
  scoped([&] {
    bind(lane, numbers(ir_.getInt64Ty()));
    body();
  });
  lane_ = {};
  length_ = 1;
  mask_ = nullptr;
}

Value* ExprEmitter::in_lane(const Expr& position, uint64_t lane) {
  return (*this)(varies(position) ? substitute(position, {{lane_, lane}}) : position);
}

Value* ExprEmitter::widen(Value* value) {
  return is_vector(value) ? value : ir_.CreateVectorSplat(length_, value);
}

bool ExprEmitter::has_instruction_for(const Expr& cast) const {
  if (processor_ == nullptr || !cast.is(Kind::Cast)) return false;
  return is_float16_cast(cast) ? processor_->casts_float16
                               : processor_->casts_bfloat16 && narrowing_of(cast).may_flush;
}

bool ExprEmitter::varies(const Expr& expr) const {
  return lane_.defined() && depends_on(expr, lane_);
}

}  // namespace tenon::codegen
