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
    {"index", Category::Signed, 64, kDLInt},
});
static_assert(kTypes.size() == static_cast<size_t>(DType::Index) + 1);

}  // namespace

const DTypeInfo& info(DType type) { return kTypes[static_cast<size_t>(type)]; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t row = 0; row < static_cast<size_t>(DType::Index); ++row) {
    if (kTypes[row].name == name) return static_cast<DType>(row);
  }
  return std::nullopt;
}

}  // namespace tenon
