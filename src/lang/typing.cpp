// Finds the types of items, and checks items against expected types.

#include "lang/elaborator.h"
#include "lang/inference.h"
#include "support/ranges.h"
#include "support/setting.h"

namespace tenon::lang {
namespace {

using Kind = Item::Kind;

void bind_sizes(Scope& scope, const TypeSyntax& declared, const Item& item,
                Activation& activation) {
  for (size_t i = 0; i < declared.parts.size(); ++i) {
    const TypeSyntax& part = declared.parts[i];
    if (declared.kind == TypeSyntax::Kind::Tuple)
      bind_sizes(scope, part, item.parts[i], activation);
    if (!part.binds) continue;
    const Expr size = scope.tensor_type_of(item).shape[i];
    activation.variables.insert_or_assign(part.variable,
                                          scope.tensor(scope.b.scalar(cast(DType::Int64, size))));
  }
}

void require_shape(Scope& scope, const TensorType& actual, const Type& type) {
  const Shape& wanted = type.tensor.shape;
  Message listed;
  for (size_t axis = 0; axis < wanted.size(); ++axis) {
    const Message size = wanted[axis].defined() ? Message("{}", wanted[axis]) : Message("?");
    listed = Message("{}{}{}", listed, axis > 0 ? "," : "", size);
  }
  for (size_t axis = 0; axis < wanted.size(); ++axis) {
    if (wanted[axis].defined())
      scope.b.require(equal(actual.shape[axis], wanted[axis]),
                      Message("expected shape [{}], not {}", listed, actual.shape));
  }
}

}  // namespace

Type Elaborator::type_of(const Item& item, const Type& hint) {
  if (item.is(Kind::Number) && hint.is(Type::Kind::Tensor) &&
      (is_float(hint.tensor.dtype) || !is_float(item.number.type())))
    return tensor_type({hint.tensor.dtype, {}});
  if (item.is_numeric()) return tensor_type(scope_->tensor_type_of(item));
  if (item.is(Kind::Text)) model_error("a text can only be given to an operator");
  if (item.is(Kind::Tuple)) {
    const bool has_hints = hint.is(Type::Kind::Tuple) && hint.parts.size() == item.parts.size();
    return tuple_type(map(iota(0, std::ssize(item.parts)), [&](int64_t i) {
      return type_of(item.parts[i], has_hints ? hint.parts[i] : Type());
    }));
  }
  if (!item.type.is(Type::Kind::Never)) return item.type;
  Types parameters = declared_parameters(item).value_or(Types(1));
  if (mentions_never(tuple_type(parameters))) {
    require_storable(hint.is(Type::Kind::Function) ? hint : Type());
    parameters = take(hint.parts, hint.parts.size() - 1);
  }
  return {.kind = Type::Kind::Function, .parts = concat(parameters, {probe(item, parameters)})};
}

Item Elaborator::conform(Item item, const Type& type) {
  if (item.is(Kind::Number) && type.is(Type::Kind::Tensor) && type.tensor.shape.empty())
    return scope_->tensor(scope_->use(item, type.tensor.dtype));
  if (item.is_numeric() && type.is(Type::Kind::Tensor)) {
    const TensorType actual = scope_->tensor_type_of(item);
    if (fits(tensor_type(actual), type)) {
      require_shape(*scope_, actual, type);
      return item;
    }
  } else if (item.is(Kind::Tuple) && type.is(Type::Kind::Tuple) &&
             item.parts.size() == type.parts.size()) {
    for (size_t i = 0; i < type.parts.size(); ++i)
      item.parts[i] = conform(std::move(item.parts[i]), type.parts[i]);
    return item;
  } else if ((item.is(Kind::Object) && fits(item.type, type)) ||
             (item.is(Kind::Function) && type.is(Type::Kind::Function))) {
    if (has_values(type)) item.type = type;
    return item;
  }
  model_error("expected {}, not {}", type, describe(item));
}

Item Elaborator::reach(Item item, const Goals& goals) {
  for (const Type& goal : goals) item = conform(std::move(item), goal);
  return item;
}

Item Elaborator::admit(const Item& item, const TypeSyntax& declared, Activation& activation) {
  const Item shaped = conform(item, instantiate(declared, activation.type_arguments));
  bind_sizes(*scope_, declared, shaped, activation);
  return conform(shaped, declared_type(declared, activation));
}

Type Elaborator::declared_type(const TypeSyntax& declared, Activation& activation) {
  return instantiate(declared, activation.type_arguments, [&](const TypeSyntax& size) {
    return scope_->index(activation.variables.at(size.variable));
  });
}

Type Elaborator::probe(const Item& function, const Types& parameters) {
  // The probe knows only what a specialisation would, so no specialisation gives a wider type.
  Values held;
  const TypeSummary summary = summarize(*scope_, function, held);
  const Type taken = tuple_type(parameters);
  const std::string key = summary.key() + key_of(taken);
  if (const auto known = probed_.find(key); known != probed_.end()) return known->second;

  const Setting probing(is_probing_, true);
  Scope scratch;
  Type result;
  within(scratch, [&] {
    const Item own = summary.as_inputs(scratch);
    const Values inputs = map(result_types_of(taken).types,
                              [&](const TensorType& type) { return scratch.b.input("", type); });
    Item given = call(own, scratch.unflatten(taken, inputs).parts);
    result = erased(type_of(given));
    return given;
  });
  return probed_[key] = result;
}

}  // namespace tenon::lang
