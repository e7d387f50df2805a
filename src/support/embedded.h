#pragma once

#include <string_view>

namespace tenon {

/// The folder `include` has C headers. Each architecture's has what was built for it when Tenon
/// was: `runtime.o`, a part of it such as `dnnl.o`, `runner`, `libc.so` or `libm.so`. The two
/// libraries are stubs, which only say where symbols will be found.
std::string_view embedded_file(std::string_view folder, std::string_view name);

}  // namespace tenon
