#pragma once

#include <string_view>

namespace tenon::source {

/// What differs between the languages of the C family. `{}` stands for a type or a name.
struct Dialect {
  /// Defines C's names for types, constants and functions.
  std::string_view prelude;
  /// Whether it has a type for booleans, converts with `T(x)`, has no pointers and flushes
  /// denormals.
  bool is_glsl = false;
  /// Whether the prelude defines `tenon_to_float16` and `tenon_to_float32`, which convert between
  /// the two types in one instruction.
  bool casts_float16 = false;
  /// Before the type of a pointer, and of a group's array.
  std::string_view global = {};
  std::string_view shared = {};
  /// Starts a kernel, given its name and its threads.
  std::string_view kernel = "TENON_KERNEL {0}";
  std::string_view group = {};
  std::string_view thread = {};
  std::string_view barrier = {};
  /// Each comes before a loop.
  std::string_view unroll = {};
  std::string_view keep_rolled = {};
};

extern const Dialect kC;
extern const Dialect kOpenCl;
extern const Dialect kGlsl;
extern const Dialect kCuda;

}  // namespace tenon::source
