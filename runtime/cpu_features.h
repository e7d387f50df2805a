#pragma once

namespace tenon::runtime {

#ifdef __x86_64__
constexpr const char* kArchitecture = "x86_64";
#else
constexpr const char* kArchitecture = "aarch64";
#endif

/// Where `features`, each followed by a space, first names one that this CPU lacks; else null.
const char* first_missing_feature(const char* features);

}  // namespace tenon::runtime
