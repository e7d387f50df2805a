#include "ops/random.h"

#include <bit>

#include "expr/narrow.h"
#include "expr/walk.h"
#include "graph/entropy.h"
#include "import/onnx/converters.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using ops::Distribution;

/// A node's random key. With no `seed` attribute, it comes from the run's entropy, not its number.
Expr key_for(Call& call, int64_t seed) {
  const Expr key = call.random_key();
  return ops::seeded_key(call.has("seed") ? key : substitute(key, {{run_number(), run_entropy()}}),
                         seed);
}

Expr read_key(Call& call) { return key_for(call, std::bit_cast<int64_t>(call.real("seed", 0))); }

DType read_dtype(Call& call, DType otherwise) {
  return call.has("dtype") ? to_dtype(call.integer("dtype")) : otherwise;
}

/// Widens a float of any type to one that has arithmetic.
Value wide_floats(Builder& b, Value x) {
  const Value wide = b(ops::Cast{wide_type(b.dtype(x))}, {x});
  ops::common_type(b, {wide}, ops::Domain::Float);
  return wide;
}

Value draw(Call& call, Distribution distribution, const TensorType& like) {
  Builder& b = call.b;
  const DType type = read_dtype(call, like.dtype);
  if (!is_float(wide_type(type))) model_error("it makes floats, not {}", type);
  const bool is_uniform = distribution == Distribution::Uniform;
  const double start = call.real(is_uniform ? "low" : "mean", 0);
  const double scale = is_uniform ? call.real("high", 1) - start : call.real("scale", 1);
  const Value unit = b(ops::Random{distribution, wide_type(type), like.shape, read_key(call)}, {});
  const Value scaled = ops::mul(b, unit, ops::number(b, unit, scale));
  return b(ops::Cast{type}, {ops::add(b, scaled, ops::number(b, unit, start))});
}

Converter of_shape(std::string_view op_type, Distribution distribution) {
  return {op_type, 0, [=](Call& call) {
            return draw(call, distribution, {DType::Float32, to_exprs(call.integers("shape"))});
          }};
}

Converter like_input(std::string_view op_type, Distribution distribution) {
  return taking_narrow({op_type, 1, [=](Call& call) {
                          return draw(call, distribution, call.b.type(call.input(0)));
                        }});
}

Value bernoulli(Call& call) {
  Builder& b = call.b;
  const Value chance = wide_floats(b, call.input(0));
  const Value drawn =
      b(ops::Random{Distribution::Uniform, b.dtype(chance), b.shape(chance), read_key(call)}, {});
  return b(ops::Cast{read_dtype(call, b.dtype(call.input(0)))},
           {apply(b, ops::BinaryFunction::Less, drawn, chance)});
}

Value multinomial(Call& call) {
  const DType type = read_dtype(call, DType::Int32);
  if (type != DType::Int32 && type != DType::Int64) {
    model_error("it makes int32 or int64, not {}", type);
  }
  const Value classes =
      call.b(ops::Multinomial{call.integer("sample_size", 1), read_key(call)}, {call.input(0)});
  return call.b(ops::Cast{type}, {classes});
}

/// The fraction of elements to drop, as a scalar. It is 0 outside training.
Value dropout_ratio(Call& call, DType type) {
  Builder& b = call.b;
  const Value given =
      call.has_input(1) ? b(ops::Cast{type}, {call.scalar_input(1)}) : b.scalar(real(type, 0.5));
  const Value ratio = b(ops::Where{}, {call.scalar_input(2), given, ops::number(b, given, 0)});
  b.require_everywhere(
      {}, [&](const Exprs&) { return in_range(b.load(ratio, {}), 1); },
      Message("the ratio must be at least 0, and below 1"));
  return ratio;
}

Values dropout(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const int64_t seed = call.integer("seed", 0);
  // The versions with this attribute have no training mode.
  if (call.opset() < 12) call.real("ratio", 0);
  if (!call.has_input(2) || b.contents(call.input(2)) == Exprs{boolean(false)}) {
    if (!call.wants_output(1)) return {x};
    const DType type = call.opset() < 10 ? b.dtype(x) : DType::Bool;
    return {x, b.compute(b.shape(x), [&](const Exprs&) { return integer(type, 1); })};
  }
  const Value wide = wide_floats(b, x);
  const DType type = b.dtype(wide);
  const Value ratio = dropout_ratio(call, type);
  const Expr key = key_for(call, seed);
  const Value drawn = b(ops::Random{Distribution::Uniform, type, b.shape(x), key}, {});
  const Value mask = apply(b, ops::BinaryFunction::LessEqual, ratio, drawn);
  const Value result = ops::map_elements(b, {wide, ratio, mask}, [&](const Exprs& one) {
    return cast(b.dtype(x), one[0] * select(one[2], 1 / (1 - one[1]), 0));
  });
  return {result, mask};
}

}  // namespace

Converters random_converters() {
  return {
      of_shape("RandomNormal", Distribution::Normal),
      of_shape("RandomUniform", Distribution::Uniform),
      like_input("RandomNormalLike", Distribution::Normal),
      like_input("RandomUniformLike", Distribution::Uniform),
      taking_narrow({"Bernoulli", 1, bernoulli}),
      moving({"Dropout", 3, dropout}),
      {"Multinomial", 1, multinomial},
  };
}

}  // namespace tenon::onnx
