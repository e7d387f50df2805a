#pragma once

// The C header of a model, from its description: see `docs/artefacts.md`.

#include <filesystem>
#include <string>

namespace tenon {

std::string library_header(std::string_view description);

/// For a model that is compiled to C. `src/codegen/source/backend.cpp` has its functions.
std::string portable_header(std::string_view description, int64_t workspace_bytes);

/// A header is written unasked, so it must not replace a file that holds anything else.
void refuse_foreign_header(const std::filesystem::path& path);

}  // namespace tenon
