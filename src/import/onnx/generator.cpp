// Operators that make a tensor out of attributes and shapes.

#include "import/onnx/converters.h"
#include "import/onnx/strings.h"
#include "ops/checks.h"
#include "ops/movement.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

Value vector_of(Builder& b, DType type, const Exprs& values) {
  return b.elements(type, {std::ssize(values)}, values);
}

Item constant(Call& call) {
  Builder& b = call.b;
  const auto to_float = [](double value) { return real(DType::Float32, value); };
  if (call.has("value_float")) return b.scalar(to_float(call.real("value_float", 0)));
  if (call.has("value_floats"))
    return vector_of(b, DType::Float32, map(call.reals("value_floats"), to_float));
  if (call.has("value_int")) return b.scalar(integer(DType::Int64, call.integer("value_int")));
  if (call.has("value_ints"))
    return vector_of(b, DType::Int64, to_exprs(call.integers("value_ints")));
  if (call.has("value_string")) return text_constant(call, {call.string("value_string")}, {});
  if (call.has("value_strings")) {
    const auto strings = call.strings("value_strings");
    return text_constant(call, strings, {std::ssize(strings)});
  }
  if (call.has("sparse_value")) return call.constant("sparse_value");
  if (!call.has("value") && !call.unread_attributes().empty()) {
    unsupported("attribute {} is not supported", quote(call.unread_attributes()[0]));
  }
  return call.constant("value");
}

Value constant_of_shape(Call& call) {
  Builder& b = call.b;
  const Value fill =
      call.has("value") ? b.constant(call.tensor("value")) : b.scalar(real(DType::Float32, 0));
  return b(ops::Expand{call.indices(0)}, {b(ops::Reshape{{}}, {fill})});
}

Value shape(Call& call) {
  const Shape sizes = call.b.shape(call.input(0));
  const int64_t rank = std::ssize(sizes);
  const auto bound = [&](std::string_view name, int64_t otherwise) {
    const int64_t value = call.integer(name, otherwise);
    return std::clamp<int64_t>(value < 0 ? value + rank : value, 0, rank);
  };
  const int64_t start = bound("start", 0);
  return vector_of(call.b, DType::Int64, slice(sizes, start, std::max(start, bound("end", rank))));
}

Value range(Call& call) {
  Builder& b = call.b;
  const Values scalars{call.scalar_input(0), call.scalar_input(1), call.scalar_input(2)};
  const DType type = ops::common_type(b, scalars, ops::Domain::Number);
  const auto number = [&](size_t position) {
    return cast(is_float(type) ? DType::Float64 : DType::Index, call.contents(position)[0]);
  };
  call.integer("stash_type", 1);  // Narrow floats are computed in float32 in any case.
  const Expr distance = number(1) - number(0);
  const Expr step = number(2);
  b.require(!equal(step, 0), Message("the step is 0"));
  const Expr count = is_float(type)
                         ? cast(DType::Index, unary(Kind::Ceil, distance / step))
                         : select(step > 0, ceil_div(distance, step), ceil_div(-distance, -step));
  return b(ops::Range{max(count, 0)}, {scalars[0], scalars[2]});
}

}  // namespace

Converters generator_converters() {
  const Converters converters{
      {"Constant", 0, constant},
      {"ConstantOfShape", 1, constant_of_shape},

      {"Shape", 1, shape},
      {"Size", 1,
       [](Call& call) {
         return call.b.scalar(cast(DType::Int64, product(call.b.shape(call.input(0)))));
       }},
  };
  return concat(map(converters, taking_narrow), {{"Range", 3, range}});
}

}  // namespace tenon::onnx
