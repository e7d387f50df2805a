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

/// Has a value if the C library has a function that a model of this name would have too, as
/// `timer_create`. That is the header that declares it, or is empty for one that few include.
std::optional<std::string_view> system_header_for(std::string_view name);

}  // namespace tenon
