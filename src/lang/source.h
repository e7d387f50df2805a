#pragma once

#include <string>
#include <vector>

#include "support/error.h"

namespace tenon::lang {

struct Source {
  std::string text;
  /// For generated text, the place in the generating program that each line comes from.
  std::vector<std::string> line_names = {};
  bool is_prelude = false;
};

struct Position {
  const Source* source = nullptr;
  size_t offset = 0;
  /// Lines and columns count from 1, and columns count characters, not bytes.
  int line = 1;
  int column = 1;
};

/// Formats a position as `line 3, column 7`.
std::string to_string(const Position& at);

/// An error whose message gives a position, and shows that line with a caret.
class LocatedError : public Error {
 public:
  LocatedError(ErrorKind kind, const Position& at, std::string_view message, Remedy remedy = {});
};

template <typename... Arguments>
[[noreturn]] void refuse(const Position& at, std::string_view pattern,
                         const Arguments&... arguments) {
  throw LocatedError(ErrorKind::Model, at, text(pattern, arguments...));
}

/// Runs `body`, and prefixes `context`, if any, to an error that has no position yet.
template <typename Body>
auto in_context(const std::string& context, const Body& body) {
  try {
    return body();
  } catch (const LocatedError&) {
    throw;
  } catch (const Error& error) {
    if (context.empty()) throw;
    throw error.within(context);
  }
}

/// Runs `body`, and attaches `at` to an error that has no position, unless `at` is in the prelude.
template <typename Body>
auto located(const Position& at, const Body& body) {
  try {
    return body();
  } catch (const LocatedError&) {
    throw;
  } catch (const Error& error) {
    // An input error comes from the caller's bindings, not from the text.
    if (at.source->is_prelude || error.kind() == ErrorKind::Input) throw;
    throw LocatedError(error.kind(), at, error.what(), error.remedy());
  }
}

/// Formats a count with its noun, as in `1 field` or `2 fields`.
std::string counted(size_t count, std::string_view noun);

inline bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

}  // namespace tenon::lang
