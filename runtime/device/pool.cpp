#include "runtime/device/pool.h"

namespace tenon::runtime {
namespace {

/// Rounds up by at most an eighth, so that a size that grows slowly keeps its block for a while.
int64_t with_slack(int64_t bytes) {
  const int64_t step = int64_t{1} << (60 - __builtin_clzll(bytes));
  return bytes > INT64_MAX - step ? bytes : (bytes + step - 1) / step * step;
}

}  // namespace

int Pool::size_class(int64_t bytes) {
  int number = 0;
  while (number < kSizes && (int64_t{1} << (kLeastBits + number)) < bytes) ++number;
  return number;
}

char* Pool::allocate(int64_t bytes) {
  constexpr int64_t kChunk = int64_t{4} << 20;
  const int number = size_class(bytes);
  if (number == kSizes) return allocate_block(bytes);
  if (driver::List<char*>& spare = spare_[number]; spare.count > 0)
    return spare.items[--spare.count];
  const int64_t size = int64_t{1} << (kLeastBits + number);
  if (left_ < size) {
    char* chunk = allocate_anew(kChunk);
    if (chunk == nullptr || !chunks_.add(chunk)) return nullptr;
    left_ = kChunk;
  }
  return chunks_.items[chunks_.count - 1] + (left_ -= size);
}

char* Pool::allocate_block(int64_t bytes) {
  Block* best = nullptr;
  int64_t spare_bytes = 0;
  for (Block& block : blocks_) {
    if (!block.is_spare) continue;
    spare_bytes += block.bytes;
    const bool fits = bytes <= block.bytes && block.bytes / 2 <= bytes;
    if (fits && (best == nullptr || block.bytes < best->bytes)) best = &block;
  }
  if (best != nullptr) {
    best->is_spare = false;
    return best->address;
  }
  if (spare_bytes > kMostSpareBytes) trim();
  Block made{driver::allocate(with_slack(bytes)), with_slack(bytes)};
  if (made.address == nullptr) made = {allocate_anew(bytes), bytes};
  if (made.address == nullptr || blocks_.add(made)) return made.address;
  driver::release(made.address);
  return nullptr;
}

char* Pool::allocate_anew(int64_t bytes) {
  if (char* address = driver::allocate(bytes)) return address;
  trim();
  return driver::allocate(bytes);
}

void Pool::release(char* address, int64_t bytes) {
  if (const int number = size_class(bytes); number < kSizes) {
    spare_[number].add(address);
    return;
  }
  for (Block& block : blocks_) {
    if (block.address == address) block = {address, block.bytes, true, runs_};
  }
}

void Pool::end_run() {
  constexpr int64_t kLongestSpare = 256;
  ++runs_;
  trim(kLongestSpare);
}

void Pool::trim(int64_t runs) {
  for (int64_t i = blocks_.count; i-- > 0;) {
    Block& block = blocks_.items[i];
    if (!block.is_spare || runs_ - block.last_run < runs) continue;
    driver::wait();
    driver::release(block.address);
    block = blocks_.items[--blocks_.count];
  }
}

void Pool::clear() {
  for (driver::List<char*>& spare : spare_) spare.clear();
  for (char* chunk : chunks_) driver::release(chunk);
  for (const Block& block : blocks_) driver::release(block.address);
  chunks_.clear();
  blocks_.clear();
  left_ = 0;
}

}  // namespace tenon::runtime
