#pragma once

#include "runtime/device/driver.h"

namespace tenon::runtime {

/// A device's memory. Small pieces are cut from large allocations, of which a driver allows few.
/// What is released is reused without waiting, since work is done in order.
class Pool {
 public:
  /// Released blocks wait to be reused, but with more bytes of them than this, a request that none
  /// fits frees them all.
  static constexpr int64_t kMostSpareBytes = int64_t{1} << 30;

  /// Returns null if there is no memory.
  char* allocate(int64_t bytes);
  void release(char* address, int64_t bytes);
  /// Frees the blocks that have been spare for hundreds of runs.
  void end_run();
  /// Frees the blocks that have been spare for at least so many runs.
  void trim(int64_t runs = 0);
  /// Frees everything. The caller has waited for the device.
  void clear();

 private:
  /// Pieces are powers of two, from 256 bytes to 1 MB. Anything larger is a block of its own.
  static constexpr int kLeastBits = 8;
  static constexpr int kSizes = 13;

  struct Block {
    char* address;
    int64_t bytes;
    bool is_spare;
    int64_t last_run;
  };

  static int size_class(int64_t bytes);
  char* allocate_block(int64_t bytes);
  char* allocate_anew(int64_t bytes);

  driver::List<char*> spare_[kSizes];
  driver::List<char*> chunks_;
  int64_t left_ = 0;
  driver::List<Block> blocks_;
  int64_t runs_ = 0;
};

}  // namespace tenon::runtime
