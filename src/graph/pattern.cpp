#include "graph/pattern.h"

#include <cmath>

#include "expr/arithmetic.h"

namespace tenon {

std::optional<double> scalar_value(const Uses& uses, Value value) {
  const Tensor* tensor = uses.constant(value);
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  return element_of(*tensor, 0).as_real();
}

Pattern Pattern::any(std::string_view name) {
  return Pattern([name](const Uses&, Value value, const Captures& captures, const Rest& rest) {
    Captures extended = captures;
    return extended.emplace(name, value).first->second == value && rest(extended);
  });
}

Pattern Pattern::near(double value) {
  constexpr double kTolerance = 2e-6;
  return Pattern([value](const Uses& uses, Value found, const Captures& captures,
                         const Rest& rest) {
    const auto number = scalar_value(uses, found);
    return number && std::abs(*number - value) <= kTolerance * std::abs(value) && rest(captures);
  });
}

Pattern Pattern::node(Test test, std::vector<Pattern> inputs) {
  return Pattern([test = std::move(test), inputs = std::move(inputs)](
                     const Uses& uses, Value value, const Captures& captures, const Rest& rest) {
    const Node* node = uses.producer(value);
    if (node == nullptr || node->inputs.size() != inputs.size() || !test(*node)) return false;
    const auto from = [&](const auto& self, size_t position, const Captures& so_far) -> bool {
      if (position == inputs.size()) return rest(so_far);
      return (*inputs[position].matcher_)(
          uses, node->inputs[position], so_far,
          [&](const Captures& more) { return self(self, position + 1, more); });
    };
    return from(from, 0, captures);
  });
}

Pattern Pattern::operator|(const Pattern& other) const {
  return Pattern([first = matcher_, second = other.matcher_](const auto&... arguments) {
    return (*first)(arguments...) || (*second)(arguments...);
  });
}

Pattern Pattern::named(std::string_view name) const {
  return Pattern([inner = matcher_, capture = any(name).matcher_](
                     const Uses& uses, Value value, const Captures& captures, const Rest& rest) {
    return (*inner)(uses, value, captures,
                    [&](const Captures& more) { return (*capture)(uses, value, more, rest); });
  });
}

std::optional<Pattern::Captures> Pattern::match(const Uses& uses, Value value) const {
  std::optional<Captures> result;
  (*matcher_)(uses, value, {}, [&](const Captures& captures) {
    result = captures;
    return true;
  });
  return result;
}

}  // namespace tenon
