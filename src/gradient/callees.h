#pragma once

// The backward pass does not repeat a call, which would take quadratic time in a recursion. Instead
// the forward call returns a log: an object that holds the results and logs of the calls within it.

#include <deque>

#include "graph/builder.h"
#include "graph/module.h"

namespace tenon::gradient {

/// Adds to a module the functions that a gradient calls, each once.
class Callees {
 public:
  explicit Callees(std::vector<Function>& functions) : functions_(functions) {}

  /// Returns the number of a copy of `function` that has its log as an extra result.
  int logging(int function);
  /// Returns the number of the backward function. That takes the inputs, the log, and an adjoint
  /// for each `seeded` result, and returns the adjoints of the `wanted` inputs.
  int backward(int function, const std::vector<bool>& wanted, const std::vector<bool>& seeded);
  /// Adds a function unless one has that name. `finish` later calls `build` with its number.
  int add(const std::string& name, std::function<Graph(int)> build);

  void finish();

 private:
  std::vector<Function>& functions_;
  std::map<std::string, int> numbers_;
  std::deque<std::pair<int, std::function<Graph(int)>>> waiting_;
};

/// Adds an `Invoke`, or an `If` that holds one, with its log as a further output.
Values copy_with_log(Builder& b, Callees& callees, Node node, const Values& inputs);

}  // namespace tenon::gradient
