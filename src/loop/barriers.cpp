#include "loop/barriers.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::loop {
namespace {

/// Knows which values may differ between the threads of a group.
class Divergence {
 public:
  explicit Divergence(const Function& function) : function_(function), varying_{function.thread} {
    follow(function.body);
  }

  bool varies(const Expr& expr) const {
    return std::ranges::any_of(subexpressions({expr}), [&](const Expr& part) {
      return varying_.contains(part) ||
             (part.is(Kind::Load) &&
              function_.buffers[part.source()].space == Buffer::Space::Stack);
    });
  }

  /// Whether `statement` is a loop or a branch that all the threads take alike.
  bool is_uniform_control(const Statement& statement) const {
    return !bodies_in(statement).empty() && !varies(own_expressions(statement)[0]);
  }

 private:
  void follow(const Body& body) {
    for (const Statement& statement : body) {
      if (const auto* let = std::get_if<Let>(&statement); let != nullptr && varies(let->value))
        varying_.insert(let->variable);
      for (const Body* inner : bodies_in(statement)) follow(*inner);
    }
  }

  const Function& function_;
  std::unordered_set<Expr> varying_;
};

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
    if (!with_bodies) return uses;
    for (const Body* inner : bodies_in(statement)) {
      for (const Statement& one : *inner) uses.include(uses_of(one, true));
    }
    return uses;
  }

  const Function& function_;
  Divergence divergence_;
};

bool has_barrier(const Statement& statement) {
  return std::holds_alternative<Barrier>(statement) ||
         std::ranges::any_of(bodies_in(statement), [](const Body* body) {
           return std::ranges::any_of(*body, has_barrier);
         });
}

struct Access {
  Expr position;
  Expr guard;
  bool is_store;
};

/// Gathers the accesses to shared memory between two barriers, and works out which elements each
/// thread touches. A test that depends on data or on sizes is taken to pass.
class RaceFinder {
 public:
  explicit RaceFinder(const Function& function) : function_(function), divergence_(function) {}

  void run() {
    follow(function_.body, boolean(true));
    close_interval();
  }

 private:
  void follow(const Body& body, const Expr& guard) {
    for (const Statement& statement : body) {
      note_accesses(statement, guard);
      const bool waits = has_barrier(statement);
      if (waits && !bodies_in(statement).empty() && !divergence_.is_uniform_control(statement))
        internal_error("only some threads of {} reach a barrier", function_.name);
      if (const auto* let = std::get_if<Let>(&statement)) {
        if (!let->value.has_loads()) known_[let->variable] = resolve(let->value);
      } else if (const auto* branch = std::get_if<If>(&statement)) {
        const Expr test = resolve(branch->condition);
        follow(branch->then, test.has_loads() ? guard : guard & test);
        follow(branch->otherwise, test.has_loads() ? guard : guard & !test);
      } else if (const auto* loop = std::get_if<For>(&statement)) {
        follow_loop(*loop, guard, waits);
      } else if (waits) {
        close_interval();
      }
    }
  }

  /// In a loop that holds a barrier, the first two iterations stand for all.
  void follow_loop(const For& loop, const Expr& guard, bool waits) {
    for (int iteration = 0; iteration < (waits ? 2 : 1); ++iteration) {
      if (waits) known_[loop.counter] = iteration;
      follow(loop.body, guard);
    }
  }

  Expr resolve(const Expr& expr) const { return substitute(expr, known_); }

  void note_accesses(const Statement& statement, const Expr& guard) {
    const auto note = [&](int buffer, const Expr& position, bool is_store) {
      if (function_.buffers[buffer].space == Buffer::Space::Shared)
        accesses_[buffer].push_back({resolve(position), guard, is_store});
    };
    for (const Expr& part : subexpressions(own_expressions(statement))) {
      if (part.is(Kind::Load)) note(part.source(), part.operand(0), false);
    }
    if (const auto* store = std::get_if<Store>(&statement))
      note(store->buffer, store->position, true);
  }

  /// Calls `visit` with each thread and element. The element is -1 where it cannot be known.
  void for_each_element(const Access& access,
                        const std::function<void(int64_t, int64_t)>& visit) const {
    constexpr int64_t kMostIterations = 64;
    const Exprs counters = filter(variables_in({access.position}), [&](const Expr& one) {
      return one != function_.thread && one != function_.task && one.extent().defined();
    });
    const Exprs axes = concat({function_.thread}, counters);
    const Exprs extents =
        concat({function_.thread.extent()}, map(counters, [&](const Expr& one) {
                 return Expr(std::min(one.extent().bounds().high, kMostIterations));
               }));
    for (int64_t i = 0; i < product(extents).bounds().high; ++i) {
      const Exprs point = unflatten(i, extents);
      if (substitute(access.guard, axes, point).is_false()) continue;
      visit(point[0].bounds().low,
            substitute(access.position, axes, point).as_integer().value_or(-1));
    }
  }

  void close_interval() {
    for (const auto& [buffer, accesses] : std::exchange(accesses_, {})) {
      std::map<int64_t, int64_t> writers;
      for (const bool is_store : {true, false}) {
        for (const Access& access : accesses) {
          if (access.is_store != is_store || (!is_store && writers.empty())) continue;
          for_each_element(access, [&](int64_t thread, int64_t element) {
            if (is_store && element >= 0) writers.try_emplace(element, thread);
            const auto writer = writers.find(element);
            if (writer == writers.end() || writer->second == thread) return;
            internal_error("threads {} and {} of {} race for {}[{}]", writer->second, thread,
                           function_.name, function_.buffers[buffer].name, element);
          });
        }
      }
    }
  }

  const Function& function_;
  Divergence divergence_;
  Substitution known_;
  /// The accesses to each buffer since the last barrier.
  std::map<int, std::vector<Access>> accesses_;
};

}  // namespace

void place_barriers(Function& function) {
  Uses pending;
  Placer(function).place(function.body, pending);
}

void verify_no_races(const Function& function) { RaceFinder(function).run(); }

}  // namespace tenon::loop
