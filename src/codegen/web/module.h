#pragma once

// The three files of a model for WebAssembly: the module, the ES module that loads it, and that
// one's type declarations.

#include <cstdint>
#include <string>

namespace tenon::codegen::web {

/// All that 32 bits can address.
constexpr int64_t kMemoryBytes = int64_t{1} << 32;
/// The stack lies below the weights.
constexpr int64_t kWeightsAddress = int64_t{1} << 20;

struct Memory {
  int64_t pages;
  bool is_shared;
  int64_t weight_bytes;
};

/// Returns the `.wasm` file up to its weights, which the caller appends. `code` is the linked
/// module.
std::string module_head(std::string_view description, std::string_view code, const Memory& memory);

/// `file_name` is that of the `.wasm` file.
std::string es_module(std::string_view description, const std::string& file_name);
std::string type_declarations(std::string_view description);

}  // namespace tenon::codegen::web
