#pragma once

#include <string>
#include <vector>

#include "support/error.h"

namespace tenon::lang {

struct Source {
  std::string text;
  /// For text that a program wrote, where in that program each line comes from.
  std::vector<std::string> line_names = {};
  bool is_prelude = false;
};

struct Position {
  const Source* source = nullptr;
  size_t offset = 0;
  /// From 1. A column counts characters.
  int line = 1;
  int column = 1;
};

/// As in `line 3, column 7`.
std::string to_string(const Position& at);

/// An error whose message says where, and shows that line with a caret.
class LocatedError : public Error {
 public:
  LocatedError(ErrorKind kind, const Position& at, std::string_view message, Remedy remedy = {});
};

template <typename... Arguments>
[[noreturn]] void refuse(const Position& at, std::string_view pattern,
                         const Arguments&... arguments) {
  throw LocatedError(ErrorKind::Model, at, text(pattern, arguments...));
}

/// Runs `body`, and puts `context`, if any, before the message of an error that has no place yet.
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

/// Runs `body`, and gives an error that has no place this one, unless that is in the prelude.
template <typename Body>
auto located(const Position& at, const Body& body) {
  try {
    return body();
  } catch (const LocatedError&) {
    throw;
  } catch (const Error& error) {
    // A binding that does not fit is no fault of the text.
    if (at.source->is_prelude || error.kind() == ErrorKind::Input) throw;
    throw LocatedError(error.kind(), at, error.what(), error.remedy());
  }
}

/// As in `2 fields`.
std::string counted(size_t count, std::string_view noun);

inline bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

}  // namespace tenon::lang
