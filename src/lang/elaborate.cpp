#include "lang/elaborate.h"

#include "lang/boundary.h"
#include "support/ranges.h"

namespace tenon::lang {
namespace {

bool has_input(const Definition& entry, const std::string& name) {
  return std::ranges::any_of(entry.function.bindings,
                             [&](const Binding& one) { return one.pattern.name == name; });
}

Dimension dimension_of(const TypeSyntax& size) {
  return size.name == "?" || size.variable >= 0 ? Dimension(size.name)
                                                : Dimension(std::stoll(size.name));
}

std::vector<std::string> output_names(const Term& function, const Item& result) {
  if (!result.is(Item::Kind::Tuple)) return {"output"};
  if (result.parts.empty()) model_error("an entry must give something");
  std::vector<std::string> names;
  for (size_t i = 0; i < result.parts.size(); ++i) {
    const std::string label = function.result ? function.result->parts[i].label : "";
    const std::string name = label.empty() ? text("output{}", i) : label;
    if (contains(names, name)) model_error("two outputs are named {}", quote(name));
    names.push_back(name);
  }
  return names;
}

class EntryBuilder {
 public:
  EntryBuilder(Elaborator& elaborator, std::deque<Boundary>& boundaries,
               const Definition& definition)
      : e_(elaborator),
        boundaries_(boundaries),
        function_(definition.function),
        entry_{definition.name, {}} {}

  Entry run(const Bindings& bindings) && {
    e_.set_site(function_.at);
    const auto run_body = [&] { return e_.enter(function_, {}, add_parameters(bindings)); };
    located(function_.at, [&] {
      std::optional<Item> result = e_.within(scope_, run_body);
      if (!result && !function_.result) model_error("this entry always fails");
      e_.within(scope_, [&] {
        add_outputs(result ? *result
                           : scope_.placeholder(instantiate(function_.result.value(), {})));
        return tuple_of({});
      });
    });
    entry_.graph = std::move(scope_.b).finish();
    return std::move(entry_);
  }

 private:
  Items add_parameters(const Bindings& bindings) {
    std::vector<DeclaredInput> inputs;
    // A tensor needs no converter, so its entry is null.
    std::vector<Boundary*> converters;
    for (const Binding& parameter : function_.bindings) {
      const std::string& name = parameter.pattern.name;
      const TypeSyntax& declared = parameter.type.value();
      const Type type = instantiate(declared, {});
      if (type.is(Type::Kind::Tensor)) {
        inputs.push_back({name, type.tensor.dtype, map(declared.parts, dimension_of)});
        converters.push_back(nullptr);
        continue;
      }
      Boundary& boundary = boundaries_.emplace_back(e_, type, Origin::named("input", name));
      for (const DType dtype : boundary.element_types())
        inputs.push_back({name, dtype, Dimensions{"?"}, Part::Elements});
      inputs.push_back({name, DType::Int64, Dimensions{"?"}, Part::Structure});
      entry_.input_types[name] = boundary.types_as_json();
      converters.push_back(&boundary);
    }
    const Values values = add_inputs(scope_.b, inputs, bindings);
    size_t next = 0;
    Items arguments = map(converters, [&](Boundary* boundary) {
      if (boundary == nullptr) return input_item(values[next++]);
      const size_t first = std::exchange(next, next + boundary->element_types().size() + 1);
      return boundary->decode(slice(values, first, next));
    });
    scope_.set_origin(to_string(function_.at));
    return arguments;
  }

  /// An input that is bound at compile time is treated as a weight.
  Item input_item(Value value) {
    const Tensor* known = scope_.b.as_constant(value);
    return known != nullptr ? Item{.kind = Item::Kind::Constant, .constant = *known}
                            : scope_.tensor(value);
  }

  void add_outputs(const Item& result) {
    const std::vector<std::string> names = output_names(function_, result);
    for (size_t i = 0; i < names.size(); ++i) {
      const Item& item = result.is(Item::Kind::Tuple) ? result.parts[i] : result;
      if (item.is_numeric()) {
        scope_.b.output(names[i], scope_.use(item));
        continue;
      }
      Boundary& boundary =
          boundaries_.emplace_back(e_, e_.type_of(item), Origin::named("output", names[i]));
      entry_.output_types[names[i]] = boundary.types_as_json();
      const Values vectors = boundary.encode(item);
      for (size_t j = 0; j < vectors.size(); ++j)
        scope_.b.output(names[i], vectors[j],
                        j + 1 < vectors.size() ? Part::Elements : Part::Structure);
    }
  }

  Elaborator& e_;
  std::deque<Boundary>& boundaries_;
  const Term& function_;
  Scope scope_;
  Entry entry_;
};

}  // namespace

Module elaborate(const Program& program, const Bindings& bindings) {
  std::vector<const Definition*> entries;
  for (const Definition& one : program.definitions) {
    if (one.is_entry) entries.push_back(&one);
  }
  if (entries.empty())
    model_error("nothing is exported: write 'export def' for the function to run");

  Elaborator elaborator;
  std::deque<Boundary> boundaries;
  Module module;
  for (const Definition* entry : entries) {
    // A binding that no entry takes is kept, so that it is refused later.
    const auto is_for_other_entry = [&](const auto& binding) {
      const auto has_it = [&](const Definition* one) { return has_input(*one, binding.first); };
      return !has_it(entry) && std::ranges::any_of(entries, has_it);
    };
    Bindings own = bindings;
    std::erase_if(own.shapes, is_for_other_entry);
    std::erase_if(own.constants, is_for_other_entry);
    module.entries.push_back(EntryBuilder(elaborator, boundaries, *entry).run(own));
  }
  module.functions = elaborator.finish();
  return module;
}

}  // namespace tenon::lang
