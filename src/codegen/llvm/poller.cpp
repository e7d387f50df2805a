#include "codegen/llvm/poller.h"

#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/host_module.h"

namespace tenon::codegen {
namespace {

/// This many iterations take from a fraction of a millisecond to tens of milliseconds.
constexpr int64_t kIterationsBetweenPolls = int64_t{1} << 18;

}  // namespace

Poller::Poller(llvm::IRBuilder<>& ir, llvm::Value* launch)
    : ir_(ir), launch_(launch), countdown_(ir.CreateAlloca(ir.getInt64Ty(), nullptr, "countdown")) {
  ir_.CreateStore(ir_.getInt64(kIterationsBetweenPolls), countdown_);
}

void Poller::count_iteration() {
  llvm::Function* kernel = ir_.GetInsertBlock()->getParent();
  auto* poll = llvm::BasicBlock::Create(ir_.getContext(), "poll", kernel);
  auto* stop = llvm::BasicBlock::Create(ir_.getContext(), "stop", kernel);
  auto* go_on = llvm::BasicBlock::Create(ir_.getContext(), "go_on", kernel);
  llvm::Value* left = ir_.CreateSub(ir_.CreateLoad(ir_.getInt64Ty(), countdown_), ir_.getInt64(1));
  ir_.CreateStore(left, countdown_);
  ir_.CreateCondBr(ir_.CreateIsNull(left), poll, go_on,
                   llvm::MDBuilder(ir_.getContext()).createUnlikelyBranchWeights());

  ir_.SetInsertPoint(poll);
  ir_.CreateStore(ir_.getInt64(kIterationsBetweenPolls), countdown_);
  llvm::CallInst* call =
      ir_.CreateCall(declare(*kernel->getParent(), runtime::Function::Poll), {launch_});
  // These attributes let the optimiser move loads and stores across the call.
  call->setOnlyAccessesInaccessibleMemory();
  call->setDoesNotThrow();
  ir_.CreateCondBr(ir_.CreateIsNull(call), go_on, stop);

  ir_.SetInsertPoint(stop);
  ir_.CreateRetVoid();
  ir_.SetInsertPoint(go_on);
}

}  // namespace tenon::codegen
