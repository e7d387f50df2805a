#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "expr/expr.h"
#include "interpreter/evaluate.h"

namespace tenon {

/// Evaluates one expression for a block of elements at a time, an operation at a time.
///
/// What depends only on the axes inside a block is computed once, and what depends only on the
/// others once for each block. Packing a weight so costs about one indexed load for each element.
class BlockProgram {
 public:
  /// `inner` are the axes within a block, with constant extents. Loads have one index, and give
  /// zero outside their tensor, so a guard needs no special care.
  BlockProgram(const Expr& expr, const Exprs& inner, const Exprs& outer,
               const TensorLookup& tensors);

  /// The block's elements, in the type that holds the expression's. Valid until the next call.
  const void* run(const Integers& outer_values);

 private:
  struct Register {
    std::vector<int64_t> storage;
    bool varies_within = false;
    bool varies_between = false;

    template <typename T>
    T* as() {
      return reinterpret_cast<T*>(storage.data());
    }
  };

  Register& compile(const Expr& expr);
  Register& compile_load(const Expr& access);
  Register& compile_operation(const Expr& expr);
  Register& new_register(const std::vector<Register*>& operands);
  Register& spread(Register& value, DType type);
  void schedule(const Register& result, std::function<void()> step);
  int64_t length(const Register& value) const { return value.varies_within ? size_ : 1; }

  Exprs inner_;
  const TensorLookup& tensors_;
  int64_t size_ = 1;
  std::vector<std::unique_ptr<Register>> registers_;
  std::unordered_map<Expr, Register*> compiled_;
  std::vector<Register*> outer_;
  std::vector<std::function<void()>> steps_;
  Register* result_ = nullptr;
};

}  // namespace tenon
