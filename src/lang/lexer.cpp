#include "lang/lexer.h"

#include <array>
#include <charconv>

#include "support/ranges.h"

namespace tenon::lang {
namespace {

constexpr auto kKeywords = std::to_array<std::string_view>(
    {"_", "def", "else", "false", "fn", "if", "let", "match", "true"});
constexpr auto kPairs =
    std::to_array<std::string_view>({"->", "=>", "==", "!=", "<=", ">=", "<<", ">>", "**", "//"});
constexpr std::string_view kSingles = "()[]{},;:=|&^~+-*/%@<>?";

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_letter(char byte) { return is_identifier({&byte, 1}); }

}  // namespace

bool is_keyword(std::string_view word) { return contains(kKeywords, word); }

Lexer::Lexer(const Source& source) : at_{&source}, next_(scan()) {}

Token Lexer::take() { return std::exchange(next_, scan()); }

bool Lexer::accept(std::string_view symbol) {
  if (!sees(symbol)) return false;
  take();
  return true;
}

Position Lexer::expect(std::string_view symbol) {
  if (!sees(symbol)) unexpected(quote(symbol));
  return take().at;
}

Token Lexer::expect(Token::Kind kind, std::string_view what) {
  if (next_.kind != kind) unexpected(what);
  return take();
}

void Lexer::unexpected(std::string_view wanted) const {
  refuse(next_.at, "expected {}, not {}", wanted,
         next_.kind == Token::Kind::End ? "the end of the text" : quote(next_.text));
}

char Lexer::ahead(size_t distance) const {
  const std::string& all = at_.source->text;
  return at_.offset + distance < all.size() ? all[at_.offset + distance] : '\0';
}

std::string Lexer::advance(size_t count) {
  std::string passed = at_.source->text.substr(at_.offset, count);
  for (const char byte : passed) {
    if (byte == '\n') ++at_.line;
    at_.column = byte == '\n' ? 1 : at_.column + (continues_character(byte) ? 0 : 1);
  }
  at_.offset += passed.size();
  return passed;
}

Token Lexer::scan() {
  const std::string& all = at_.source->text;
  while (ahead() == '#' || contains(std::string_view(" \t\r\n"), ahead()))
    advance(ahead() == '#' ? all.find('\n', at_.offset) - at_.offset : 1);
  const Position start = at_;
  if (at_.offset == all.size()) return {Token::Kind::End, start, ""};
  if (ahead() == '"') return {Token::Kind::Text, start, scan_text()};

  const bool is_number = is_digit(ahead());
  const auto continues = [&](size_t i) {
    const bool is_sign =
        (ahead(i) == '-' || ahead(i) == '+') && i > 0 && (ahead(i - 1) | 0x20) == 'e';
    return is_letter(ahead(i)) || is_digit(ahead(i)) || (is_number && (is_sign || ahead(i) == '.'));
  };
  size_t length = 0;
  while (continues(length)) ++length;
  if (length > 0) {
    const std::string word = advance(length);
    if (is_number || word == "inf" || word == "nan") return {Token::Kind::Number, start, word};
    return {is_keyword(word) ? Token::Kind::Symbol : Token::Kind::Name, start, word};
  }
  if (contains(kPairs, all.substr(at_.offset, 2))) return {Token::Kind::Symbol, start, advance(2)};
  if ((ahead() & 0x80) != 0)
    refuse(start, "this character is not ASCII, and is in no comment or quotes");
  if (!contains(kSingles, ahead())) refuse(start, "this character means nothing here");
  return {Token::Kind::Symbol, start, advance(1)};
}

std::string Lexer::scan_text() {
  const Position start = at_;
  std::string bytes;
  for (advance(1); ahead() != '"';) {
    if (ahead() == '\n' || ahead() == '\0') refuse(start, "this text has no closing quote");
    if (ahead() != '\\') {
      bytes += advance(1);
      continue;
    }
    const Position escape = at_;
    const std::string code = advance(ahead(1) == 'x' ? 4 : 2);
    unsigned char byte = code.back();
    const char* end = code.data() + code.size();
    const bool is_valid = code.size() == 4
                              ? std::from_chars(code.data() + 2, end, byte, 16).ptr == end
                              : code == "\\\"" || code == "\\\\";
    if (!is_valid || byte == 0) refuse(escape, R"(the escapes are \", \\ and \x01 to \xff)");
    bytes += static_cast<char>(byte);
  }
  advance(1);
  return bytes;
}

std::string to_literal(std::string_view bytes) {
  std::string result = "\"";
  for (const char byte : bytes) {
    if (byte == '"' || byte == '\\') result += '\\';
    const auto code = static_cast<unsigned char>(byte);
    result += code >= ' ' && code <= '~' ? std::string(1, byte) : text("\\x{:02x}", code);
  }
  return result + '"';
}

}  // namespace tenon::lang
