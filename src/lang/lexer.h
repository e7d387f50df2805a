#pragma once

#include "lang/source.h"

namespace tenon::lang {

struct Token {
  /// A keyword is a `Symbol`, unless it only starts a declaration and so can be a name too.
  enum class Kind : uint8_t { Name, Number, Text, Symbol, End };

  Kind kind;
  Position at;
  /// The token's text. A `Text` token has its quotes removed and its escapes decoded.
  std::string text;
};

/// Reads a source a token at a time.
class Lexer {
 public:
  explicit Lexer(const Source& source);

  const Token& peek() const { return next_; }
  Token take();
  bool sees(std::string_view symbol) const {
    return next_.kind != Token::Kind::Text && next_.text == symbol;
  }
  bool accept(std::string_view symbol);
  Position expect(std::string_view symbol);
  Token expect(Token::Kind kind, std::string_view what);
  /// Refuses the next token.
  [[noreturn]] void unexpected(std::string_view wanted) const;

  /// Reads items up to `close`, with commas between them and perhaps after the last, and says
  /// whether there was any comma.
  template <typename Read>
  bool read_list(std::string_view close, const Read& read_item) {
    bool has_comma = false;
    while (!accept(close)) {
      read_item();
      if (accept(",")) {
        has_comma = true;
      } else if (!sees(close)) {
        unexpected(text("',' or '{}'", close));
      }
    }
    return has_comma;
  }

 private:
  Token scan();
  std::string scan_text();
  char ahead(size_t distance = 0) const;
  std::string advance(size_t count);

  Position at_;
  Token next_;
};

/// Quotes and escapes any bytes, so that they lex as a `Text` token.
std::string to_literal(std::string_view bytes);

}  // namespace tenon::lang
