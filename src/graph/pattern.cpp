#include "graph/pattern.h"

#include <cmath>

#include "expr/arithmetic.h"
#include "support/ranges.h"

namespace tenon {

struct Pattern::Progress {
  Match match;
  /// The objections that wait for a complete match, each with the value that it is about.
  std::vector<std::pair<const Objection*, Value>> objections = {};
};

std::optional<double> scalar_value(const Uses& uses, Value value) {
  const Tensor* tensor = uses.constant(value);
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  return element_of(*tensor, 0).as_real();
}

Pattern Pattern::any(const std::string& name) {
  return Pattern([name](Value value, const Progress& progress, const Rest& rest) {
    if (name.empty()) return rest(progress);
    Progress extended = progress;
    return extended.match.captures.emplace(name, value).first->second == value && rest(extended);
  });
}

Pattern Pattern::constant(const std::string& name) {
  return any(name).unless([name](const Match& match) -> std::optional<std::string> {
    if (match.uses->is_fixed(match.value)) return std::nullopt;
    return text("{} is not a constant", name.empty() ? "an input" : quote(name));
  });
}

Pattern Pattern::near(double value) {
  constexpr double kTolerance = 2e-6;
  return Pattern([value](Value found, const Progress& progress, const Rest& rest) {
    const auto number = scalar_value(*progress.match.uses, found);
    return number && std::abs(*number - value) <= kTolerance * std::abs(value) && rest(progress);
  });
}

Pattern Pattern::node(Test test, std::optional<std::vector<Pattern>> inputs) {
  return Pattern([test = std::move(test), inputs = std::move(inputs)](
                     Value value, const Progress& progress, const Rest& rest) {
    const Node* node = progress.match.uses->producer(value);
    if (node == nullptr || (inputs && node->inputs.size() != inputs->size()) || !test(*node))
      return false;
    const auto from = [&](const auto& self, size_t position, const Progress& so_far) -> bool {
      if (!inputs || position == inputs->size()) return rest(so_far);
      return (*(*inputs)[position].matcher_)(
          node->inputs[position], so_far,
          [&](const Progress& more) { return self(self, position + 1, more); });
    };
    Progress extended = progress;
    std::vector<const Node*>& nodes = extended.match.nodes;
    if (!contains(nodes, node)) nodes.insert(std::ranges::lower_bound(nodes, node), node);
    return from(from, 0, extended);
  });
}

Pattern Pattern::op(std::string name, std::optional<std::vector<Pattern>> inputs) {
  const auto test = [name = std::move(name)](const Node& found) {
    return found.as<Op>() != nullptr && found.as<Op>()->name() == name;
  };
  return node(test, std::move(inputs));
}

Pattern Pattern::operator|(const Pattern& other) const {
  return Pattern([first = matcher_, second = other.matcher_](const auto&... arguments) {
    return (*first)(arguments...) || (*second)(arguments...);
  });
}

Pattern Pattern::optionally(const std::function<Pattern(const Pattern&)>& more) const {
  return more(*this) | *this;
}

Pattern Pattern::named(const std::string& name) const {
  return Pattern([inner = matcher_, capture = any(name).matcher_](
                     Value value, const Progress& progress, const Rest& rest) {
    return (*inner)(value, progress,
                    [&](const Progress& more) { return (*capture)(value, more, rest); });
  });
}

Pattern Pattern::unless(Objection objection) const {
  return Pattern([inner = matcher_, objection = std::move(objection)](
                     Value value, const Progress& progress, const Rest& rest) {
    return (*inner)(value, progress, [&](Progress more) {
      more.objections.emplace_back(&objection, value);
      return rest(more);
    });
  });
}

std::optional<Match> Pattern::match(const Uses& uses, Value value, std::string* reason) const {
  std::optional<Match> result;
  (*matcher_)(value, {{&uses, value}}, [&](const Progress& progress) {
    Match part = progress.match;
    for (const auto& [objection, about] : progress.objections) {
      part.value = about;
      if (const auto raised = (*objection)(part)) {
        if (reason != nullptr && reason->empty()) *reason = *raised;
        return false;
      }
    }
    result = progress.match;
    return true;
  });
  return result;
}

}  // namespace tenon
