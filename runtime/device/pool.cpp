#include "runtime/device/pool.h"

namespace tenon::runtime {

int Pool::size_class(int64_t bytes) {
  int number = 0;
  while (number < kSizes && (int64_t{1} << (kLeastBits + number)) < bytes) ++number;
  return number;
}

char* Pool::allocate(int64_t bytes) {
  constexpr int64_t kChunk = int64_t{4} << 20;
  const int number = size_class(bytes);
  if (number == kSizes) return driver::allocate(bytes);
  if (driver::List<char*>& spare = spare_[number]; spare.count > 0)
    return spare.items[--spare.count];
  const int64_t size = int64_t{1} << (kLeastBits + number);
  if (left_ < size) {
    char* chunk = driver::allocate(kChunk);
    if (chunk == nullptr || !chunks_.add(chunk)) return nullptr;
    left_ = kChunk;
  }
  return chunks_.items[chunks_.count - 1] + (left_ -= size);
}

void Pool::release(char* address, int64_t bytes) {
  if (const int number = size_class(bytes); number < kSizes) {
    spare_[number].add(address);
    return;
  }
  driver::wait();
  driver::release(address);
}

void Pool::clear() {
  for (driver::List<char*>& spare : spare_) spare.clear();
  for (char* chunk : chunks_) driver::release(chunk);
  chunks_.clear();
  left_ = 0;
}

}  // namespace tenon::runtime
