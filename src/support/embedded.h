#pragma once

// Files that were embedded when Tenon was built.
//
// The folder `include` has text for a model's own header or ES module. Each system has a folder,
// such as `linux-x86_64`, with the archive `runtime.a`, and in `stubs/` what stands for the
// system's libraries at link time. Linux's also have `runner`, and optional archives such as
// `dnnl.a`.

#include <string_view>
#include <vector>

namespace tenon {

std::string_view embedded_file(std::string_view folder, std::string_view name);
bool is_embedded(std::string_view folder, std::string_view name);
/// The contents of all the files in a folder.
std::vector<std::string_view> embedded_files(std::string_view folder);

}  // namespace tenon
