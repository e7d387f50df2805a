#pragma once

namespace tenon::runtime {

#ifdef __x86_64__
constexpr const char* kArchitecture = "x86_64";
#elif defined(__aarch64__)
constexpr const char* kArchitecture = "aarch64";
#elif defined(__wasm32__)
constexpr const char* kArchitecture = "wasm32";
#else
#error "This architecture needs a name."
#endif

/// `features` lists names, each followed by a space. Returns the position of the first that this
/// CPU lacks, or null. If it comes to `amx_tile`, it asks the system for the use of the tiles.
const char* first_missing_feature(const char* features);

}  // namespace tenon::runtime
