#pragma once

#include "runtime/device/driver.h"

namespace tenon::runtime {

/// A device's memory. Small pieces are cut from large allocations, of which a driver allows few,
/// and are reused without waiting, since work is done in order.
class Pool {
 public:
  char* allocate(int64_t bytes);
  void release(char* address, int64_t bytes);
  void clear();

 private:
  /// Pieces are powers of two, from 256 bytes to 1 MB.
  static constexpr int kLeastBits = 8;
  static constexpr int kSizes = 13;

  static int size_class(int64_t bytes);

  driver::List<char*> spare_[kSizes];
  driver::List<char*> chunks_;
  int64_t left_ = 0;
};

}  // namespace tenon::runtime
