#pragma once

// The C header of a model, from its description: see `docs/artefacts.md`.

#include <string>

#include "loader/artefact_file.h"

namespace tenon {

std::string library_header(const ArtefactFile& file);
/// `prefix` is that of the symbols that the header calls.
std::string library_header(std::string_view description, const std::string& prefix);

// The next two serve a model that is compiled to C, whose functions
// `src/codegen/source/backend.cpp` writes.

/// Returns the prefix of the model's symbols. `source` is the file in memory that it was compiled
/// to.
std::string c_source_prefix(std::string_view description, int source);
std::string c_source_header(std::string_view description, const std::string& prefix,
                            int64_t workspace_bytes);

}  // namespace tenon
