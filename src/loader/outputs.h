#pragma once

// Makes sure that a file's name says what will be written to it.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace tenon {

/// Which of `suffixes` the path has, in any case. A name with no suffix takes the first. If the
/// path is a link, the file that it leads to must not have another.
std::string choose_suffix(const std::filesystem::path& path,
                          const std::vector<std::string>& suffixes);

enum class OutputKind : uint8_t { SharedLibrary, StaticLibrary, Source };

/// What a model is saved as under this name. `is_source` is for the target `c`. The header is
/// written unasked, so this also refuses to replace one that Tenon did not write.
OutputKind check_output(const std::filesystem::path& path, bool is_source);

std::filesystem::path header_beside(const std::filesystem::path& path);

}  // namespace tenon
