#include "ops/elementwise.h"

#include "import/onnx/converters.h"
#include "ops/checks.h"
#include "ops/operands.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

using ops::BinaryFunction;
using ops::UnaryFunction;

Converter unary_op(std::string_view op_type, UnaryFunction function) {
  return {op_type, 1, [=](Call& call) { return apply(call.b, function, call.input(0)); }};
}

Converter binary_op(std::string_view op_type, BinaryFunction function) {
  return {op_type, 2,
          [=](Call& call) { return apply(call.b, function, call.input(0), call.input(1)); }};
}

Converter mirrored_op(std::string_view op_type, BinaryFunction function) {
  return {op_type, 2,
          [=](Call& call) { return apply(call.b, function, call.input(1), call.input(0)); }};
}

Value fold_inputs(Call& call, BinaryFunction function) {
  Value result = call.input(0);
  for (const Value next : drop(call.inputs(), 1)) result = apply(call.b, function, result, next);
  return result;
}

Converter variadic_op(std::string_view op_type, BinaryFunction function) {
  return {op_type, kAnyNumber, [=](Call& call) { return fold_inputs(call, function); }};
}

Value mean(Call& call) {
  const Value sum = fold_inputs(call, BinaryFunction::Add);
  return ops::div(call.b, sum, ops::number(call.b, sum, static_cast<double>(call.inputs().size())));
}

Value clip(Call& call) {
  Builder& b = call.b;
  Value x = call.input(0);
  const auto limit = [&](std::string_view name, size_t position, BinaryFunction function) {
    if (call.opset() < 11 && call.has(name)) {
      x = apply(b, function, x, ops::number(b, x, call.real(name, 0)));
    } else if (call.has_input(position)) {
      x = apply(b, function, x, call.scalar_input(position));
    }
  };
  limit("min", 1, BinaryFunction::Max);
  limit("max", 2, BinaryFunction::Min);
  return x;
}

Value activation(Call& call, UnaryFunction function, double alpha, double beta = 0) {
  return call.b(ops::Unary{function, alpha, beta}, {call.input(0)});
}

Value gelu(Call& call) {
  const bool exact = call.choice("approximate", {"none", "tanh"}) == "none";
  return apply(call.b, exact ? UnaryFunction::Gelu : UnaryFunction::GeluTanh, call.input(0));
}

Value swish(Call& call) { return activation(call, UnaryFunction::Swish, call.real("alpha", 1)); }

/// Multiplies input 1 by a gate of the same shape.
Value gated(Call& call, Value gate) {
  Builder& b = call.b;
  const Shape first = b.shape(gate);
  const Shape second = b.shape(call.input(1));
  ops::require_same_shape(b, first, second, Message("shapes {} and {} differ", first, second));
  return ops::mul(b, gate, call.input(1));
}

Value error_function(Call& call) {
  Builder& b = call.b;
  const DType type = b.dtype(call.input(0));
  const Value x = b(ops::Cast{is_integer(type) ? DType::Float64 : type}, {call.input(0)});
  return b(ops::Cast{type}, {apply(b, UnaryFunction::Erf, x)});
}

Value modulo(Call& call) {
  const int64_t fmod = call.integer("fmod", 0);
  if (fmod != 0 && fmod != 1) model_error("fmod is {}, but must be 0 or 1", fmod);
  const auto function = fmod == 1 ? BinaryFunction::Rem : BinaryFunction::Mod;
  return apply(call.b, function, call.input(0), call.input(1));
}

Value bit_shift(Call& call) {
  const std::string_view direction = call.string("direction");
  if (direction != "LEFT" && direction != "RIGHT") {
    model_error("the direction is {}, but must be 'LEFT' or 'RIGHT'", quote(direction));
  }
  const auto function =
      direction == "LEFT" ? BinaryFunction::ShiftLeft : BinaryFunction::ShiftRight;
  return apply(call.b, function, call.input(0), call.input(1));
}

/// Float16 models detect overflow with IsInf, so it must see the value after rounding to float16.
Value is_infinite(Call& call) {
  call.replace_input(0, ops::computable(call.b, call.input(0)));
  return activation(call, UnaryFunction::IsInf, call.flag("detect_positive", true) ? 1 : 0,
                    call.flag("detect_negative", true) ? 1 : 0);
}

/// A float attribute, and its default.
struct Parameter {
  std::string_view name;
  double otherwise;
};

/// An activation whose alpha, and perhaps beta, are attributes.
Converter activation_op(std::string_view op_type, UnaryFunction function, Parameter alpha,
                        std::optional<Parameter> beta = {}) {
  return {op_type, 1, [=](Call& call) {
            return activation(call, function, call.real(alpha.name, alpha.otherwise),
                              beta ? call.real(beta->name, beta->otherwise) : 0);
          }};
}

Value elu(Call& call) { return activation(call, UnaryFunction::Elu, call.real("alpha", 1), 1); }

}  // namespace

Converters elementwise_converters() {
  return {
      unary_op("Abs", UnaryFunction::Abs),
      unary_op("Acos", UnaryFunction::Acos),
      unary_op("Acosh", UnaryFunction::Acosh),
      unary_op("Asin", UnaryFunction::Asin),
      unary_op("Asinh", UnaryFunction::Asinh),
      unary_op("Atan", UnaryFunction::Atan),
      unary_op("Atanh", UnaryFunction::Atanh),
      unary_op("BitwiseNot", UnaryFunction::Not),
      unary_op("Ceil", UnaryFunction::Ceil),
      unary_op("Cos", UnaryFunction::Cos),
      unary_op("Cosh", UnaryFunction::Cosh),
      unary_op("Exp", UnaryFunction::Exp),
      unary_op("Expm1", UnaryFunction::Expm1),
      unary_op("Floor", UnaryFunction::Floor),
      unary_op("HardSwish", UnaryFunction::HardSwish),
      unary_op("IsNaN", UnaryFunction::IsNan),
      unary_op("Log", UnaryFunction::Log),
      unary_op("Log1p", UnaryFunction::Log1p),
      unary_op("Mish", UnaryFunction::Mish),
      unary_op("Neg", UnaryFunction::Neg),
      unary_op("Not", UnaryFunction::Not),
      unary_op("Reciprocal", UnaryFunction::Reciprocal),
      unary_op("Relu", UnaryFunction::Relu),
      unary_op("Round", UnaryFunction::Round),
      unary_op("Sigmoid", UnaryFunction::Sigmoid),
      unary_op("Sign", UnaryFunction::Sign),
      unary_op("Sin", UnaryFunction::Sin),
      unary_op("Sinh", UnaryFunction::Sinh),
      unary_op("Softplus", UnaryFunction::Softplus),
      unary_op("Softsign", UnaryFunction::Softsign),
      unary_op("Sqrt", UnaryFunction::Sqrt),
      unary_op("Tan", UnaryFunction::Tan),
      unary_op("Tanh", UnaryFunction::Tanh),
      activation_op("Celu", UnaryFunction::Celu, {"alpha", 1}),
      activation_op("HardSigmoid", UnaryFunction::HardSigmoid, {"alpha", 0.2}, {{"beta", 0.5}}),
      activation_op("LeakyRelu", UnaryFunction::LeakyRelu, {"alpha", 0.01}),
      activation_op("Selu", UnaryFunction::Elu, {"alpha", 1.6732631921768188},
                    {{"gamma", 1.0507010221481323}}),
      activation_op("Shrink", UnaryFunction::Shrink, {"lambd", 0.5}, {{"bias", 0}}),
      activation_op("ThresholdedRelu", UnaryFunction::ThresholdedRelu, {"alpha", 1}),
      binary_op("Add", BinaryFunction::Add),
      binary_op("And", BinaryFunction::And),
      binary_op("BitwiseAnd", BinaryFunction::And),
      binary_op("BitwiseOr", BinaryFunction::Or),
      binary_op("BitwiseXor", BinaryFunction::Xor),
      binary_op("Div", BinaryFunction::Div),
      binary_op("Equal", BinaryFunction::Equal),
      binary_op("Less", BinaryFunction::Less),
      binary_op("LessOrEqual", BinaryFunction::LessEqual),
      binary_op("Mul", BinaryFunction::Mul),
      binary_op("Or", BinaryFunction::Or),
      binary_op("Pow", BinaryFunction::Pow),
      binary_op("PRelu", BinaryFunction::PRelu),
      binary_op("Sub", BinaryFunction::Sub),
      binary_op("Xor", BinaryFunction::Xor),
      mirrored_op("Greater", BinaryFunction::Less),
      mirrored_op("GreaterOrEqual", BinaryFunction::LessEqual),
      variadic_op("Max", BinaryFunction::Max),
      variadic_op("Min", BinaryFunction::Min),
      variadic_op("Sum", BinaryFunction::Add),
      {"Elu", 1, elu},
      {"Gelu", 1, gelu},
      {"GeGLU", 2, [](Call& call) { return gated(call, gelu(call)); }},
      {"Swish", 1, swish},
      {"SwiGLU", 2, [](Call& call) { return gated(call, swish(call)); }},
      {"Mean", kAnyNumber, mean},
      {"Clip", 3, clip},
      {"BitShift", 2, bit_shift},
      {"Erf", 1, error_function},
      taking_narrow({"IsInf", 1, is_infinite}),
      {"Mod", 2, modulo},
      moving({"Where", 3,
              [](Call& call) {
                return call.b(ops::Where{}, {call.input(0), call.input(1), call.input(2)});
              }}),
  };
}

}  // namespace tenon::onnx
