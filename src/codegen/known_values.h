#pragma once

#include <functional>
#include <unordered_map>
#include <utility>

#include "expr/expr.h"

namespace tenon::codegen {

/// Lets a code generator compute each expression once where that is safe.
template <typename Value>
class KnownValues {
 public:
  void bind(const Expr& variable, const Value& value) { remember(variable, value, false); }

  template <typename Compute>
  Value get(const Expr& expr, const Compute& compute) {
    if (const auto entry = known_.find(expr); entry != known_.end()) {
      const auto& [value, generation] = entry->second;
      read_writable_ |= generation != 0;
      if (generation == 0 || generation == generation_) return value;
    }
    const bool outer_read_writable = std::exchange(read_writable_, false);
    Value value = compute();
    remember(expr, value, read_writable_);
    read_writable_ |= outer_read_writable;
    return value;
  }

  /// Says that what is being computed comes from writable memory.
  void note_writable() { read_writable_ = true; }
  /// Forgets all such values.
  void forget_writable() { ++generation_; }

  /// Runs `body`, and then forgets what it computed or bound.
  void scoped(const std::function<void()>& body) {
    const size_t mark = trail_.size();
    body();
    for (; trail_.size() > mark; trail_.pop_back()) known_.erase(trail_.back());
  }

 private:
  struct Known {
    Value value;
    /// 0, or the value of `generation_` when it was computed from writable memory.
    int64_t generation;
  };

  void remember(const Expr& expr, const Value& value, bool from_writable) {
    known_[expr] = {value, from_writable ? generation_ : 0};
    trail_.push_back(expr);
  }

  std::unordered_map<Expr, Known> known_;
  /// The keys of `known_`, in the order that they were set.
  Exprs trail_;
  int64_t generation_ = 1;
  bool read_writable_ = false;
};

}  // namespace tenon::codegen
