#pragma once

#include <unordered_set>

#include "loop/loop.h"

namespace tenon::loop {

/// Knows which values may differ between the threads of a GPU's group.
class Divergence {
 public:
  explicit Divergence(const Function& function);

  /// Whether `statement` is a loop or a branch that all the threads take alike.
  bool is_uniform_control(const Statement& statement) const;

 private:
  bool varies(const Expr& expr) const;
  void follow(const Body& body);

  const Function& function_;
  std::unordered_set<Expr> varying_;
};

}  // namespace tenon::loop
