#include "loader/checksums.h"

#include <array>
#include <atomic>
#include <cstring>
#include <string>

#include "support/elf.h"
#include "support/parallel.h"
#include "support/ranges.h"

namespace tenon {

uint64_t checksum(std::string_view bytes, uint64_t seed) {
  return runtime::checksum(bytes.data(), std::ssize(bytes), seed);
}

uint64_t whole_checksum(const Reader& read, int64_t bytes) {
  // A block stays in the second-level cache between being read and being summed.
  constexpr int64_t kBlockBytes = 64 << 10;
  constexpr int64_t kTaskBytes = 8 << 20;
  std::atomic<uint64_t> total = 0;
  parallel_for(ceil_div(bytes, kTaskBytes), [&](int64_t task) {
    std::string block;
    const int64_t end = std::min(bytes, (task + 1) * kTaskBytes);
    for (int64_t offset = task * kTaskBytes; offset < end; offset += kBlockBytes) {
      block.resize(std::min(kBlockBytes, end - offset));
      read(offset, block.data(), std::ssize(block));
      total += checksum(block, offset);
    }
  });
  return total;
}

uint64_t sampled_checksum(const Reader& read, int64_t bytes, int64_t count) {
  std::array<char, runtime::kSampleBytes> sample{};
  return runtime::sampled_checksum(bytes, count, [&](int64_t offset, int64_t size) {
    read(offset, sample.data(), size);
    return sample.data();
  });
}

uint64_t code_checksum(std::string_view library) {
  uint64_t total = 0;
  for (const std::string_view section : code_sections(library)) total += checksum(section);
  return total;
}

std::optional<runtime::Seal> seal_of(std::string_view weights) {
  runtime::Seal seal{};
  if (weights.size() < sizeof seal) return std::nullopt;
  std::memcpy(&seal, weights.data() + weights.size() - sizeof seal, sizeof seal);
  return seal.mark == runtime::kSealMark ? std::optional(seal) : std::nullopt;
}

}  // namespace tenon
