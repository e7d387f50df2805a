// Gathers the accesses to shared memory between two barriers, and works out which elements each
// thread touches. A test that depends on data or on sizes is taken to pass.

#include <algorithm>
#include <map>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "interpreter/evaluate.h"
#include "loop/barriers.h"
#include "loop/divergence.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::loop {
namespace {

template <typename... Kinds>
bool holds_any(const Statement& statement) {
  return (std::holds_alternative<Kinds>(statement) || ...) ||
         std::ranges::any_of(bodies_in(statement), [](const Body* body) {
           return std::ranges::any_of(*body, holds_any<Kinds...>);
         });
}

/// The elements that one statement touches.
struct Footprint {
  int buffer;
  bool is_store;
  /// For each thread, where each of its accesses starts, or -1.
  Tensor starts;
  int64_t length;
  /// For an asynchronous copy, the number of its batch.
  std::optional<int> batch;
};

class RaceFinder {
 public:
  explicit RaceFinder(const Function& function) : function_(function), divergence_(function) {}

  void run() {
    follow(function_.body, boolean(true));
    close_interval();
  }

 private:
  static constexpr int64_t kUnwritten = -1;
  static constexpr int64_t kCopy = -2;

  void follow(const Body& body, const Expr& guard) {
    for (const Statement& statement : body) {
      for (const Access& access : own_accesses(statement))
        note(access, guard, std::holds_alternative<CopyAsync>(statement));
      if (!bodies_in(statement).empty() && !divergence_.is_uniform_control(statement) &&
          holds_any<Barrier, Shuffle, Mma, LoadFragments>(statement))
        internal_error("only some threads of {} reach what needs them all", function_.name);
      if (const auto* let = std::get_if<Let>(&statement)) {
        if (!let->value.has_loads()) known_[let->variable] = resolve(let->value);
      } else if (const auto* branch = std::get_if<If>(&statement)) {
        const Expr test = resolve(branch->condition);
        if (!test.is_false()) follow(branch->then, guard & test);
        if (!test.is_true()) follow(branch->otherwise, guard & !test);
      } else if (const auto* loop = std::get_if<For>(&statement)) {
        follow_loop(*loop, guard, holds_any<Barrier, CommitCopies>(statement));
      } else if (const auto* wait = std::get_if<AwaitCopies>(&statement)) {
        awaited_ = std::max(awaited_, committed_ - wait->pending);
      } else if (std::holds_alternative<CommitCopies>(statement)) {
        ++committed_;
      } else if (std::holds_alternative<Barrier>(statement)) {
        close_interval();
      }
    }
  }

  /// Where the order of the iterations matters, the first few stand for all. They are enough to go
  /// once round the stages of a pipeline.
  void follow_loop(const For& loop, const Expr& guard, bool is_ordered) {
    constexpr int64_t kIterations = 5;
    if (!is_ordered) return follow(loop.body, guard);
    for (int64_t i = 0; i < std::min(kIterations, loop.counter.extent().bounds().high); ++i) {
      known_[loop.counter] = i;
      follow(loop.body, guard);
    }
  }

  Expr resolve(const Expr& expr) const { return substitute(expr, known_); }

  void note(const Access& access, const Expr& guard, bool is_copy) {
    constexpr int64_t kMostIterations = 64;
    const Buffer& buffer = function_.buffers[access.buffer];
    if (buffer.space != Buffer::Space::Shared) return;
    const Expr position = resolve(access.position);
    const Exprs counters = filter(variables_in({position}), [&](const Expr& one) {
      return one != function_.thread && one != function_.task && one.extent().defined();
    });
    const Exprs variables = concat({function_.thread}, counters);
    const auto is_known = [&](const Expr& expr) {
      return !expr.has_loads() && std::ranges::all_of(variables_in({expr}), [&](const Expr& one) {
        return contains(variables, one);
      });
    };
    if (!is_known(position)) return;
    const Exprs axes =
        concat({function_.thread}, map(counters, [&](const Expr& one) {
                 return axis("i", std::min(one.extent().bounds().high, kMostIterations));
               }));
    const Expr start = select(all_of(filter(conjuncts(guard), is_known)), position, -1);
    footprints_.push_back(
        {access.buffer, access.is_store,
         evaluate({axes, cast(DType::Int32, substitute(start, variables, axes))}, {}),
         std::max<int64_t>(access.words * kWordBytes / byte_size(buffer.dtype), 1),
         is_copy ? std::optional(committed_) : std::nullopt});
  }

  void check(const Footprint& footprint, Integers& writers) const {
    const auto* starts = reinterpret_cast<const int32_t*>(footprint.starts.bytes().data());
    const int64_t each = footprint.starts.size() / footprint.starts.shape()[0];
    const auto name = [](int64_t one) { return one == kCopy ? "a copy" : text("thread {}", one); };
    for (int64_t i = 0; i < footprint.starts.size(); ++i) {
      const int64_t own = footprint.batch ? kCopy : i / each;
      const int64_t end = std::min(starts[i] + footprint.length, std::ssize(writers));
      for (int64_t element = starts[i]; element >= 0 && element < end; ++element) {
        int64_t& writer = writers[element];
        if (writer != kUnwritten && (writer != own || own == kCopy)) {
          internal_error("{} and {} of {} race for {}[{}]", name(writer), name(own), function_.name,
                         function_.buffers[footprint.buffer].name, element);
        }
        if (footprint.is_store) writer = own;
      }
    }
  }

  void close_interval() {
    std::map<int, Integers> writers;
    for (const bool is_store : {true, false}) {
      for (const Footprint& one : footprints_) {
        if (one.is_store != is_store || (!is_store && !writers.contains(one.buffer))) continue;
        const int64_t size = function_.buffers[one.buffer].size.bounds().high;
        check(one, writers.try_emplace(one.buffer, size, kUnwritten).first->second);
      }
    }
    std::erase_if(footprints_,
                  [&](const Footprint& one) { return !one.batch || *one.batch < awaited_; });
  }

  const Function& function_;
  Divergence divergence_;
  Substitution known_;
  /// The accesses since the last barrier, and the copies that were then still on their way.
  std::vector<Footprint> footprints_;
  /// The number of batches of copies so far, and how many of those have been awaited.
  int committed_ = 0;
  int awaited_ = 0;
};

}  // namespace

void verify_no_races(const Function& function) { RaceFinder(function).run(); }

}  // namespace tenon::loop
