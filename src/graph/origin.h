#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

/// Where in the user's model a node comes from. It is immutable, and cheap to copy.
class Origin {
 public:
  Origin() = default;
  /// A place that has no name, as in `line 3, column 7`.
  Origin(std::string place);                                 // NOLINT(*-explicit-*)
  Origin(const char* place) : Origin(std::string(place)) {}  // NOLINT(*-explicit-*)

  /// A node of the model, as in `node 'conv3' (Conv)`.
  static Origin node(std::string_view name, std::string_view op);
  /// Anything else that has a name, as in `output 'y'`, whose kind is "output".
  static Origin named(std::string_view kind, std::string_view name);

  /// This origin, inside the function that `caller` calls.
  Origin within(const Origin& caller) const;
  /// The origin of code that the compiler adds for this one, as with "gradient of ".
  Origin prefixed(std::string_view prefix) const;

  bool empty() const { return fields_ == nullptr; }
  /// The form for messages and listings, with names quoted.
  const std::string& text() const { return fields().text; }
  /// The form for tables and pictures, as in `conv3 (Conv)`. Names are not escaped.
  const std::string& label() const { return fields().label; }
  /// The model's names for the node or tensor and for its callers, outermost first.
  const std::vector<std::string>& names() const { return fields().names; }

  /// As a hidden friend, this is never chosen for a string, which converts to an origin.
  friend const std::string& to_string(const Origin& origin) { return origin.text(); }

  bool operator==(const Origin& other) const {
    return fields_ == other.fields_ || text() == other.text();
  }

 private:
  struct Fields {
    std::string text;
    std::string label;
    std::vector<std::string> names;
  };

  explicit Origin(Fields fields);
  const Fields& fields() const;

  std::shared_ptr<const Fields> fields_;
};

using Origins = std::vector<Origin>;

/// The names in `origins`, each once.
std::vector<std::string> names_in(const Origins& origins);

}  // namespace tenon
