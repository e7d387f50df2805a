#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "offload/description.h"
#include "offload/dnnl/dnnl.h"
#include "parts.h"
#include "support/ranges.h"
#include "tensors.h"

namespace tenon::python {
namespace {

using offload::Backend;
using Strings = std::vector<std::string>;

/// A Python function that takes a match or a region, as JSON, and its constants.
template <typename Result>
using Reader = std::function<Result(std::string, std::map<int, Module>)>;

template <typename Result, typename Subject>
Result ask(const Reader<Result>& reader, const Subject& subject) {
  auto [json, constants] = offload::describe(subject);
  return reader(std::move(json), std::move(constants));
}

Pattern unless(const Pattern& pattern, const Reader<std::optional<std::string>>& objection) {
  return pattern.unless([objection](const Match& match) { return ask(objection, match); });
}

/// `emit` gives source and tables. `build` makes one object file of the sources, and says how to
/// link it.
Backend backend_in_python(
    std::string name, std::vector<std::pair<std::string, Pattern>> patterns,
    const Reader<std::pair<std::string, std::vector<Array>>>& emit,
    const std::function<std::pair<nb::bytes, std::vector<nb::bytes>>(Strings)>& build, bool merges,
    bool binds_constants, bool is_for_cuda) {
  const auto to_string = [](const nb::bytes& x) { return std::string(x.c_str(), x.size()); };
  return {std::move(name),
          std::move(patterns),
          [emit](offload::Region& region) {
            const nb::gil_scoped_acquire locked;
            const auto [source, tables] = ask(emit, region);
            return offload::Code{region.symbol, map(tables, to_tensor), source};
          },
          [build, to_string](const Strings& sources) {
            const nb::gil_scoped_acquire locked;
            const auto [object, arguments] = build(sources);
            return offload::Linkage{{to_string(object)}, map(arguments, to_string)};
          },
          merges,
          binds_constants,
          is_for_cuda};
}

}  // namespace

void bind_offload(nb::module_& module) {
  nb::class_<Pattern>(module, "Pattern")
      .def_static("any", Pattern::any)
      .def_static("constant", Pattern::constant)
      .def_static("op", Pattern::op, nb::arg("name"), nb::arg("inputs").none())
      .def("either", &Pattern::operator|)
      .def("named", &Pattern::named)
      .def("unless", unless);
  nb::class_<Backend>(module, "Backend")
      .def_static("dnnl", offload::dnnl::backend)
      .def_static("in_python", backend_in_python);
}

}  // namespace tenon::python
