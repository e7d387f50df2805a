// The one file that holds fmt's implementation, which takes seconds to compile.
#define FMT_HEADER_ONLY
#include "support/text.h"

namespace tenon {

std::string detail::format_text(std::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string quote(std::string_view name) {
  std::string result = "'";
  for (const char letter : name) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7f) {
      result += text("\\x{:02x}", code);
      continue;
    }
    if (letter == '\'' || letter == '\\') result += '\\';
    result += letter;
  }
  return result + "'";
}

std::string indent(std::string_view lines) {
  std::string result;
  for (const char letter : lines) {
    if (result.empty() || result.back() == '\n') result += "  ";
    result += letter;
  }
  return result;
}

bool is_identifier(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::string_view kAllowed =
      "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return !name.empty() && name.find_first_of(kDigits) != 0 &&
         name.find_first_not_of(kAllowed) == std::string_view::npos;
}

}  // namespace tenon
