#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "support/text.h"

namespace tenon {

enum class ErrorKind : uint8_t {
  General,      ///< A bad option, or a file that cannot be written or loaded.
  Model,        ///< The model is invalid.
  Unsupported,  ///< The model is valid, but Tenon does not handle it.
  Input,        ///< A run-time input has the wrong name, type, shape or index.
  Internal,     ///< A bug in Tenon.
};

class Error : public std::runtime_error {
 public:
  template <typename... Arguments>
  Error(ErrorKind kind, std::string_view pattern, const Arguments&... arguments)
      : std::runtime_error(text(pattern, arguments...)), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

  /// The same error, with `context` before its message.
  Error within(std::string_view context) const { return {kind_, "{}: {}", context, what()}; }

 private:
  ErrorKind kind_;
};

template <typename... Arguments>
[[noreturn]] void general_error(std::string_view pattern, const Arguments&... arguments) {
  throw Error(ErrorKind::General, pattern, arguments...);
}

template <typename... Arguments>
[[noreturn]] void model_error(std::string_view pattern, const Arguments&... arguments) {
  throw Error(ErrorKind::Model, pattern, arguments...);
}

template <typename... Arguments>
[[noreturn]] void unsupported(std::string_view pattern, const Arguments&... arguments) {
  throw Error(ErrorKind::Unsupported, pattern, arguments...);
}

template <typename... Arguments>
[[noreturn]] void internal_error(std::string_view pattern, const Arguments&... arguments) {
  throw Error(ErrorKind::Internal, pattern, arguments...);
}

/// States an invariant of the compiler's own.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) internal_error("broken invariant: {}", invariant);
}

}  // namespace tenon
