#include "lang/inference.h"

#include "support/ranges.h"

namespace tenon::lang {
namespace {

using Syntax = TypeSyntax::Kind;

bool is_variable(const TypeSyntax& type) {
  return type.kind == Syntax::Named && type.data == nullptr;
}
bool has_variables(const TypeSyntax& type) {
  return is_variable(type) || std::ranges::any_of(type.parts, has_variables);
}

TypeArguments all_unknown(const std::vector<std::string>& variables) {
  TypeArguments arguments;
  for (const std::string& name : variables) arguments[name] = {};
  return arguments;
}

}  // namespace

Inference::Inference(Elaborator& elaborator, const std::vector<std::string>& variables)
    : elaborator_(elaborator), found_(all_unknown(variables)) {}

void Inference::observe(const TypeSyntax& declared, const Item& item) {
  if (!has_variables(declared)) return;
  if (declared.kind == Syntax::Tuple && item.is(Item::Kind::Tuple)) {
    for (size_t i = 0; i < std::min(declared.parts.size(), item.parts.size()); ++i)
      observe(declared.parts[i], item.parts[i]);
  } else if (item.is(Item::Kind::Function) && declared.kind == Syntax::Function) {
    functions_.emplace_back(&declared, &item);
  } else if (item.is(Item::Kind::Number)) {
    numbers_.emplace(is_float(item.number.type()) ? numbers_.begin() : numbers_.end(), &declared,
                     &item);
  } else {
    const Type known = instantiate(declared, found_);
    observe(declared, erased(elaborator_.type_of(item, known)));
  }
}

void Inference::observe(const TypeSyntax& declared, const Type& type) {
  if (is_variable(declared)) {
    Type& found = found_.at(declared.name);
    const auto both = unite(found, type);
    if (!both) model_error("{} and {} should be of one type", found, type);
    found = *both;
  } else if (declared.data == type.data && declared.parts.size() == type.parts.size()) {
    for (size_t i = 0; i < type.parts.size(); ++i) observe(declared.parts[i], type.parts[i]);
  }
}

void Inference::observe_if_unknown(const TypeSyntax& declared, const Type& type) {
  if (mentions_never(instantiate(declared, found_))) observe(declared, type);
}

void Inference::observe_parameters(const TypeSyntax& declared, const Item& function) {
  const Types own = declared_parameters(function).value_or(Types());
  for (size_t i = 0; i < own.size() && own.size() + 1 == declared.parts.size(); ++i)
    observe_if_unknown(declared.parts[i], own[i]);
}

void Inference::expect(const TypeSyntax& declared, const Type& type) {
  // A function argument's result is better evidence than the expected type.
  if (functions_.empty() && fits(instantiate(declared, found_), type))
    observe_if_unknown(declared, type);
}

TypeArguments Inference::finish() && {
  for (const auto& [declared, function] : functions_) observe_parameters(*declared, *function);
  const TypeArguments start = found_;
  try {
    solve({});
  } catch (const Error&) {
    // A number's type may show only inside a function, as for the initial 0 of a fold.
    for (const auto& [name, type] : start) {
      if (numbers_.empty() || !type.is(Type::Kind::Tensor)) continue;
      found_ = start;
      solve(type);
      return std::move(found_);
    }
    throw;
  }
  return std::move(found_);
}

void Inference::solve(const Type& for_numbers) {
  for (const auto& [declared, number] : numbers_)
    observe_if_unknown(*declared, elaborator_.type_of(*number, for_numbers));
  // Iterates to a fixed point, since a function's result may widen its parameters, as in a fold.
  constexpr int kMostRounds = 16;
  for (int round = 0; round < kMostRounds; ++round) {
    const TypeArguments before = found_;
    for (const auto& [declared, function] : functions_) {
      Types parameters = instantiate(*declared, found_).parts;
      parameters.pop_back();
      if (has_variables(declared->parts.back()) && has_values(tuple_type(parameters)))
        observe(declared->parts.back(), elaborator_.probe(*function, parameters));
    }
    if (found_ == before) return;
  }
  model_error("a function's result would have to hold its own type");
}

std::optional<Types> declared_parameters(const Item& function) {
  if (function.type.is(Type::Kind::Function))
    return take(function.type.parts, function.type.parts.size() - 1);
  if (const auto* constructor = std::get_if<const Constructor*>(&function.meaning)) {
    const TypeArguments unknown = all_unknown((*constructor)->type->type_parameters);
    return map((*constructor)->fields,
               [&](const TypeSyntax& field) { return instantiate(field, unknown); });
  }
  const auto* definition = std::get_if<const Definition*>(&function.meaning);
  const Term* term = definition != nullptr ? &(*definition)->function : function.term;
  if (term == nullptr) return std::nullopt;
  const TypeArguments arguments =
      definition != nullptr ? all_unknown((*definition)->type_parameters) : function.type_arguments;
  return map(term->bindings, [&](const Binding& parameter) {
    return parameter.type ? instantiate(*parameter.type, arguments) : Type();
  });
}

}  // namespace tenon::lang
