#pragma once

#include <llvm/IR/IRBuilder.h>

namespace tenon::codegen {

/// Lets a run be stopped in the middle of a task. It counts the iterations of a kernel's loops, and
/// periodically calls `tenon_poll`.
class Poller {
 public:
  /// The builder must be in the kernel's entry block. `launch` is the kernel's last argument.
  Poller(llvm::IRBuilder<>& ir, llvm::Value* launch);

  /// Call this at the end of a loop's body. The kernel returns from there if the run is stopped.
  void count_iteration();

 private:
  llvm::IRBuilder<>& ir_;
  llvm::Value* launch_;
  llvm::Value* countdown_;
};

}  // namespace tenon::codegen
