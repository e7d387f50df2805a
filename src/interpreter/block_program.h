#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "expr/expr.h"
#include "interpreter/evaluate.h"

namespace tenon {

/// A vectorised interpreter for one expression: each operation runs over a block of elements.
///
/// Subexpressions of only the inner axes are computed once, and those of only the outer axes once
/// for each block. So packing a weight costs about one indexed load for each element. A
/// subexpression keeps its last value if none of its outer axes has moved.
class BlockProgram {
 public:
  /// `inner` are the axes within a block, with constant extents. Loads have one index, and give
  /// zero outside their tensor, so a guard needs no special care.
  BlockProgram(const Expr& expr, const Exprs& inner, const Exprs& outer,
               const TensorLookup& tensors);

  /// Evaluates one block, in the expression's `scalar::Holder` type. The next call overwrites it.
  const void* run(const Integers& outer_values);

 private:
  struct Register {
    std::vector<int64_t> storage;
    bool varies_within = false;
    /// A bit for each outer axis that it depends on. Any past the 64th share the last.
    uint64_t outer_axes = 0;

    template <typename T>
    T* as() {
      return reinterpret_cast<T*>(storage.data());
    }
  };

  Register& compile(const Expr& expr);
  Register& compile_load(const Expr& access);
  Register& compile_operation(const Expr& expr);
  Register& new_register(const std::vector<Register*>& operands);
  Register& broadcast(Register& value, DType type);
  void schedule(const Register& result, std::function<void()> step);
  int64_t length(const Register& value) const { return value.varies_within ? size_ : 1; }

  Exprs inner_;
  const TensorLookup& tensors_;
  int64_t size_ = 1;
  std::vector<std::unique_ptr<Register>> registers_;
  std::unordered_map<Expr, Register*> compiled_;
  std::vector<Register*> outer_;
  /// Each with the `outer_axes` of its result.
  std::vector<std::pair<uint64_t, std::function<void()>>> steps_;
  bool has_run_ = false;
  Register* result_ = nullptr;
};

}  // namespace tenon
