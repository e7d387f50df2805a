#pragma once

#include <string>
#include <vector>

#include "offload/linkage.h"
#include "target/target.h"

namespace tenon::codegen {

/// Links object files with the runtime into a shared library, by LLD within this process.
std::string link_objects(const std::vector<std::string>& objects, const Target& target,
                         const std::vector<offload::Linkage>& linkages);

/// A file that was built for each architecture when Tenon was: `runtime.o`, `dnnl.o`, `libc.so` or
/// `libm.so`. The two libraries are stubs, which only say where the symbols will be found.
std::string_view embedded_file(std::string_view architecture, std::string_view name);

}  // namespace tenon::codegen
