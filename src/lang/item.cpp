#include "lang/item.h"

#include "ops/operands.h"
#include "support/ranges.h"

namespace tenon::lang {
namespace {

using Kind = Item::Kind;

DType usual_type(const Expr& number) {
  return is_float(number.type()) ? DType::Float32 : DType::Int64;
}

Expr converted(const Expr& number, DType dtype) {
  const bool is_exact = dtype != DType::Bool && number.type() == DType::Int64 &&
                        cast(DType::Int64, cast(dtype, number)) == number &&
                        !(is_unsigned(dtype) && number.as_integer() < 0);
  if (!is_real(dtype) && !is_exact) {
    model_error("the number {} cannot be {}",
                number.as_real() ? text("{:#}", number.as_real().value_or(0))
                                 : text("{}", number.as_integer().value_or(0)),
                dtype);
  }
  return cast(dtype, number);
}

void add_result_types(const Type& type, ops::ResultTypes& results) {
  if (type.is(Type::Kind::Tuple)) {
    for (const Type& part : type.parts) add_result_types(part, results);
    return;
  }
  TensorType one = type.is(Type::Kind::Tensor) ? type.tensor : ops::object_type();
  for (Expr& size : one.shape) size = size.defined() ? size : results.new_size();
  results.types.push_back(std::move(one));
}

}  // namespace

Item tuple_of(Items parts) { return {Kind::Tuple, std::move(parts)}; }

std::string describe(const Item& item) {
  switch (item.kind) {
    case Kind::Number: return "a number";
    case Kind::Text: return "a text";
    case Kind::Constant:
    case Kind::Tensor: return to_string(tensor_type(Scope().tensor_type_of(item)));
    case Kind::Object: return to_string(item.type);
    case Kind::Tuple: return text("a tuple of {}", item.parts.size());
    default: return "a function";
  }
}

Value Scope::use(const Item& item, std::optional<DType> dtype) {
  if (item.is(Kind::Number))
    return b.scalar(converted(item.number, dtype.value_or(usual_type(item.number))));
  if (item.is(Kind::Constant)) return b.constant(item.constant.value());
  if (item.scope == this) return item.value;
  ensure(item.scope != nullptr && outer_ != nullptr, "a value is used within its scope");
  return b.capture(outer_->use(item));
}

TensorType Scope::tensor_type_of(const Item& numeric) const {
  if (numeric.is(Kind::Number)) return {usual_type(numeric.number), {}};
  if (numeric.is(Kind::Constant)) {
    const Tensor& tensor = numeric.constant.value();
    return {tensor.dtype(), to_exprs(tensor.shape())};
  }
  const Builder& home = numeric.scope->b;
  return {home.dtype(numeric.value), b.resolve(home.shape(numeric.value))};
}

Expr Scope::index(const Item& item) {
  if (!item.is_numeric() || !is_integer(tensor_type_of(item).dtype) ||
      !tensor_type_of(item).shape.empty())
    model_error("expected an integer, not {}",
                item.is(Kind::Number) ? "a fraction" : describe(item));
  return b.read_indices(use(item))[0];
}

Values Scope::flatten(const Item& item) {
  if (!item.is(Kind::Tuple)) return {use(item)};
  Values values;
  for (const Item& part : item.parts) values = concat(std::move(values), flatten(part));
  return values;
}

Item Scope::unflatten(const Type& type, const Values& values) {
  auto next = values.begin();
  return unflatten(type, next);
}

Item Scope::unflatten(const Type& type, Values::const_iterator& next) {
  if (!type.is(Type::Kind::Tuple))
    return type.is(Type::Kind::Tensor) ? tensor(*next++) : object(*next++, type);
  return tuple_of(map(type.parts, [&](const Type& part) { return unflatten(part, next); }));
}

Item Scope::placeholder(const Type& type) {
  if (type.is(Type::Kind::Tuple))
    return tuple_of(map(type.parts, [&](const Type& part) { return placeholder(part); }));
  if (!type.is(Type::Kind::Tensor)) return object(ops::construct(b, 0, {}), type);
  const auto size_or_zero = [&](const Expr& size) {
    return size.defined() ? max(size, 0) : Expr(0);
  };
  return tensor(ops::zeros_of(b, type.tensor.dtype, map(type.tensor.shape, size_or_zero)));
}

void Scope::fail(const std::string& message) {
  b.control({Assertion{Message("{}: {}", origin_, message)}, {b.scalar(boolean(false))}});
  throw Diverges{};
}

ops::ResultTypes result_types_of(const Type& type) {
  ops::ResultTypes results;
  add_result_types(type, results);
  return results;
}

}  // namespace tenon::lang
