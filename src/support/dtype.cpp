#include "support/dtype.h"

#include <dlpack/dlpack.h>

#include <array>

namespace tenon {
namespace {

constexpr auto kTypes = std::to_array<DTypeInfo>({
    {"bool", Category::Bool, 1, kDLBool},
    {"int8", Category::Signed, 8, kDLInt},
    {"int16", Category::Signed, 16, kDLInt},
    {"int32", Category::Signed, 32, kDLInt},
    {"int64", Category::Signed, 64, kDLInt},
    {"uint8", Category::Unsigned, 8, kDLUInt},
    {"uint16", Category::Unsigned, 16, kDLUInt},
    {"uint32", Category::Unsigned, 32, kDLUInt},
    {"uint64", Category::Unsigned, 64, kDLUInt},
    {"float32", Category::Float, 32, kDLFloat},
    {"float64", Category::Float, 64, kDLFloat},
    {"float16", Category::NarrowFloat, 16, kDLFloat},
    {"bfloat16", Category::NarrowFloat, 16, kDLBfloat},
    {"float8_e4m3fn", Category::NarrowFloat, 8, kDLFloat8_e4m3fn},
    {"float8_e4m3fnuz", Category::NarrowFloat, 8, kDLFloat8_e4m3fnuz},
    {"float8_e5m2", Category::NarrowFloat, 8, kDLFloat8_e5m2},
    {"float8_e5m2fnuz", Category::NarrowFloat, 8, kDLFloat8_e5m2fnuz},
    {"float8_e8m0fnu", Category::NarrowFloat, 8, kDLFloat8_e8m0fnu},
    {"float6_e2m3fn", Category::NarrowFloat, 6, kDLFloat6_e2m3fn},
    {"float6_e3m2fn", Category::NarrowFloat, 6, kDLFloat6_e3m2fn},
    {"float4_e2m1fn", Category::NarrowFloat, 4, kDLFloat4_e2m1fn},
    {"int4", Category::NarrowInteger, 4, kDLInt},
    {"uint4", Category::NarrowInteger, 4, kDLUInt},
    {"int2", Category::NarrowInteger, 2, kDLInt},
    {"uint2", Category::NarrowInteger, 2, kDLUInt},
    {"index", Category::Signed, 64, kDLInt},
    {"object", Category::Opaque, 64, kDLOpaqueHandle},
});
static_assert(kTypes.size() == static_cast<size_t>(DType::Object) + 1);

}  // namespace

const DTypeInfo& info(DType type) { return kTypes[static_cast<size_t>(type)]; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t row = 0; row < static_cast<size_t>(DType::Index); ++row) {
    if (kTypes[row].name == name) return static_cast<DType>(row);
  }
  return std::nullopt;
}

}  // namespace tenon
