#pragma once

// The parts of the module tenon._compiler that have files of their own.

#include <nanobind/nanobind.h>

#include "import/expressions.h"

namespace tenon::python {

/// Adds the driver's options, settings and stages, and what the tuner needs.
void bind_compilation(nanobind::module_& module);
/// Adds patterns and back ends, for `tenon.offload`.
void bind_offload(nanobind::module_& module);
/// Adds the importer of `tenon.te`.
void bind_expressions(nanobind::module_& module);

/// `define` is given each input as None or its type's name and its sizes, and the attributes. A
/// symbolic size is its text, made unique.
Definer to_definer(const nanobind::callable& define);

}  // namespace tenon::python
