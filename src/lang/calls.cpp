// Elaborates calls of operators, constructors, definitions and closures.

#include "lang/elaborator.h"
#include "lang/inference.h"
#include "lang/operators.h"
#include "support/ranges.h"

namespace tenon::lang {
namespace {

void require_count(std::string_view taker, size_t count, const Items& arguments) {
  if (arguments.size() != count)
    model_error("{} takes {}, not {}", taker, counted(count, "argument"), arguments.size());
}

bool names_sizes(const TypeSyntax& type) {
  return type.variable >= 0 || std::ranges::any_of(type.parts, names_sizes);
}

}  // namespace

Items Elaborator::check_each(const Items& arguments,
                             const std::function<Item(int64_t)>& check) const {
  return map(iota(0, std::ssize(arguments)), [&](int64_t i) {
    // The prelude's own arguments would mean nothing to the user.
    return in_context(is_in_prelude_ ? "" : text("argument {}", i + 1), [&] { return check(i); });
  });
}

Item Elaborator::call(const Item& function, Items arguments, Goals goals) {
  if (function.type.is(Type::Kind::Function)) {
    const Types& parts = function.type.parts;
    require_count("the function", parts.size() - 1, arguments);
    arguments = check_each(arguments, [&](int64_t i) { return conform(arguments[i], parts[i]); });
    goals.insert(goals.begin(), parts.back());
    if (function.is(Item::Kind::Object)) return reach(call_stored(function, arguments), goals);
  }
  if (!function.is(Item::Kind::Function)) model_error("{} cannot be called", describe(function));
  if (const auto* op = std::get_if<const Operator*>(&function.meaning))
    return reach(apply(*scope_, **op, arguments), goals);
  if (const auto* constructor = std::get_if<const Constructor*>(&function.meaning))
    return reach(call_constructor(**constructor, arguments, goals), goals);
  if (const auto* definition = std::get_if<const Definition*>(&function.meaning)) {
    const bool enters_prelude = (*definition)->function.at.source->is_prelude && !is_in_prelude_;
    return in_context(enters_prelude ? (*definition)->name : "",
                      [&] { return call_definition(**definition, arguments, goals); });
  }

  require_count("the function", function.term->bindings.size(), arguments);
  Activation activation{function.type_arguments};
  for (size_t i = 0; i < function.parts.size(); ++i)
    activation.variables.emplace(function.term->captures[i], function.parts[i]);
  return enter(*function.term, std::move(activation), arguments, goals);
}

Items Elaborator::admit_all(const Term& function, const Items& arguments, Activation& activation) {
  return check_each(arguments, [&](int64_t i) {
    const auto& declared = function.bindings[i].type;
    return declared ? admit(arguments[i], *declared, activation) : arguments[i];
  });
}

Item Elaborator::call_definition(const Definition& definition, const Items& arguments,
                                 const Goals& goals) {
  const Term& function = definition.function;
  require_count(definition.name, function.bindings.size(), arguments);
  Inference inference(*this, definition.type_parameters);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (const auto& declared = function.bindings[i].type)
      inference.observe(*declared, arguments[i]);
  }
  if (function.result && !goals.empty()) inference.expect(*function.result, erased(goals[0]));
  Activation activation{std::move(inference).finish()};
  if (!function.result || (!is_probing_ && is_small(definition)))
    return enter(function, std::move(activation), arguments, goals);

  const Items admitted = admit_all(function, arguments, activation);
  // A size of the result may be a parameter.
  if (names_sizes(*function.result)) {
    for (size_t i = 0; i < admitted.size(); ++i)
      bind(function.bindings[i].pattern, admitted[i], activation);
  }
  const TypeArguments types = activation.type_arguments;
  std::string variant = text("{}", static_cast<const void*>(&definition));
  for (const auto& [name, type] : types) variant += "," + key_of(type);
  const Types parameters = map(function.bindings, [&](const Binding& one) {
    return one.type ? declared_type(*one.type, activation) : Type();
  });
  const Request request{
      definition.name, variant, tuple_type(parameters), declared_type(*function.result, activation),
      [this, &function, types](const Items& own) { return enter(function, {types}, own); }};
  return reach(call_specialized(request, admitted), goals);
}

Item Elaborator::call_constructor(const Constructor& constructor, const Items& fields,
                                  const Goals& goals) {
  require_count(constructor.name, constructor.fields.size(), fields);
  const DataType& data = *constructor.type;
  Inference inference(*this, data.type_parameters);
  if (!goals.empty() && goals[0].data == &data) {
    for (size_t i = 0; i < goals[0].parts.size(); ++i)
      inference.observe({TypeSyntax::Kind::Named, {}, data.type_parameters[i]}, goals[0].parts[i]);
  }
  for (size_t i = 0; i < fields.size(); ++i) inference.observe(constructor.fields[i], fields[i]);
  const TypeArguments found = std::move(inference).finish();
  const Type type = data_type(
      data, map(data.type_parameters, [&](const std::string& name) { return found.at(name); }));
  const Types wanted = fields_of(constructor, type).parts;
  return construct(constructor, type, check_each(fields, [&](int64_t i) {
                     if (!has_values(wanted[i]))
                       model_error("its type cannot be inferred; declare it");
                     return conform(fields[i], wanted[i]);
                   }));
}

Item Elaborator::construct(const Constructor& constructor, const Type& type, const Items& fields) {
  return scope_->object(
      ops::construct(scope_->b, constructor.tag, scope_->flatten(stored(tuple_of(fields)))), type);
}

/// Whether a definition is small enough to inline. Its size includes every function that it names,
/// once for each mention, so a recursive definition is never small.
bool Elaborator::is_small(const Definition& definition) {
  constexpr int kMostTerms = 2000;
  const auto [entry, is_new] = is_small_.try_emplace(&definition, false);
  if (!is_new) return entry->second;
  std::vector<const Term*> waiting{&definition.function};
  for (int count = 0; count < kMostTerms && !waiting.empty(); ++count) {
    const Term* term = waiting.back();
    waiting.pop_back();
    for (const Term& part : term->parts) waiting.push_back(&part);
    if (const auto* named = std::get_if<const Definition*>(&term->meaning))
      waiting.push_back(&(*named)->function);
  }
  return entry->second = waiting.empty();
}

}  // namespace tenon::lang
