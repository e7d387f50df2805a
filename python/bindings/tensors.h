#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "import/bindings.h"

namespace tenon::python {

namespace nb = nanobind;

/// A tensor crosses as its type's name, its shape and its row-major bytes.
using Array = std::tuple<std::string, Integers, nb::bytes>;
using Arrays = std::map<std::string, Array>;
using Shapes = std::map<std::string, Dimensions>;

Tensor to_tensor(const Array& array);
Array to_array(const Tensor& tensor);
Bindings to_bindings(const Shapes& shapes, const Arrays& constants);

}  // namespace tenon::python
