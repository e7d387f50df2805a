#pragma once

#include <string_view>

namespace tenon {

/// A file that was built for each architecture when Tenon was: `runtime.o`, a part of it such as
/// `dnnl.o`, `runner`, `libc.so` or `libm.so`. The two libraries are stubs, which only say where
/// symbols will be found.
std::string_view embedded_file(std::string_view architecture, std::string_view name);

}  // namespace tenon
