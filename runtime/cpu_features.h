#pragma once

namespace tenon::runtime {

#ifdef __x86_64__
constexpr const char* kArchitecture = "x86_64";
#elif defined(__aarch64__)
constexpr const char* kArchitecture = "aarch64";
#else
#error "This architecture needs a name."
#endif

/// Where `features`, each followed by a space, first names one that this CPU lacks; else null.
const char* first_missing_feature(const char* features);

}  // namespace tenon::runtime
