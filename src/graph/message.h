#pragma once

#include <string>
#include <variant>
#include <vector>

#include "expr/expr.h"
#include "support/text.h"

namespace tenon {

/// An error message in which some numbers may be known only at run time.
class Message {
 public:
  using Part = std::variant<std::string, Expr>;

  Message() = default;

  /// Each `{}` takes an argument: an index, a shape, another message or anything printable.
  template <typename... Arguments>
  explicit Message(std::string_view pattern, const Arguments&... arguments) {
    ((append_literal(pattern), append(arguments)), ...);
    append_literal(pattern);
  }

  const std::vector<Part>& parts() const { return parts_; }
  /// The text, with each number as `print` gives it.
  std::string render(const std::function<std::string(const Expr&)>& print) const;

 private:
  /// Appends the text before the first `{}` of `pattern`, and removes both from `pattern`.
  void append_literal(std::string_view& pattern);
  void append(const std::string& words);
  void append(const Expr& number);
  void append(const Exprs& shape);
  void append(const Message& other);
  template <typename T>
  void append(const T& value) {
    append(text("{}", value));
  }

  std::vector<Part> parts_;
};

std::string to_string(const Message& message);

}  // namespace tenon
