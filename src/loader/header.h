#pragma once

// The C header of a model, from its description: see `docs/artefacts.md`.

#include <string>

namespace tenon {

std::string library_header(std::string_view description);

/// For a model that is compiled to C. `src/codegen/source/backend.cpp` has its functions.
std::string portable_header(std::string_view description, int64_t workspace_bytes);

}  // namespace tenon
