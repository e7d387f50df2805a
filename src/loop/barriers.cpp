#include "loop/barriers.h"

#include <algorithm>
#include <set>

#include "loop/divergence.h"

namespace tenon::loop {
namespace {

/// The reads and writes of buffers that a group's threads share.
struct Uses {
  void include(const Uses& other) {
    read.insert(other.read.begin(), other.read.end());
    written.insert(other.written.begin(), other.written.end());
  }

  bool must_wait_for(const Uses& earlier) const {
    return std::ranges::any_of(read, [&](int one) { return earlier.written.contains(one); }) ||
           std::ranges::any_of(written, [&](int one) { return earlier.read.contains(one); });
  }

  std::set<int> read;
  std::set<int> written;
};

class Placer {
 public:
  explicit Placer(const Function& function) : function_(function), divergence_(function) {}

  /// `pending` is what has been used since the last barrier.
  void place(Body& body, Uses& pending) const {
    for (size_t i = 0; i < body.size(); ++i) {
      if (std::holds_alternative<Barrier>(body[i])) pending = {};
      const bool is_uniform = divergence_.is_uniform_control(body[i]);
      // One barrier before a loop is cheaper than one in each iteration.
      if (uses_of(body[i], true).must_wait_for(pending) && !starts_with_barrier(body[i])) {
        body.emplace(body.begin() + static_cast<int64_t>(i++), Barrier{});
        pending = {};
      }
      pending.include(uses_of(body[i], !is_uniform));
      if (is_uniform) place_within(body[i], pending);
    }
  }

 private:
  static bool starts_with_barrier(const Statement& statement) {
    const auto* loop = std::get_if<For>(&statement);
    return loop != nullptr && !loop->body.empty() &&
           std::holds_alternative<Barrier>(loop->body[0]) && !loop->counter.extent().has_loads();
  }

  void place_within(Statement& statement, Uses& pending) const {
    const Uses before = pending;
    for (Body* inner : bodies_in(statement)) {
      Uses after = before;
      place(*inner, after);
      // The next iteration starts with the uses that this one leaves pending.
      if (std::holds_alternative<For>(statement)) {
        after.include(before);
        place(*inner, after);
      }
      pending.include(after);
    }
  }

  Uses uses_of(const Statement& statement, bool with_bodies) const {
    Uses uses;
    for (const Access& access : own_accesses(statement)) {
      const Buffer& buffer = function_.buffers[access.buffer];
      if (buffer.space != Buffer::Space::Stack && !buffer.is_staged)
        (access.is_store ? uses.written : uses.read).insert(access.buffer);
    }
    if (!with_bodies) return uses;
    for (const Body* inner : bodies_in(statement)) {
      for (const Statement& one : *inner) uses.include(uses_of(one, true));
    }
    return uses;
  }

  const Function& function_;
  Divergence divergence_;
};

}  // namespace

void place_barriers(Function& function) {
  Uses pending;
  Placer(function).place(function.body, pending);
}

}  // namespace tenon::loop
