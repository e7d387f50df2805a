#pragma once

// Writes a model's file and its C header. A loaded artefact can be saved, so this needs no
// compiler.

#include "loader/artefact_file.h"
#include "loader/outputs.h"

namespace tenon {

/// Makes the file at `path` with `write`, which is given an empty file, and puts `header` beside
/// it. Each appears whole or not at all. `kind` is what `check_output` has returned.
void save_with_header(const std::filesystem::path& path, OutputKind kind, std::string_view header,
                      const std::function<void(int descriptor)>& write);

/// Copies all of `source` to `offset` in a file, in pieces so that it takes little memory.
void copy_contents(StableFile& source, int descriptor, int64_t offset = 0);

/// Saves a shared library. A static one needs object files, which only a build has.
void save_library(const ArtefactFile& library, const std::filesystem::path& path);

}  // namespace tenon
