#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace tenon {
namespace detail {

std::string format_text(std::string_view pattern, fmt::format_args arguments);

template <typename T>
decltype(auto) printable(const T& value) {
  if constexpr (!std::is_arithmetic_v<T> && requires { to_string(value); }) {
    return to_string(value);
  } else {
    return value;
  }
}

}  // namespace detail

/// Formats as fmt does. A type with a `to_string` in its namespace prints through that.
template <typename... Arguments>
std::string text(std::string_view pattern, const Arguments&... arguments) {
  return [pattern](const auto&... values) {
    return detail::format_text(pattern, fmt::make_format_args(values...));
  }(detail::printable(arguments)...);
}

template <typename Range, typename Print>
std::string join(const Range& items, std::string_view separator, const Print& print) {
  std::string result;
  std::string_view gap;
  for (const auto& item : items) {
    result += gap;
    result += print(item);
    gap = separator;
  }
  return result;
}

template <typename Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return text("{}", item); });
}

/// Puts a user's text between single quotes, escaping quotes and control characters.
std::string quote(std::string_view name);

/// Indents each line by two spaces.
std::string indent(std::string_view lines);

/// Whether `name` is an identifier in C.
bool is_identifier(std::string_view name);

}  // namespace tenon
