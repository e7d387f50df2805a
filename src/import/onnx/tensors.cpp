#include "import/onnx/tensors.h"

#include <array>
#include <charconv>

#include "expr/arithmetic.h"
#include "expr/scalar.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// The name that NumPy or ml_dtypes gives each `TensorProto.DataType`.
constexpr auto kTypeNames = std::to_array<std::string_view>({
    "undefined",
    "float32",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "int64",
    "string",
    "bool",
    "float16",
    "float64",
    "uint32",
    "uint64",
    "complex64",
    "complex128",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "uint4",
    "int4",
    "float4_e2m1fn",
    "float8_e8m0fnu",
    "uint2",
    "int2",
    "float6_e2m3fn",
    "float6_e3m2fn",
});

uint64_t external_number(const TensorProto& proto, std::string_view key, uint64_t otherwise) {
  const auto entry = proto.external_data.find(key);
  if (entry == proto.external_data.end()) return otherwise;
  const std::string_view digits = entry->second;
  uint64_t number = 0;
  const auto [end, failure] = std::from_chars(digits.begin(), digits.end(), number);
  if (failure != std::errc() || end != digits.end())
    model_error("its {} is {}", key, quote(digits));
  return number;
}

template <typename Number>
Tensor from_numbers(DType dtype, const Integers& shape, const std::vector<Number>& numbers) {
  if (std::ssize(numbers) != element_count(shape)) {
    model_error("it has shape [{}], but holds {} elements", join(shape, ","), numbers.size());
  }
  return Tensor::filled(dtype, shape, [&](std::byte* data) {
    scalar::with_storage(dtype, [&]<typename Stored>(Stored) {
      for (int64_t i = 0; i < std::ssize(numbers); ++i) {
        const Number number = dtype == DType::Bool ? numbers[i] != 0 : numbers[i];
        scalar::write<Stored>(data, i, static_cast<scalar::Holder<Stored>>(number));
      }
    });
  });
}

/// How many bits an element takes in raw data.
int stored_bits(DType dtype) { return dtype == DType::Bool ? 8 : info(dtype).bits; }

/// Unpacks a bit stream, least significant bits first, to one byte for each element.
template <typename Stream>
Tensor unpack(DType dtype, const Integers& shape, const Stream& bytes) {
  const int bits = info(dtype).bits;
  const int64_t count = element_count(shape);
  if (std::ssize(bytes) != ceil_div(count * bits, 8)) {
    model_error("{}[{}] takes {} bytes, but it has {}", dtype, join(shape, ","),
                ceil_div(count * bits, 8), bytes.size());
  }
  return Tensor::filled(dtype, shape, [&](std::byte* data) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = i * bits;
      const unsigned low = static_cast<uint8_t>(bytes[first / 8]);
      const unsigned high = static_cast<uint8_t>(bytes[(first + bits - 1) / 8]);
      data[i] = static_cast<std::byte>(((low | (high << 8)) >> (first % 8)) & ((1U << bits) - 1));
    }
  });
}

}  // namespace

DType to_dtype(int64_t data_type) {
  if (data_type <= 0) model_error("it has no element type");
  if (data_type >= std::ssize(kTypeNames)) unsupported("element type {} is unknown", data_type);
  const auto dtype = dtype_named(kTypeNames[data_type]);
  if (!dtype) unsupported("tensors of {} are not supported", kTypeNames[data_type]);
  return *dtype;
}

std::string_view type_name(int64_t data_type) {
  return kTypeNames[data_type > 0 && data_type < std::ssize(kTypeNames) ? data_type : 0];
}

int64_t TensorReader::code_of(std::string_view string) {
  return codes_.try_emplace(string, std::ssize(codes_)).first->second;
}

std::vector<std::string> TensorReader::strings() const {
  std::vector<std::string> all(codes_.size());
  for (const auto& [string, code] : codes_) all[code] = string;
  return all;
}

Tensor TensorReader::read_sparse(const TensorProto& proto) {
  const DType dtype = to_dtype(proto.data_type);
  const Tensor values = read(proto.sparse_parts[0]);
  const int64_t count = values.size();
  const Tensor places =
      count > 0 ? read(proto.sparse_parts[1]) : Tensor::copy_of(DType::Int64, {0}, &count);
  const int64_t size = element_count(proto.dims);
  // A position is one number, or one for each axis.
  const Integers extents = places.shape().size() == 1 ? Integers{size} : proto.dims;
  if (!is_integer(places.dtype()) || places.size() != count * std::ssize(extents))
    model_error("its indices do not fit its {} values", count);
  const int64_t width = byte_size(dtype);
  return Tensor::filled(dtype, proto.dims, [&](std::byte* data) {
    std::fill_n(data, size * width, std::byte{0});
    for (int64_t i = 0, next = 0; i < count; ++i) {
      int64_t position = 0;
      for (const int64_t extent : extents) {
        const int64_t index = element_of(places, next++).as_integer().value();
        if (index < 0 || index >= extent) model_error("its index {} is out of range", index);
        position = position * extent + index;
      }
      std::ranges::copy(values.bytes().subspan(i * width, width), data + position * width);
    }
  });
}

Tensor TensorReader::read(const TensorProto& proto) {
  if (!proto.sparse_parts.empty()) return read_sparse(proto);
  if (proto.data_type == kStringType) {
    const Integers codes = map(proto.string_data, [&](auto string) { return code_of(string); });
    return from_numbers(DType::Int64, proto.dims, codes);
  }
  const DType dtype = to_dtype(proto.data_type);
  if (!proto.is_external && !proto.raw_data) {
    // In a list of integers, elements are packed only if several fit a byte.
    if (stored_bits(dtype) <= 4) return unpack(dtype, proto.dims, proto.integer_data);
    return is_float(dtype) ? from_numbers(dtype, proto.dims, proto.real_data)
                           : from_numbers(dtype, proto.dims, proto.integer_data);
  }
  const int64_t size = ceil_div(element_count(proto.dims) * stored_bits(dtype), 8);
  const Bytes bytes = proto.is_external ? external_bytes(proto, size)
                                        : Bytes{model_.owner, proto.raw_data.value_or("")};
  if (stored_bits(dtype) < 8) return unpack(dtype, proto.dims, bytes.view);
  if (std::ssize(bytes.view) != size) {
    model_error("{}[{}] takes {} bytes, but it has {}", dtype, join(proto.dims, ","), size,
                bytes.view.size());
  }
  if (dtype == DType::Bool) {
    return from_numbers(dtype, proto.dims, Integers(bytes.view.begin(), bytes.view.end()));
  }
  return {dtype, proto.dims, {bytes.owner, reinterpret_cast<const std::byte*>(bytes.view.data())}};
}

Bytes TensorReader::external_bytes(const TensorProto& proto, int64_t size) {
  const auto entry = proto.external_data.find("location");
  if (entry == proto.external_data.end()) model_error("its external data has no location");
  const std::string location(entry->second);
  const Bytes& file = files_.named(location);
  const uint64_t offset = external_number(proto, "offset", 0);
  const uint64_t length = external_number(proto, "length", size);
  if (offset > file.view.size() || length > file.view.size() - offset) {
    model_error("its data file {} is cut short", quote(location));
  }
  return {file.owner, file.view.substr(offset, length)};
}

}  // namespace tenon::onnx
