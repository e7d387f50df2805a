#include "ops/elementwise.h"

#include "import/onnx/converters.h"
#include "ops/checks.h"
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

Value cast_to(Call& call, DType type) {
  // These two concern only 8-bit floats, whose types are refused.
  call.flag("saturate");
  call.choice("round_mode", {"up", "down", "nearest"});
  return call.b(ops::Cast{type}, {call.input(0)});
}

Values dropout(Call& call) {
  Builder& b = call.b;
  // Outside training, nothing is dropped, whatever these say.
  call.real("ratio", 0);
  call.integer("seed", 0);
  if (call.has_input(2) && b.contents(call.input(2)) != Exprs{boolean(false)}) {
    unsupported("training mode is not supported");
  }
  if (!call.wants_output(1)) return {call.input(0)};
  const DType type = call.opset() < 10 ? b.dtype(call.input(0)) : DType::Bool;
  return {call.input(0),
          b.compute(b.shape(call.input(0)), [&](const Exprs&) { return integer(type, 1); })};
}

}  // namespace

Converters elementwise_converters() {
  return {
      unary_op("Abs", UnaryFunction::Abs),
      unary_op("BitwiseNot", UnaryFunction::Not),
      unary_op("Ceil", UnaryFunction::Ceil),
      unary_op("Cos", UnaryFunction::Cos),
      unary_op("Erf", UnaryFunction::Erf),
      unary_op("Exp", UnaryFunction::Exp),
      unary_op("Floor", UnaryFunction::Floor),
      unary_op("HardSwish", UnaryFunction::HardSwish),
      unary_op("IsNaN", UnaryFunction::IsNan),
      unary_op("Log", UnaryFunction::Log),
      unary_op("Neg", UnaryFunction::Neg),
      unary_op("Not", UnaryFunction::Not),
      unary_op("Reciprocal", UnaryFunction::Reciprocal),
      unary_op("Relu", UnaryFunction::Relu),
      unary_op("Round", UnaryFunction::Round),
      unary_op("Sigmoid", UnaryFunction::Sigmoid),
      unary_op("Sign", UnaryFunction::Sign),
      unary_op("Sin", UnaryFunction::Sin),
      unary_op("Softplus", UnaryFunction::Softplus),
      unary_op("Sqrt", UnaryFunction::Sqrt),
      unary_op("Tanh", UnaryFunction::Tanh),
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
      {"Mean", kAnyNumber, mean},
      {"Clip", 3, clip},
      {"Dropout", 3, dropout},
      {"Cast", 1, [](Call& call) { return cast_to(call, to_dtype(call.integer("to"))); }},
      {"CastLike", 2, [](Call& call) { return cast_to(call, call.b.dtype(call.input(1))); }},
      {"Where", 3,
       [](Call& call) {
         return call.b(ops::Where{}, {call.input(0), call.input(1), call.input(2)});
       }},
      {"Mod", 2,
       [](Call& call) {
         const auto function = call.flag("fmod") ? BinaryFunction::Rem : BinaryFunction::Mod;
         return apply(call.b, function, call.input(0), call.input(1));
       }},
      {"Gelu", 1,
       [](Call& call) {
         const bool exact = call.choice("approximate", {"none", "tanh"}) == "none";
         return apply(call.b, exact ? UnaryFunction::Gelu : UnaryFunction::GeluTanh, call.input(0));
       }},
      {"LeakyRelu", 1,
       [](Call& call) {
         return activation(call, UnaryFunction::LeakyRelu, call.real("alpha", 0.01));
       }},
      {"Elu", 1,
       [](Call& call) { return activation(call, UnaryFunction::Elu, call.real("alpha", 1), 1); }},
      {"Selu", 1,
       [](Call& call) {
         return activation(call, UnaryFunction::Elu, call.real("alpha", 1.6732631921768188),
                           call.real("gamma", 1.0507010221481323));
       }},
      {"HardSigmoid", 1,
       [](Call& call) {
         return activation(call, UnaryFunction::HardSigmoid, call.real("alpha", 0.2),
                           call.real("beta", 0.5));
       }},
  };
}

}  // namespace tenon::onnx
