#pragma once

// The C header of a model, from its description: see `docs/artefacts.md`.

#include <filesystem>
#include <string>

#include "loader/artefact_file.h"

namespace tenon {

std::string library_header(const ArtefactFile& file);

// For a model that is compiled to C. `src/codegen/source/backend.cpp` has its functions.

/// Of its symbols. `source` is the file in memory that it was compiled to.
std::string portable_prefix(std::string_view description, int source);
std::string portable_header(std::string_view description, const std::string& prefix,
                            int64_t workspace_bytes);

/// Whether a file is there that holds anything but such a header.
bool is_foreign_header(const std::filesystem::path& path);

}  // namespace tenon
