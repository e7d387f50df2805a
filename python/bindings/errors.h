#pragma once

#include <nanobind/nanobind.h>

#include <array>

#include "support/error.h"

namespace tenon::python {

namespace nb = nanobind;

/// Models and paths may hold bytes that are not UTF-8.
inline nb::object to_text(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

/// Raises each `Error` as the class of `tenon._errors` for its kind.
inline void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    constexpr std::array kClasses = {"Error", "ModelError", "UnsupportedError", "InputError",
                                     "InternalError"};
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      if (PyErr_Occurred() != nullptr) return;
      const nb::object type =
          nb::module_::import_("tenon._errors").attr(kClasses[static_cast<size_t>(error.kind())]);
      PyErr_SetObject(type.ptr(), to_text(error.what()).ptr());
    }
  });
}

}  // namespace tenon::python
