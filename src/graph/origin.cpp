#include "graph/origin.h"

#include "support/ranges.h"
#include "support/text.h"

namespace tenon {

Origin::Origin(Fields fields) : fields_(std::make_shared<const Fields>(std::move(fields))) {}

Origin::Origin(std::string place) {
  if (!place.empty()) *this = Origin(Fields{place, std::move(place), {}});
}

Origin Origin::node(std::string_view name, std::string_view op) {
  const std::string type = is_identifier(op) ? std::string(op) : quote(op);
  return Origin(Fields{tenon::text("node {} ({})", quote(name), type),
                       tenon::text("{} ({})", name, type),
                       {std::string(name)}});
}

Origin Origin::named(std::string_view kind, std::string_view name) {
  const std::string words = tenon::text("{} {}", kind, quote(name));
  return Origin(Fields{words, words, {std::string(name)}});
}

Origin Origin::within(const Origin& caller) const {
  if (caller.empty()) return *this;
  return Origin(Fields{caller.text() + ": " + text(), caller.label() + ": " + label(),
                       concat(caller.names(), names())});
}

Origin Origin::prefixed(std::string_view prefix) const {
  return Origin(Fields{std::string(prefix) + text(), std::string(prefix) + label(), names()});
}

const Origin::Fields& Origin::fields() const {
  static const Fields kNone;
  return empty() ? kNone : *fields_;
}

std::vector<std::string> names_in(const Origins& origins) {
  std::vector<std::string> names;
  for (const Origin& origin : origins) {
    for (const std::string& name : origin.names()) {
      if (!contains(names, name)) names.push_back(name);
    }
  }
  return names;
}

}  // namespace tenon
