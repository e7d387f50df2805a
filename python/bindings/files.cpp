#include "files.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "errors.h"
#include "jobs.h"
#include "loader/save.h"
#include "runtime/abi.h"
#include "runtime/thread_pool.h"
#include "support/atomic_file.h"
#include "support/formats.h"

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
      .def("save", [](const ArtefactFile& own, const Path& path) {
        as_job("saving the model", [&] { save_library(own, path); });
      });
  nb::class_<AtomicFile>(module, "AtomicFile")
      .def(nb::init<Path, unsigned>())
      .def_prop_ro("descriptor", &AtomicFile::descriptor)
      .def("finish", &AtomicFile::finish, unlocked)
      .def("close", &AtomicFile::close);
  nb::class_<TemporaryPath>(module, "TemporaryPath")
      .def(nb::init<Path>())
      .def_prop_ro("path", &TemporaryPath::get)
      .def("remove", &TemporaryPath::remove);
  module.attr("ARTEFACT_FORMAT") = kArtefactFormat;
  module.attr("EVENT_FIELDS") = sizeof(runtime::Event) / sizeof(int64_t);
  module.attr("MOST_THREADS") = runtime::kMostThreads;
  module.def("memory_file", [] { return memory_file().release(); });
  module.def("choose_suffix", choose_suffix);
  module.def("check_output", [](const Path& path, std::string_view platform) {
    check_output(path, find_platform(platform));
  });
  module.def("reader_of", [](const Path& path) { return reader_of(path); });
  module.def("bad_download",
             [](const nb::bytes& start) { return bad_download({start.c_str(), start.size()}); });
}

}  // namespace tenon::python
