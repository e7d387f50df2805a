#pragma once

#include <functional>
#include <map>

#include "graph/graph.h"

namespace tenon {

/// Describes a tree of nodes by the value at its root.
class Pattern {
 public:
  /// The values that named parts of a pattern matched.
  using Captures = std::map<std::string_view, Value>;
  using Test = std::function<bool(const Node&)>;

  /// Any value. Parts of one pattern that have the same name match the same value.
  static Pattern any(std::string_view name);
  /// A constant with one element, which is `value` to about six digits.
  static Pattern near(double value);
  /// The output of a node that passes `test`, and whose inputs match.
  static Pattern node(Test test, std::vector<Pattern> inputs);

  /// This pattern, or else `other`.
  Pattern operator|(const Pattern& other) const;
  /// This pattern, with its value captured.
  Pattern named(std::string_view name) const;

  std::optional<Captures> match(const Uses& uses, Value value) const;

 private:
  /// Matches the rest of the pattern. It may be called once for each way to match one part.
  using Rest = std::function<bool(const Captures&)>;
  using Matcher = std::function<bool(const Uses&, Value, const Captures&, const Rest&)>;

  explicit Pattern(Matcher matcher) : matcher_(std::make_shared<Matcher>(std::move(matcher))) {}

  std::shared_ptr<const Matcher> matcher_;
};

/// The value of a float constant with one element.
std::optional<double> scalar_value(const Uses& uses, Value value);

}  // namespace tenon
