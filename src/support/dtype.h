#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tenon {

enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float32,
  Float64,
  // Narrow types. Nothing computes in them: they are only moved, and cast to and from the others.
  // Those of fewer than 8 bits take the low bits of a byte.
  Float16,
  BFloat16,
  Float8E4M3Fn,
  Float8E4M3FnUz,
  Float8E5M2,
  Float8E5M2FnUz,
  Float8E8M0,
  Float6E2M3,
  Float6E3M2,
  Float4E2M1,
  Int4,
  UInt4,
  Int2,
  UInt2,
  /// Sizes and positions: 64 bits that never overflow, so the laws of algebra apply. Every other
  /// integer type wraps. No tensor has this type.
  Index,
  /// A value of a data type: a tag and fields. It has rank 0, and no formula loads it.
  Object,
};

enum class Category : uint8_t { Opaque, Bool, Signed, Unsigned, Float, NarrowFloat, NarrowInteger };

struct DTypeInfo {
  std::string_view name;  ///< NumPy's name for the type.
  Category category;
  int bits;
  int dlpack_code;
};

const DTypeInfo& info(DType type);
std::optional<DType> dtype_named(std::string_view name);

inline std::string_view to_string(DType type) { return info(type).name; }
inline int byte_size(DType type) { return (info(type).bits + 7) / 8; }
inline bool is_float(DType type) { return info(type).category == Category::Float; }
/// A float, narrow or not.
inline bool is_real(DType type) {
  return is_float(type) || info(type).category == Category::NarrowFloat;
}
inline bool is_signed(DType type) { return info(type).category == Category::Signed; }
inline bool is_unsigned(DType type) { return info(type).category == Category::Unsigned; }
inline bool is_narrow(DType type) { return info(type).category >= Category::NarrowFloat; }
inline bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }

}  // namespace tenon
