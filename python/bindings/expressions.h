#pragma once

#include <nanobind/nanobind.h>

#include "import/expressions.h"

namespace tenon::python {

/// `define` is given each input as None or its type's name and its sizes, and the attributes. A
/// symbolic size is its text, made unique.
Definer to_definer(const nanobind::callable& define);

void bind_expressions(nanobind::module_& module);

}  // namespace tenon::python
