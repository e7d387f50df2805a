// Evaluates each kind of term to an item.

#include "lang/elaborator.h"
#include "lang/inference.h"
#include "lang/literals.h"
#include "lang/operators.h"
#include "lang/prelude.h"
#include "support/ranges.h"
#include "support/setting.h"

namespace tenon::lang {
namespace {

using Form = Term::Kind;

/// Gives each untyped number its default type, as happens when it is bound to a name.
Item with_default_types(Scope& scope, Item item) {
  if (item.is(Item::Kind::Number)) return scope.tensor(scope.use(item));
  for (Item& part : item.parts) part = with_default_types(scope, std::move(part));
  return item;
}

size_t count_parts(const Item& item) {
  size_t count = 1;
  for (const Item& part : item.parts) count += count_parts(part);
  return count;
}

/// The expected type of each argument of a call, or `Never` where nothing is known.
Types expected_arguments(const Item& function, const Goals& goals) {
  const auto* constructor = std::get_if<const Constructor*>(&function.meaning);
  if (constructor != nullptr && !goals.empty() && goals[0].data == (*constructor)->type)
    return fields_of(**constructor, goals[0]).parts;
  return declared_parameters(function).value_or(Types());
}

/// Refuses an oversized item. Items are deep-copied, and a tuple or closure may double at each
/// step.
Item bounded(Item item) {
  constexpr size_t kMostParts = 4096;
  const auto is_too_deep = [](const auto& self, const Item& one, int room) -> bool {
    return room == 0 || std::ranges::any_of(one.parts, [&](const Item& part) {
             return self(self, part, room - 1);
           });
  };
  if (count_parts(item) > kMostParts || is_too_deep(is_too_deep, item, 256))
    model_error("this value has too many parts");
  return item;
}

}  // namespace

std::optional<Item> Elaborator::within(Scope& scope, const Arm& body) {
  const Setting inner(scope_, &scope);
  try {
    return body();
  } catch (const Diverges&) {
    return std::nullopt;
  }
}

Setting<int> Elaborator::descend() {
  constexpr int kDeepest = 600;
  constexpr int64_t kMostSteps = 2'000'000;
  is_exhausted_ |= depth_ >= kDeepest || ++steps_ > kMostSteps;
  if (depth_ >= kDeepest)
    model_error(
        "calls nest too deeply to be inlined; a recursive function must declare its result");
  if (is_exhausted_)
    model_error(
        "the program grows too large as its calls are inlined; declare the results of its "
        "functions");
  return {depth_, depth_ + 1};
}

Item Elaborator::deferring_errors(bool may_be_unreachable, const Arm& body) {
  try {
    return body();
  } catch (const Error& error) {
    if (!may_be_unreachable || is_exhausted_ || error.kind() != ErrorKind::Model) throw;
    scope_->fail(error.what());
  }
}

Item Elaborator::evaluate(const Term& term, Activation& activation, const Goals& goals) {
  return located(term.at, [&] {
    const auto deeper = descend();
    return compute(term, activation, goals);
  });
}

Item Elaborator::compute(const Term& term, Activation& activation, const Goals& goals) {
  const auto evaluate_parts = [&] {
    return map(term.parts, [&](const Term& part) { return evaluate(part, activation); });
  };
  const auto give = [&](Item item) {
    if (!goals.empty()) locate(term);
    return reach(std::move(item), goals);
  };
  switch (term.kind) {
    case Form::Number: return give(number_item(parse_number(term.text, term.at)));
    case Form::Boolean: return give(scope_->tensor(scope_->b.scalar(boolean(term.text == "true"))));
    case Form::Text: return give({.kind = Item::Kind::Text, .term = &term});
    case Form::Name: return give(evaluate_name(term, activation));
    case Form::Tuple: return give(bounded(tuple_of(evaluate_parts())));
    case Form::List: return give(evaluate_list(term, activation, goals));
    case Form::Index: return give(evaluate_index(term, activation));
    case Form::Call: return evaluate_call(term, activation, goals);
    case Form::If: return evaluate_if(term, activation, goals);
    case Form::Prefix:
    case Form::Infix: {
      const Items operands = evaluate_parts();
      locate(term);
      return give(apply_symbol(*scope_, term.text, operands));
    }
    case Form::Function: {
      const Items captures = map(
          term.captures, [&](int variable) { return capture(activation.variables.at(variable)); });
      return give(bounded({.kind = Item::Kind::Function,
                           .parts = captures,
                           .term = &term,
                           .type_arguments = activation.type_arguments}));
    }
    case Form::Match: {
      const Item subject = with_default_types(*scope_, evaluate(term.parts[0], activation));
      const auto candidates = map(iota(0, std::ssize(term.bindings)), [&](int64_t i) {
        return Candidate{{&term.bindings[i].pattern}, {}, &term.parts[i + 1]};
      });
      locate(term);
      return match({subject}, candidates, activation, goals);
    }
    default:
      for (size_t i = 0; i < term.bindings.size(); ++i)
        evaluate_let(term.bindings[i], term.parts[i], activation);
      return evaluate(term.parts.back(), activation, goals);
  }
}

void Elaborator::evaluate_let(const Binding& binding, const Term& term, Activation& activation) {
  const auto& declared = binding.type;
  Item item =
      evaluate(term, activation,
               declared ? Goals{instantiate(*declared, activation.type_arguments)} : Goals());
  located(binding.pattern.at, [&] {
    locate(term);
    bind(binding.pattern, declared ? admit(item, *declared, activation) : item, activation);
  });
}

Item Elaborator::evaluate_name(const Term& term, Activation& activation) {
  if (const int* variable = std::get_if<int>(&term.meaning))
    return activation.variables.at(*variable);
  if (const auto* weight = std::get_if<const Weight*>(&term.meaning))
    return {.kind = Item::Kind::Constant, .constant = (*weight)->tensor};
  const auto* constructor = std::get_if<const Constructor*>(&term.meaning);
  if (constructor != nullptr && (*constructor)->fields.empty())
    return call_constructor(**constructor, {}, {});
  return function_item(term.meaning);
}

Item Elaborator::evaluate_call(const Term& term, Activation& activation, const Goals& goals) {
  const Item function = evaluate(term.parts[0], activation);
  const Types expected = expected_arguments(function, goals);
  Items arguments;
  std::vector<std::string> labels;
  for (size_t i = 1; i < term.parts.size(); ++i) {
    // A name already has a type, and a mismatch is clearer when it is reported for the argument.
    const bool has_goal = i <= expected.size() && !mentions_never(expected[i - 1]) &&
                          term.parts[i].kind != Form::Name;
    arguments.push_back(
        evaluate(term.parts[i], activation, has_goal ? Goals{expected[i - 1]} : Goals()));
    labels.push_back(term.parts[i].label);
  }
  locate(term);
  if (std::ranges::any_of(labels, [](const std::string& label) { return !label.empty(); })) {
    const auto* op = std::get_if<const Operator*>(&function.meaning);
    if (op == nullptr) model_error("only operators take arguments by name");
    return reach(apply(*scope_, **op, arguments, labels), goals);
  }
  const Setting in_prelude(is_in_prelude_, term.at.source->is_prelude);
  const Setting site(site_, is_in_prelude_ ? site_ : term.at);
  return call(function, std::move(arguments), goals);
}

Item Elaborator::evaluate_index(const Term& term, Activation& activation) {
  const Item subject = evaluate(term.parts[0], activation);
  const auto part = [&](const Term& one) {
    return one.kind == Form::Omitted ? std::nullopt : std::optional(evaluate(one, activation));
  };
  std::vector<Subscript> subscripts;
  for (size_t i = 1; i < term.parts.size(); ++i) {
    const Term& one = term.parts[i];
    subscripts.push_back(one.kind == Form::Slice ? map(one.parts, part) : Subscript{part(one)});
  }
  locate(term);
  return apply_subscripts(*scope_, subject, subscripts);
}

Item Elaborator::evaluate_list(const Term& term, Activation& activation, const Goals& goals) {
  const DataType& list = list_type();
  const Constructor& cons = list.constructors[1];
  const bool has_goal = !goals.empty() && goals[0].data == &list && !mentions_never(goals[0]);
  const Items elements = map(term.parts, [&](const Term& part) {
    return evaluate(part, activation, has_goal ? goals[0].parts : Goals());
  });
  locate(term);
  Inference inference(*this, list.type_parameters);
  for (const Item& element : elements) inference.observe(cons.fields[0], element);
  const Type type = instantiate(cons.fields[1], std::move(inference).finish());
  Item result = construct(list.constructors[0], type, {});
  for (size_t i = elements.size(); i-- > 0;)
    result = construct(cons, type, {conform(elements[i], type.parts[0]), result});
  return result;
}

Item Elaborator::evaluate_if(const Term& term, Activation& activation, const Goals& goals) {
  const Item flag = evaluate(term.parts[0], activation);
  if (!flag.is_numeric() || scope_->tensor_type_of(flag).dtype != DType::Bool ||
      product(scope_->tensor_type_of(flag).shape) != 1)
    model_error("a condition is a bool with one element, not {}", describe(flag));
  locate(term);
  return choose(
      scope_->b.read(scope_->use(flag))[0],
      [&] { return evaluate(term.parts[1], activation, goals); },
      [&] { return evaluate(term.parts[2], activation, goals); });
}

/// A constant scalar stays constant wherever the closure goes, since it may be a size or an axis.
Item Elaborator::capture(Item item) {
  const Tensor* known =
      item.is(Item::Kind::Tensor) ? item.scope->b.as_constant(item.value) : nullptr;
  if (known != nullptr && known->size() == 1)
    return {.kind = Item::Kind::Constant, .constant = *known};
  for (Item& part : item.parts) part = capture(std::move(part));
  return item;
}

Item Elaborator::enter(const Term& function, Activation activation, const Items& arguments,
                       const Goals& goals) {
  const Items admitted = admit_all(function, arguments, activation);
  for (size_t i = 0; i < admitted.size(); ++i)
    bind(function.bindings[i].pattern, admitted[i], activation);
  return evaluate(
      function.parts[0], activation,
      function.result ? concat({declared_type(*function.result, activation)}, goals) : goals);
}

void Elaborator::bind(const Pattern& pattern, const Item& item, Activation& activation) {
  if (pattern.kind == Pattern::Kind::Name)
    activation.variables.insert_or_assign(pattern.variable, with_default_types(*scope_, item));
  if (matches_anything(&pattern)) return;
  require_form(pattern, item);
  const Items parts =
      pattern.constructor != nullptr ? unpack(item, *pattern.constructor) : item.parts;
  for (size_t i = 0; i < parts.size(); ++i) bind(pattern.parts[i], parts[i], activation);
}

void Elaborator::locate(const Term& term) { scope_->set_origin(to_string(term.at)); }

}  // namespace tenon::lang
