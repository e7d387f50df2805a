#pragma once

// The limits that end a runaway recursion before it exhausts the machine.

#include <stdint.h>

namespace tenon::runtime {

constexpr int64_t kDeepestCalls = 5'000'000;
constexpr const char* kTooDeep = "the recursion is over 5,000,000 calls deep, and may not end";
/// The most that calls may hold in frames, objects and tensors, after `kFewCalls` calls.
constexpr int64_t kMostHeldBytes = int64_t{4} << 30;
constexpr int64_t kFewCalls = 32;
constexpr const char* kHoldsTooMuch = "the recursion holds over 4 GiB, and may not end";

}  // namespace tenon::runtime
