#include "schedule/parameters.h"

#include <cmath>

#include "support/error.h"
#include "support/ranges.h"

namespace tenon {

int64_t Decider::choose(std::string_view name, int64_t preferred, Integers choices,
                        std::string_view limit) {
  choices.push_back(preferred);
  std::ranges::sort(choices);
  choices.erase(std::ranges::unique(choices).begin(), choices.end());
  if (const auto own = preferences.find(std::string(name));
      own != preferences.end() && contains(choices, own->second))
    preferred = own->second;
  const std::string key = prefix + std::string(name);
  const auto given = given_.find(key);
  const int64_t wanted = given != given_.end() ? given->second : preferred;
  if (!adjusts_ && !contains(choices, wanted)) {
    general_error("{} cannot be {}{}{}: the choices are {}", key, wanted,
                  limit.empty() ? "" : ", since ", limit, join(choices, ", "));
  }
  const int64_t value = std::ranges::min(choices, {}, [&](int64_t choice) {
    return std::abs(static_cast<double>(choice) - static_cast<double>(wanted));
  });
  decisions.push_back({key, value, std::move(choices)});
  return value;
}

bool Decider::flag(std::string_view name, bool preferred) {
  return choose(name, preferred ? 1 : 0, {0, 1}) != 0;
}

void Decider::note(std::string_view name, double value) {
  notes[prefix + std::string(name)] = value;
}

Parameters Decider::values() const {
  Parameters values;
  for (const Decision& decision : decisions) values[decision.name] = decision.value;
  return values;
}

void Decider::finish() const {
  const auto names = map(decisions, &Decision::name);
  for (const auto& [name, value] : given_) {
    if (adjusts_ || contains(names, name)) continue;
    general_error("there is no parameter {}; with these values, the kernel has {}", quote(name),
                  names.empty() ? "none" : join(names, ", "));
  }
}

}  // namespace tenon
