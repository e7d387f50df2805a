#pragma once

#include <nanobind/nanobind.h>

namespace tenon::python {

/// Binds the C API of a language model's sequences.
void bind_sequences(nanobind::module_& module);

}  // namespace tenon::python
