#include "lang/type.h"

#include "lang/printer.h"
#include "support/ranges.h"

namespace tenon::lang {
namespace {

using Kind = Type::Kind;

std::string print(const Type& type, bool is_key) {
  const auto parts = map(type.parts, [&](const Type& part) { return print(part, is_key); });
  const auto print_size = [](const Expr& size) { return size.defined() ? to_string(size) : "?"; };
  switch (type.kind) {
    case Kind::Tensor:
      if (type.tensor.shape.empty()) return text("{}", type.tensor.dtype);
      return text("{}[{}]", type.tensor.dtype, join(type.tensor.shape, ", ", print_size));
    case Kind::Tuple: return print_tuple(parts);
    case Kind::Data: {
      // A program's own type may have the name of one in the prelude.
      const std::string name =
          (is_key && type.data->at.source->is_prelude ? "." : "") + type.data->name;
      return parts.empty() ? name : text("{}[{}]", name, join(parts, ", "));
    }
    case Kind::Function:
      return text("fn({}) -> {}", join(take(parts, parts.size() - 1), ", "), parts.back());
    default: return "_";
  }
}

bool are_alike(const Type& a, const Type& b) {
  return a.kind == b.kind && a.data == b.data && a.parts.size() == b.parts.size() &&
         a.tensor.dtype == b.tensor.dtype && a.tensor.shape.size() == b.tensor.shape.size();
}

size_t size_of(const Type& type) {
  size_t size = 1;
  for (const Type& part : type.parts) size += size_of(part);
  return size;
}

Type bounded(Type type) {
  constexpr size_t kLargestType = 1000;
  if (size_of(type) > kLargestType) model_error("a type grows too large, perhaps without end");
  return type;
}

}  // namespace

std::string to_string(const Type& type) { return print(type, false); }
std::string key_of(const Type& type) { return print(type, true); }

Type erased(Type type, const std::function<bool(const Expr&)>& stays) {
  for (Expr& size : type.tensor.shape) {
    if (size.defined() && !stays(size)) size = {};
  }
  for (Type& part : type.parts) part = erased(std::move(part), stays);
  return type;
}

std::optional<Type> unite(const Type& a, const Type& b) {
  if (a.is(Kind::Never) || b.is(Kind::Never)) return a.is(Kind::Never) ? b : a;
  if (!are_alike(a, b)) return std::nullopt;
  Type result = a;
  for (size_t axis = 0; axis < a.tensor.shape.size(); ++axis) {
    if (a.tensor.shape[axis] != b.tensor.shape[axis]) result.tensor.shape[axis] = {};
  }
  for (size_t i = 0; i < a.parts.size(); ++i) {
    auto part = unite(a.parts[i], b.parts[i]);
    if (!part) return std::nullopt;
    result.parts[i] = std::move(*part);
  }
  return result;
}

bool fits(const Type& actual, const Type& expected) {
  const auto may_agree = [](const Expr& a, const Expr& b) {
    return !a.defined() || !b.defined() || !a.is_constant() || !b.is_constant() || a == b;
  };
  return actual.is(Kind::Never) ||
         (are_alike(actual, expected) &&
          std::ranges::equal(actual.tensor.shape, expected.tensor.shape, may_agree) &&
          std::ranges::equal(actual.parts, expected.parts, fits));
}

bool mentions_never(const Type& type) {
  return type.is(Kind::Never) || std::ranges::any_of(type.parts, mentions_never);
}

bool has_values(const Type& type) {
  if (type.is(Kind::Tuple)) return std::ranges::all_of(type.parts, has_values);
  return type.is(Kind::Function) ? !mentions_never(type) : !type.is(Kind::Never);
}

void require_storable(const Type& type) {
  if (!has_values(type))
    model_error(
        "a function that is stored, or chosen at run time, needs a type: declare its parameters "
        "and its result");
}

Type instantiate(const TypeSyntax& syntax, const TypeArguments& arguments,
                 const std::function<Expr(const TypeSyntax&)>& named_size) {
  if (syntax.kind == TypeSyntax::Kind::Tensor) {
    return tensor_type(
        {dtype_named(syntax.name).value(), map(syntax.parts, [&](const TypeSyntax& size) {
           if (size.variable >= 0) return named_size ? named_size(size) : Expr();
           return size.name == "?" ? Expr() : Expr(std::stoll(size.name));
         })});
  }
  if (syntax.kind == TypeSyntax::Kind::Named && syntax.data == nullptr)
    return bounded(arguments.at(syntax.name));
  Type result = tuple_type(map(syntax.parts, [&](const TypeSyntax& part) {
    return instantiate(part, arguments, named_size);
  }));
  if (syntax.kind != TypeSyntax::Kind::Tuple)
    result.kind = syntax.data != nullptr ? Kind::Data : Kind::Function;
  result.data = syntax.data;
  return bounded(std::move(result));
}

Type fields_of(const Constructor& constructor, const Type& type) {
  TypeArguments arguments;
  for (size_t i = 0; i < type.parts.size(); ++i)
    arguments[type.data->type_parameters[i]] = type.parts[i];
  return tuple_type(map(constructor.fields,
                        [&](const TypeSyntax& field) { return instantiate(field, arguments); }));
}

}  // namespace tenon::lang
