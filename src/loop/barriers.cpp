#include "loop/barriers.h"

#include <algorithm>
#include <set>

#include "expr/walk.h"
#include "loop/divergence.h"
#include "loop/walk.h"

namespace tenon::loop {
namespace {

/// Of buffers that threads share.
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
  void place(Body& block, Uses& pending) const {
    for (size_t i = 0; i < block.size(); ++i) {
      if (std::holds_alternative<Barrier>(block[i])) pending = {};
      const bool is_uniform = divergence_.is_uniform_control(block[i]);
      // Better before a loop than in each of its turns.
      if (uses_of(block[i], true).must_wait_for(pending) && !starts_with_barrier(block[i])) {
        block.emplace(block.begin() + static_cast<int64_t>(i++), Barrier{});
        pending = {};
      }
      pending.include(uses_of(block[i], !is_uniform));
      if (is_uniform) place_within(block[i], pending);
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
      // The next turn starts with what this one leaves.
      if (std::holds_alternative<For>(statement)) {
        after.include(before);
        place(*inner, after);
      }
      pending.include(after);
    }
  }

  Uses uses_of(const Statement& statement, bool is_whole) const {
    const auto is_shared = [&](int buffer) {
      return function_.buffers[buffer].space != Buffer::Space::Stack;
    };
    Uses uses;
    for (const Expr& part : subexpressions(own_expressions(statement))) {
      if (part.is(Kind::Load) && is_shared(part.source())) uses.read.insert(part.source());
    }
    if (const auto* store = std::get_if<Store>(&statement);
        store != nullptr && is_shared(store->buffer))
      uses.written.insert(store->buffer);
    if (!is_whole) return uses;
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
