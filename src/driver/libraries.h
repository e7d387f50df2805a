#pragma once

// Links an artefact and adds its weights. Both functions write to an empty file.

#include "codegen/llvm/linker.h"
#include "host/weights.h"

namespace tenon::driver {

void write_shared_library(const codegen::Objects& objects, const host::Weights& weights,
                          const Progress& progress, int descriptor);

/// Takes the weights from the shared library that was made of the same objects.
void write_static_library(const codegen::Objects& objects, int shared_library, int descriptor);

}  // namespace tenon::driver
