#pragma once

// The buffers of each primitive's kernel: its inputs, in the order that `graph/primitive.h` gives,
// and then its result.

namespace tenon::scan_buffers {
constexpr int kInput = 0;
constexpr int kResult = 1;
}  // namespace tenon::scan_buffers

namespace tenon::scatter_buffers {
constexpr int kBase = 0;
constexpr int kTargets = 1;
constexpr int kUpdates = 2;
constexpr int kResult = 3;
}  // namespace tenon::scatter_buffers

namespace tenon::sort_buffers {
constexpr int kKeys = 0;
constexpr int kResult = 1;
}  // namespace tenon::sort_buffers

namespace tenon::suppress_buffers {
constexpr int kItems = 0;
constexpr int kCandidates = 1;
constexpr int kQuota = 2;
constexpr int kResult = 3;
}  // namespace tenon::suppress_buffers

namespace tenon::append_buffers {
constexpr int kStore = 0;
constexpr int kTail = 1;
constexpr int kResult = 2;
}  // namespace tenon::append_buffers
