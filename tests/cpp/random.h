#pragma once

#include <cstdint>
#include <iterator>
#include <random>

namespace tenon {

/// Gives the same numbers with every standard library, which the standard distributions do not.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
  }
  template <typename Range>
  auto pick(const Range& range) {
    return range[between(0, std::ssize(range) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tenon
