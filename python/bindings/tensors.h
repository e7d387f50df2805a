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

Tensor to_tensor(const Array& array);
Array to_array(const Tensor& tensor);
std::map<std::string, Tensor> to_tensors(const Arrays& arrays);

}  // namespace tenon::python
