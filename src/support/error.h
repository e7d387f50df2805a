#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/text.h"

namespace tenon {

enum class ErrorKind : uint8_t {
  General,      ///< A bad option, or a file that cannot be written or loaded.
  Model,        ///< The model is invalid.
  Unsupported,  ///< The model is valid, but Tenon does not handle it.
  Input,        ///< A run-time input has the wrong name, type, shape or index.
  Internal,     ///< A bug in Tenon.
};

/// What a caller can change so that compiling succeeds. Programs read this, and not the message.
struct Remedy {
  /// Values of the model that must be known at compile time.
  std::vector<std::string> constant_values = {};
  /// Whether fixing the sizes of the inputs may help.
  bool fix_shapes = false;
  /// A constant that was given in the wrong type, and the name of the type that the model takes.
  std::string mistyped_constant = {};
  std::string expected_type = {};
};

class Error : public std::runtime_error {
 public:
  template <typename... Arguments>
  Error(ErrorKind kind, std::string_view pattern, const Arguments&... arguments)
      : std::runtime_error(text(pattern, arguments...)), kind_(kind) {}

  ErrorKind kind() const { return kind_; }
  Remedy remedy() const { return remedy_ != nullptr ? *remedy_ : Remedy(); }

  /// Returns a copy that has `remedy`.
  Error with(Remedy remedy) const;
  /// Returns a copy with `context`, which is anything printable, before its message.
  template <typename Context>
  Error within(const Context& context) const {
    return Error(kind_, "{}: {}", context, what()).with(remedy());
  }

 private:
  ErrorKind kind_;
  /// Shared, so that copying an error cannot throw.
  std::shared_ptr<const Remedy> remedy_;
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

/// Throws an internal error unless one of the compiler's own invariants holds.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) internal_error("broken invariant: {}", invariant);
}

}  // namespace tenon
