// Wide accesses. A thread takes a run of neighbouring points, and the loads and stores among them
// that are provably neighbours, and aligned, become accesses of up to 16 bytes. Every buffer starts
// on such a boundary.

#include <unordered_set>

#include "loop/words.h"
#include "schedule/gpu/templates.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

using Space = loop::Buffer::Space;

bool allows_words(const loop::Builder& b, int buffer) {
  return loop::fits_words(b.dtype(buffer)) &&
         (b.space(buffer) <= Space::Writable || b.space(buffer) == Space::Scratch);
}

/// The most elements from `position` on that one access can move, given which of them are wanted.
int64_t widest_access(DType type, const Expr& position,
                      const std::function<bool(int64_t offset)>& is_wanted) {
  for (int64_t count = alignment_of(position, loop::kChunkBytes / byte_size(type));
       count > 1 && count * byte_size(type) >= loop::kWordBytes; count /= 2) {
    if (std::ranges::all_of(iota(1, count), is_wanted)) return count;
  }
  return 1;
}

/// The loads that happen under one condition.
class Region {
 public:
  Region(Expr condition, int depth) : condition_(std::move(condition)), depth_(depth) {}

  void collect(const Expr& expr) {
    if (!expr.has_loads() || !seen_.insert(expr).second) return;
    if (expr.is(Kind::Load)) loads_.push_back(expr);
    if (!expr.is(Kind::Guarded)) {
      for (const Expr& operand : expr.operands()) collect(operand);
    } else if (Region* arm = first_arm(expr)) {
      arm->collect(expr.operand(1));
    }
  }

  void load_words(loop::Builder& b) {
    for (const Expr& first : loads_) {
      if (rewritten_.contains(first) || !allows_words(b, first.source())) continue;
      const auto at = [&](int64_t offset) {
        return b.load(first.source(), first.operand(0) + offset);
      };
      const int64_t count = widest_access(first.type(), first.operand(0), [&](int64_t offset) {
        return seen_.contains(at(offset));
      });
      if (count == 1) continue;
      const Exprs elements = loop::from_words(
          first.type(),
          b.load_words(first.source(), first.operand(0),
                       count * byte_size(first.type()) / loop::kWordBytes, condition_));
      for (int64_t i = 0; i < count; ++i) rewritten_[at(i)] = elements[i];
    }
    for (Region& arm : arms_) arm.load_words(b);
  }

  Expr rewrite(const Expr& expr) {
    if (!expr.has_loads()) return expr;
    if (const auto known = rewritten_.find(expr); known != rewritten_.end()) return known->second;
    Exprs operands = expr.operands();
    if (!expr.is(Kind::Guarded)) {
      for (Expr& operand : operands) operand = rewrite(operand);
    } else if (Region* arm = first_arm(expr)) {
      operands[1] = arm->rewrite(operands[1]);
      // Words that are not read are zeros already.
      if (expr.operand(1).is(Kind::Load) && !operands[1].has_loads() && is_zero(operands[2]))
        return rewritten_[expr] = operands[1];
    }
    return rewritten_[expr] = with_operands(expr, operands);
  }

 private:
  static bool is_zero(const Expr& fill) { return fill == integer(fill.type(), 0); }

  /// Null if the test reads memory, which might not exist where an outer test fails.
  Region* first_arm(const Expr& guard) {
    constexpr int kDeepest = 2;
    if (depth_ == kDeepest || guard.operand(0).has_loads()) return nullptr;
    const Expr condition = condition_ & guard.operand(0);
    const auto known = std::ranges::find(arms_, condition, &Region::condition_);
    return known != arms_.end() ? &*known : &arms_.emplace_back(condition, depth_ + 1);
  }

  Expr condition_;
  int depth_;
  std::unordered_set<Expr> seen_;
  Exprs loads_;
  Substitution rewritten_;
  std::vector<Region> arms_;
};

void store_together(loop::Builder& b, int buffer, const Exprs& positions, const Exprs& values) {
  for (int64_t i = 0, count = 0; i < std::ssize(values); i += count) {
    count = !allows_words(b, buffer)
                ? 1
                : widest_access(b.dtype(buffer), positions[i], [&](int64_t offset) {
                    return i + offset < std::ssize(values) &&
                           positions[i + offset] == positions[i] + offset;
                  });
    if (count == 1) {
      b.store(buffer, positions[i], values[i]);
    } else {
      b.add(loop::StoreWords{buffer, positions[i], loop::to_words(take(drop(values, i), count))});
    }
  }
}

/// The copy of a chunk whose elements are neighbours in memory, and perhaps all padding.
std::optional<loop::CopyAsync> as_copy(const loop::Builder& b, const Exprs& elements) {
  const Expr& first = elements[0];
  const bool is_padded = first.is(Kind::Guarded) && first.operand(2).is_constant();
  const Expr& access = is_padded ? first.operand(1) : first;
  if (!access.is(Kind::Load) || b.space(access.source()) != Space::ReadOnly) return std::nullopt;
  const Expr condition = is_padded ? first.operand(0) : boolean(true);
  const Expr fill = is_padded ? first.operand(2) : integer(first.type(), 0);
  const auto follows = [&](int64_t offset) {
    return elements[offset] ==
           guarded(condition, b.load(access.source(), access.operand(0) + offset), fill);
  };
  if (widest_access(first.type(), access.operand(0), follows) < std::ssize(elements))
    return std::nullopt;
  return loop::CopyAsync{.source = access.source(),
                         .source_position = access.operand(0),
                         .condition = condition,
                         .fill = loop::to_words(Exprs(elements.size(), fill))[0]};
}

}  // namespace

int64_t alignment_of(const Expr& size, int64_t most) {
  while (most > 1 && floor_mod(size, most) != 0) most /= 2;
  return most;
}

int64_t run_length(const Nest& nest, const Exprs& axes) {
  constexpr int64_t kLongest = 8;
  // Each point of a run has its own copy of the arithmetic.
  constexpr int64_t kMostExpressions = 1024;
  if (axes.empty()) return 1;
  int64_t length = 1;
  const auto consider = [&](DType type, const Expr& position) {
    if (loop::fits_words(type) && stride_along(position, axes.back()) == Expr(1))
      length = std::max<int64_t>(length, loop::kChunkBytes / byte_size(type));
  };
  for (const Expr& access : nest.loads()) consider(access.type(), access.operand(0));
  for (const Write& write : nest.writes) consider(write.value.type(), write.position);
  length = std::min(length, kLongest);
  while (length > 1 && length * std::ssize(subexpressions(nest.expressions())) > kMostExpressions)
    length /= 2;
  return alignment_of(axes.back().extent(), length);
}

Exprs extents_in_runs(const Exprs& axes, int64_t length) {
  Exprs extents = extents_of(axes);
  if (!axes.empty()) extents.back() = floor_div(extents.back(), length);
  return extents;
}

Run run_at(const Substitution& at, const Exprs& axes, const Exprs& point, int64_t length) {
  Run run(length, with(at, axes, point));
  for (int64_t i = 0; i < length && length > 1; ++i)
    run[i][axes.back()] = point.back() * length + i;
  return run;
}

Exprs load_together(loop::Builder& b, const Exprs& values) {
  if (values.size() < 2) return values;
  Region all(boolean(true), 0);
  for (const Expr& value : values) all.collect(value);
  all.load_words(b);
  return map(values, [&](const Expr& value) { return all.rewrite(value); });
}

loop::Builder::Emit start_copy(ScheduleBuilder& builder, int buffer, const Expr& position,
                               const Exprs& elements) {
  loop::Builder& b = builder.b;
  if (auto copy = builder.target.device->copies_async ? as_copy(b, elements) : std::nullopt) {
    copy->buffer = buffer;
    copy->position = position;
    b.add(*copy);
    return [] {};
  }
  // What is not read by words is read here too, so that its latency overlaps other work.
  const Exprs held = map(load_together(b, elements), [&](const Expr& element) {
    if (!element.has_loads()) return element;
    return element.is(Kind::Cast) && element.operand(0).type() == DType::Float32
               ? with_operands(element, {b.let("held", element.operand(0))})
               : b.let("held", element);
  });
  return [&b, buffer, position, held] {
    b.add(loop::StoreWords{buffer, position, loop::to_words(held)});
  };
}

void ScheduleBuilder::write_run(const Nest& nest, const Run& run, const Expr& condition) {
  if (run.size() == 1) return b.when(condition, [&] { write(nest, run[0]); });
  Exprs values;
  for (const Write& one : nest.writes) {
    for (const Substitution& at : run) values.push_back(substitute(one.value, at));
  }
  values = load_together(b, values);
  b.when(condition, [&] {
    for (size_t i = 0; i < nest.writes.size(); ++i) {
      const Write& one = nest.writes[i];
      store_together(b, one.buffer,
                     map(run, [&](const Substitution& at) { return substitute(one.position, at); }),
                     take(drop(values, i * run.size()), run.size()));
    }
  });
}

}  // namespace tenon::gpu
