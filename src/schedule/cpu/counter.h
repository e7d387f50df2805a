#pragma once

#include "loop/builder.h"

namespace tenon::cpu {

/// A mutable index in the generated code.
class Counter {
 public:
  Counter(loop::Builder& b, std::string name, const Expr& initial)
      : b_(b),
        name_(std::move(name)),
        buffer_(b.add_buffer(name_, DType::Int64, 1, loop::Buffer::Space::Stack)) {
    set(initial);
  }

  Expr get() const { return b_.let(name_, cast(DType::Index, b_.load(buffer_, 0))); }
  void set(const Expr& value) const { b_.store(buffer_, 0, cast(DType::Int64, value)); }

 private:
  loop::Builder& b_;
  std::string name_;
  int buffer_;
};

}  // namespace tenon::cpu
