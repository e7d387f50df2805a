#pragma once

#include <llvm/IR/IRBuilder.h>

namespace tenon::codegen {

/// Lets a run be stopped in the middle of a task. It counts the iterations of a kernel's loops, and
/// after so many calls `tenon_poll`.
class Poller {
 public:
  /// In the kernel's entry block. `launch` is its last argument.
  Poller(llvm::IRBuilder<>& ir, llvm::Value* launch);

  /// At the end of a loop's body. The kernel returns from there if the run is stopped.
  void count_iteration();

 private:
  llvm::IRBuilder<>& ir_;
  llvm::Value* launch_;
  llvm::Value* countdown_;
};

}  // namespace tenon::codegen
