#pragma once

// How a library's functions are named. Each is exported under the model's name and fingerprint, as
// `m_0123456789abcdef_run`, which the header calls. It is also exported as plain `m_run`, for
// `dlsym` and other languages, unless that could replace a function of the C library.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tenon {

std::string unique_prefix(std::string_view name, uint64_t fingerprint);

/// Has a value if a model of this name would clash with the C library, as `timer` does with
/// `timer_create`. The value is the header that declares that function, or is empty if few programs
/// include it.
std::optional<std::string_view> system_header_for(std::string_view name);

}  // namespace tenon
