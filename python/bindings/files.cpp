#include "files.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "errors.h"
#include "loader/header.h"
#include "loader/outputs.h"
#include "support/draft.h"
#include "unlocked.h"

namespace tenon::python {
namespace {

using Path = std::filesystem::path;

nb::bytes read(const ArtefactFile& file, int64_t offset, int64_t bytes) {
  auto contents = nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, bytes));
  if (!contents.is_valid()) throw nb::python_error();
  char* target = PyBytes_AsString(contents.ptr());
  const Unlocked unlocked;
  file.contents().read(offset, target, bytes);
  return contents;
}

}  // namespace

void bind_files(nb::module_& module) {
  const auto unlocked = nb::call_guard<Unlocked>();
  nb::class_<ArtefactFile>(module, "ArtefactFile")
      .def(
          "__init__",
          [](ArtefactFile* self, int descriptor, bool may_change) {
            using enum StableFile::Writers;
            new (self) ArtefactFile(descriptor, may_change ? Possible : None);
          },
          unlocked)
      .def_prop_ro("description",
                   [](const ArtefactFile& own) { return to_text(own.description()); })
      .def_prop_ro("descriptor",
                   [](const ArtefactFile& own) { return own.contents().descriptor(); })
      .def_prop_ro("size", [](const ArtefactFile& own) { return own.contents().size(); })
      .def("read", read)
      .def("require_intact", [](const ArtefactFile& own) { own.contents().require_intact(); })
      .def("symbol_prefix", &ArtefactFile::symbol_prefix)
      .def("check", &ArtefactFile::check, unlocked)
      .def("verify", &ArtefactFile::verify, unlocked)
      .def("header", library_header);
  nb::class_<Draft>(module, "Draft")
      .def(nb::init<Path, unsigned>())
      .def_prop_ro("descriptor", &Draft::descriptor)
      .def("finish", &Draft::finish, unlocked)
      .def("close", &Draft::close);
  nb::class_<TemporaryPath>(module, "TemporaryPath")
      .def(nb::init<Path>())
      .def_prop_ro("path", &TemporaryPath::get)
      .def("remove", &TemporaryPath::remove);
  nb::enum_<OutputKind>(module, "OutputKind")
      .value("SHARED_LIBRARY", OutputKind::SharedLibrary)
      .value("STATIC_LIBRARY", OutputKind::StaticLibrary)
      .value("SOURCE", OutputKind::Source);
  module.def("memory_file", [] { return memory_file().release(); });
  module.def("choose_suffix", choose_suffix);
  module.def("check_output", check_output);
  module.def("header_beside", header_beside);
  module.def("portable_prefix", portable_prefix);
  module.def("portable_header", portable_header);
}

}  // namespace tenon::python
