#pragma once

// A call is not run again on the way back, which would take quadratic time in a recursion. It keeps
// a log: an object that holds the results, and the logs, of the calls within it.

#include <deque>

#include "graph/builder.h"
#include "graph/module.h"

namespace tenon::gradient {

/// Adds to a module the functions that a gradient calls, each once.
class Callees {
 public:
  explicit Callees(std::vector<Function>& functions) : functions_(functions) {}

  /// The function with its log as a further result.
  int logging(int function);
  /// Takes the function's inputs, its log, and an adjoint for each result that is `seeded`. Gives
  /// the adjoints of the inputs that are `wanted`.
  int backward(int function, const std::vector<bool>& wanted, const std::vector<bool>& seeded);
  /// Any other, known by its name. `build` is given its number, and runs in `finish`.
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
