#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace tenon {

/// A callback for how many of a step's parts are done. It may be called on any thread.
using Progress = std::function<void(std::string_view step, int64_t done, int64_t parts)>;

}  // namespace tenon
