#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <functional>

#include "support/error.h"
#include "support/job.h"

namespace tenon::python {

namespace nb = nanobind;

/// Decodes text from a model or a path, which may hold bytes that are not UTF-8.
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
  const nb::object raised = type(to_text(error.what()));
  const Remedy remedy = error.remedy();
  nb::list values;
  for (const std::string& name : remedy.constant_values) values.append(to_text(name));
  raised.attr("_remedy") =
      nb::module_::import_("tenon._core.errors")
          .attr("Remedy")(nb::tuple(values), remedy.fix_shapes, to_text(remedy.mistyped_constant),
                          to_text(remedy.expected_type));
  PyErr_SetObject(type.ptr(), raised.ptr());
}

/// Wraps a function that takes a message. The result may be called, copied and freed without the
/// GIL.
inline std::function<void(const std::string&)> to_notify(const nb::callable& function) {
  const std::shared_ptr<nb::callable> shared(new nb::callable(function), [](nb::callable* own) {
    const nb::gil_scoped_acquire locked;
    delete own;
  });
  return [shared](const std::string& message) {
    const nb::gil_scoped_acquire locked;
    (*shared)(to_text(message));
  };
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
