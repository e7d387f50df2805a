#pragma once

// Writes a model's file and its C header, under a name that says what the file holds. A loaded
// artefact can be saved, so this needs no compiler.

#include <filesystem>
#include <functional>
#include <vector>

#include "loader/artefact_file.h"
#include "support/platform.h"

namespace tenon {

/// Which of `suffixes` the path has, in any case. A name with no suffix takes the first. If the
/// path is a link, the file that it leads to must not have another.
std::string choose_suffix(const std::filesystem::path& path,
                          const std::vector<std::string>& suffixes);

enum class OutputKind : uint8_t { SharedLibrary, StaticLibrary, Source };

/// What a model is saved as under this name. The files beside it are written unasked, so this also
/// refuses to replace one that Tenon did not write.
OutputKind check_output(const std::filesystem::path& path, const Platform& platform);

/// The files that are written beside a model's, such as its header.
std::vector<std::filesystem::path> companions_of(const std::filesystem::path& path,
                                                 const Platform& platform);

/// Makes the file at `path` with `write`, which is given an empty file, and gives its companions
/// their `contents`. Each appears whole or not at all.
void save_with_companions(const std::filesystem::path& path, const Platform& platform,
                          const std::vector<std::string>& contents,
                          const std::function<void(int descriptor)>& write);

/// Copies all of `source` to `offset` in a file, in pieces so that it takes little memory.
void copy_contents(StableFile& source, int descriptor, int64_t offset = 0);

/// Saves a shared library. A static one needs object files, which only a build has.
void save_library(const ArtefactFile& library, const std::filesystem::path& path);

}  // namespace tenon
