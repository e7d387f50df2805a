#include "codegen/llvm/wasm_offsets.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/Local.h>

#include "codegen/web/module.h"

namespace tenon::codegen {

void mark_wasm_offsets(llvm::Function& function) {
  // Only the stack lies below the weights, and kernels use little of it. So no address that is
  // accessed is smaller than this, and such an offset has not wrapped to reach it.
  constexpr uint64_t kLargestOffset = web::kWeightsAddress / 2;
  const llvm::DataLayout& layout = function.getDataLayout();
  llvm::SmallVector<llvm::WeakTrackingVH> replaced;
  for (llvm::Instruction& access : llvm::instructions(function)) {
    llvm::Value* address = llvm::getLoadStorePointerOperand(&access);
    if (address == nullptr) continue;
    llvm::APInt offset(layout.getIndexTypeSizeInBits(address->getType()), 0);
    llvm::Value* base = address->stripAndAccumulateConstantOffsets(layout, offset, true);
    if (offset.isZero() || offset.ugt(kLargestOffset)) continue;
    llvm::IRBuilder<> ir(&access);
    access.setOperand(
        llvm::isa<llvm::StoreInst>(access) ? 1 : 0,
        ir.CreatePtrAdd(base, ir.getInt(offset), "", llvm::GEPNoWrapFlags::noUnsignedWrap()));
    replaced.emplace_back(address);
  }
  // Instruction selection would merge an unmarked sum with its marked twin, and lose the mark.
  llvm::RecursivelyDeleteTriviallyDeadInstructionsPermissive(replaced);
}

}  // namespace tenon::codegen
