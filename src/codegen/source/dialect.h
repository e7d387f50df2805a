#pragma once

#include <cstdint>
#include <string_view>

namespace tenon::source {

/// All that differs between the C-like languages that kernels are written in. The writers read
/// these fields, and never ask which language they have. The defaults are those of C, and `{}`
/// marks an argument of a format string.
struct Dialect {
  enum class Arguments : uint8_t {
    Pointers,           ///< Each buffer is a pointer parameter.
    BuffersAndOffsets,  ///< Each buffer is two parameters: an allocation, and an offset in bytes.
    PushedWords,        ///< There are no pointers. Addresses and symbols are 64-bit push constants.
  };
  /// Formats that reinterpret bits, given the old type, the new type and the operand.
  struct Bitcasts {
    std::string_view from_float32;
    std::string_view from_float64 = from_float32;
    std::string_view to_float32 = from_float32;
    std::string_view to_float64 = from_float32;
  };

  /// The name by which errors refer to the target.
  std::string_view name;
  /// The text before the kernels, which defines C's names for types, constants and functions.
  std::string_view prelude;

  /// Whether booleans have a type and literals of their own. Otherwise they are bytes.
  bool has_bool = false;
  /// Whether assignments convert their values, and small integers are promoted to `int`.
  bool converts_implicitly = true;
  /// A conversion to the given type, without its parenthesised operand.
  std::string_view conversion = "({})";
  Bitcasts bitcasts = {"TENON_BITS({1}, ({0})({2}))"};
  /// The form in which an int64 is an operand of `<`, `<=` or `>`.
  std::string_view ordered_int64 = "{}";
  /// The qualifier that keeps a driver from reassociating arithmetic on a float variable.
  std::string_view precise = {};
  std::string_view array_initializer = " = {0}";

  std::string_view uint64_literal = "{}ul";
  std::string_view int64_suffix = {};
  std::string_view float64_suffix = {};
  /// Whether a float32 denormal may be read as zero, so that such a constant must be refused.
  bool flushes_denormals = false;

  /// Whether all of C's math functions exist. Otherwise only the exact ones are used. The rest
  /// are composed of other operations, or defined for float32 by the prelude, as `tenon_pow` is.
  bool has_libm = true;
  /// The suffix of a math function for float32. It is empty if functions are overloaded.
  std::string_view float32_function_suffix = "f";
  /// Whether the prelude defines `tenon_to_float16` and `tenon_to_float32`, which convert between
  /// the two types in one instruction, and `tenon_to_float16s` and `tenon_to_bfloat16s`, which
  /// round two float32 into a word.
  bool casts_float16 = false;

  Arguments arguments = Arguments::Pointers;
  /// The address-space qualifiers of a pointer to global memory, and of a work group's array.
  std::string_view global = {};
  std::string_view shared = {};
  /// The qualifier of a pointer whose memory nothing writes while a kernel runs.
  std::string_view restrict = {};
  /// The type of two or four words, and a value of it, given their number and then the words.
  std::string_view words_type = "uint{}";
  std::string_view words_value = {};
  /// The start of a kernel's definition, given its name and the threads of its work group.
  std::string_view kernel = "TENON_KERNEL {0}";
  /// The number of the work group, and of the thread within it.
  std::string_view group = {};
  std::string_view thread = {};
  /// Whether a launch may have more work groups than tasks, so that the extra ones must return.
  bool has_extra_groups = false;
  std::string_view barrier = {};
  /// The value of `loop::shuffle_width`. The prelude defines `tenon_shuffle(word, mask)`.
  std::string_view shuffle_width = "TENON_SHUFFLE_WIDTH";
  /// An exponential that is good to about 16 bits, if there is a quicker one than Tenon's own.
  std::string_view coarse_exp = {};
  /// The hints before a loop that should be unrolled whole, in part, or not at all.
  std::string_view unroll = {};
  std::string_view unroll_by = {};
  std::string_view keep_rolled = {};

  bool has_pointers() const { return arguments != Arguments::PushedWords; }
};

extern const Dialect kC;
extern const Dialect kOpenCl;
extern const Dialect kGlsl;
extern const Dialect kCuda;

}  // namespace tenon::source
