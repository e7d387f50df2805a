#include "driver/options.h"
#include "errors.h"
#include "graph/module.h"
#include "jobs.h"
#include "parts.h"
#include "support/ranges.h"
#include "tensors.h"

namespace tenon::python {
namespace {

using Terms = std::vector<std::tuple<std::string, Integers, std::string, int64_t>>;
using Flattened = std::tuple<Terms, std::vector<Array>, Integers>;
using Inputs = std::vector<std::tuple<std::string, std::string, Dimensions>>;

Definition to_definition(const Flattened& flattened) {
  const auto& [terms, constants, outputs] = flattened;
  return {map(terms, [](const auto& term) { return std::make_from_tuple<Term>(term); }),
          map(constants, to_tensor), outputs};
}

Module import_expressions(const Flattened& flattened, const Inputs& inputs,
                          const std::vector<std::string>& outputs,
                          const driver::Settings& settings) {
  const auto declared = map(inputs, [](const auto& input) {
    const auto& [name, type, sizes] = input;
    return DeclaredInput{name, dtype_named(type).value(), sizes};
  });
  const Definition definition = to_definition(flattened);
  return as_job("reading the model", [&] {
    Builder b;
    const Values results =
        add_definition(b, definition, add_inputs(b, declared, settings.bindings), true);
    for (size_t i = 0; i < results.size(); ++i) b.output(outputs.at(i), results[i]);
    return module_of(std::move(b).finish());
  });
}

nb::object to_object(const NodeAttribute& attribute) {
  return std::visit(
      Overloaded{[](const Tensor& tensor) { return nb::cast(to_array(tensor)); },
                 [](const std::string& words) { return to_text(words); },
                 [](const std::vector<std::string>& many) { return nb::cast(map(many, to_text)); },
                 [](const auto& plain) { return nb::cast(plain); }},
      attribute);
}

}  // namespace

Definer to_definer(const nb::callable& define) {
  return [define](const auto& inputs, const auto& attributes) {
    const nb::gil_scoped_acquire locked;
    Exprs symbolic;
    const auto to_dimension = [&](const Expr& size) -> Dimension {
      if (const auto fixed = size.as_integer()) return *fixed;
      if (!contains(symbolic, size)) symbolic.push_back(size);
      return text("{}#{}", size, std::ranges::find(symbolic, size) - symbolic.begin());
    };
    const auto types = map(inputs, [&](const std::optional<TensorType>& type) -> nb::object {
      if (!type) return nb::none();
      return nb::make_tuple(to_text(to_string(type->dtype)), map(type->shape, to_dimension));
    });
    const nb::dict named;
    for (const auto& [name, attribute] : attributes) named[to_text(name)] = to_object(attribute);
    return to_definition(nb::cast<Flattened>(define(types, named)));
  };
}

void bind_expressions(nb::module_& module) { module.def("import_expressions", import_expressions); }

}  // namespace tenon::python
