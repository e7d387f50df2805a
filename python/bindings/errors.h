#pragma once

#include <nanobind/nanobind.h>

#include <array>

#include "support/error.h"
#include "support/job.h"

namespace tenon::python {

namespace nb = nanobind;

/// Models and paths may hold bytes that are not UTF-8.
inline nb::object to_text(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

/// Raises the `tenon` exception for the error's kind, unless a signal handler has raised already.
inline void set_error(const Error& error) {
  constexpr std::array kClasses = {"Error", "ModelError", "UnsupportedError", "InputError",
                                   "InternalError"};
  if (PyErr_Occurred() != nullptr) return;
  const nb::object type =
      nb::module_::import_("tenon").attr(kClasses[static_cast<size_t>(error.kind())]);
  PyErr_SetObject(type.ptr(), to_text(error.what()).ptr());
}

inline void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      set_error(error);
    } catch (const Stopped&) {
      set_error(Error(ErrorKind::General, "the work was stopped"));
    } catch (const std::bad_alloc&) {
      set_error(Error(ErrorKind::General, "out of memory while passing values to or from Python"));
    }
  });
}

}  // namespace tenon::python
