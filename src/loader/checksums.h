#pragma once

// The values of a `runtime::Seal`, for the compiler that writes it and the loader that checks it.

#include <functional>
#include <optional>
#include <string_view>

#include "runtime/seal.h"

namespace tenon {

/// Copies bytes of the weights to `target`. Several threads may call it at once.
using Reader = std::function<void(int64_t offset, char* target, int64_t bytes)>;

uint64_t checksum(std::string_view bytes, uint64_t seed = 0);
uint64_t whole_checksum(const Reader& read, int64_t bytes);
uint64_t sampled_checksum(const Reader& read, int64_t bytes, int64_t count);
/// Hashes a library's `code_sections`, whatever their order.
uint64_t code_checksum(std::string_view library);

/// Reads the seal from the section of weights. The oldest artefacts have none.
std::optional<runtime::Seal> seal_of(std::string_view weights);

}  // namespace tenon
