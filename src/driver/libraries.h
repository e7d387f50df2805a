#pragma once

// Joins a model's code to its weights, in the file format of its platform.

#include <filesystem>

#include "codegen/llvm/linker.h"
#include "host/weights.h"

namespace tenon::driver {

/// Writes to an empty file a shared library for Linux, or for a foreign platform the sealed
/// weights.
void write_contents(const codegen::Objects& objects, const host::Weights& weights,
                    const Progress& progress, int descriptor);

/// Saves the kind of library that the path's suffix asks for, and its companions. `contents` is the
/// file that `write_contents` wrote.
void save_objects(const codegen::Objects& objects, const std::string& description, int contents,
                  const std::filesystem::path& path);

}  // namespace tenon::driver
