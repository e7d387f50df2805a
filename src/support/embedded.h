#pragma once

#include <string_view>

namespace tenon {

/// Returns a file that was embedded when Tenon was built. The folder `include` has C headers. Each
/// architecture's folder has `runtime.o`, optional runtime parts such as `dnnl.o`, `runner`, and
/// the link-time stubs `libc.so` and `libm.so`.
std::string_view embedded_file(std::string_view folder, std::string_view name);

}  // namespace tenon
