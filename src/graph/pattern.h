#pragma once

#include <functional>
#include <map>

#include "graph/graph.h"

namespace tenon {

/// What a pattern has found.
struct Match {
  const Uses* uses;
  Value value;
  /// The values that named parts of the pattern matched.
  std::map<std::string, Value> captures = {};
  /// The nodes that `Pattern::node` matched, in the graph's order.
  std::vector<const Node*> nodes = {};

  Value operator[](const std::string& name) const { return captures.at(name); }
  const TensorType& type(Value one) const { return uses->graph().type(one); }
  /// The operator that makes a captured value.
  template <typename T>
  const T& op_of(const std::string& name) const {
    return *uses->producer(captures.at(name))->as<T>();
  }
};

/// Describes a tree of nodes by the value at its root.
class Pattern {
 public:
  using Test = std::function<bool(const Node&)>;
  /// Gives the reason to decline a match, if there is one.
  using Objection = std::function<std::optional<std::string>(const Match&)>;

  /// Any value. Parts of one pattern that have the same name match the same value.
  static Pattern any(const std::string& name = "");
  /// A value that is known at compile time.
  static Pattern constant(const std::string& name = "");
  /// A constant with one element, which is `value` to about six digits.
  static Pattern near(double value);
  /// An output of a node that passes `test`, and whose inputs match, if they are given.
  static Pattern node(Test test, std::optional<std::vector<Pattern>> inputs);
  /// An output of the operator of that name, whose inputs match, if they are given.
  static Pattern op(std::string name, std::optional<std::vector<Pattern>> inputs);

  /// This pattern, or else `other`.
  Pattern operator|(const Pattern& other) const;
  /// `more(*this)`, or else this pattern alone.
  Pattern optionally(const std::function<Pattern(const Pattern&)>& more) const;
  /// This pattern, with its value captured.
  Pattern named(const std::string& name) const;
  /// This pattern, unless there is an objection. `objection` is called once the whole pattern has
  /// matched, with `Match::value` set to this part's value.
  Pattern unless(Objection objection) const;

  /// Finds the first way to match. If there is none, `reason` gets the first objection, if any.
  std::optional<Match> match(const Uses& uses, Value value, std::string* reason = nullptr) const;

 private:
  struct Progress;
  /// Matches the rest of the pattern. It may be called once for each way to match one part.
  using Rest = std::function<bool(const Progress&)>;
  using Matcher = std::function<bool(Value, const Progress&, const Rest&)>;

  explicit Pattern(Matcher matcher) : matcher_(std::make_shared<Matcher>(std::move(matcher))) {}

  std::shared_ptr<const Matcher> matcher_;
};

/// The value of a float constant with one element.
std::optional<double> scalar_value(const Uses& uses, Value value);

}  // namespace tenon
