#include <cmath>

#include "expr/narrow.h"
#include "import/onnx/converters.h"
#include "import/onnx/narrow_floats.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

PowerRounding read_rounding(Call& call) {
  using enum PowerRounding;
  return call.choose<PowerRounding>("round_mode",
                                    {{"up", Up}, {"down", Down}, {"nearest", Nearest}});
}

/// Rounds a float32 to float16's precision, but leaves it unchanged if that would overflow.
Value rounded_within_range(Builder& b, Value x) {
  return ops::map_elements(b, {x}, [](const Exprs& each) {
    const Expr nearest = cast(DType::Float32, cast(DType::Float16, each[0]));
    return select(abs(nearest) < real(DType::Float32, HUGE_VAL), nearest, each[0]);
  });
}

Item cast_to(Call& call, DType type) {
  const Narrowing how{call.flag("saturate", true), read_rounding(call)};
  Builder& b = call.b;
  const Item& from = call.item(0);
  if (from.is_from_cast) {
    // Two casts in a row mean that the model wants float16's exact behaviour, overflow included.
    call.replace_input(0, rounded(b, from));
  } else if (from.is_unrounded && is_integer(type)) {
    // In float16, 0.1 times 10 is 1, but the unrounded product would truncate to 0.
    call.replace_input(0, rounded_within_range(b, call.input(0)));
  } else if (type == DType::Float16 && b.dtype(call.input(0)) == DType::Float32 &&
             b.as_constant(call.input(0)) == nullptr && !call.makes_model_output()) {
    // Tools that convert models to float16 put casts around the operators that they leave in
    // float32. Such a cast may fall in the middle of a norm, where it must not overflow.
    Item result = rounded_within_range(b, call.input(0));
    result.is_unrounded = result.is_from_cast = true;
    return result;
  }
  if (info(type).category != Category::NarrowFloat || info(type).bits != 8) {
    return call.b(ops::Cast{type}, {call.input(0)});
  }
  const bool infinity_is_nan =
      call.opset() < 24 && (type == DType::Float8E4M3FnUz || type == DType::Float8E5M2FnUz);
  return ops::map_elements(call.b, {call.input(0)}, [&](const Exprs& inputs) {
    Expr x = cast(wide_type(inputs[0].type()), inputs[0]);
    if (infinity_is_nan && is_float(x.type())) {
      x = select(abs(x) < real(x.type(), HUGE_VAL), x, real(x.type(), NAN));
    }
    return narrow(type, x, how);
  });
}

/// The type whose bits a cast reinterprets. A boolean is stored as a byte.
DType bits_of(DType type) { return type == DType::Bool ? DType::UInt8 : type; }

Value bit_cast(Call& call) {
  const DType from = call.b.dtype(call.input(0));
  const DType to = to_dtype(call.integer("to"));
  if (info(bits_of(from)).bits != info(bits_of(to)).bits) {
    model_error("{} and {} differ in width", from, to);
  }
  return ops::map_elements(call.b, {call.input(0)}, [&](const Exprs& x) {
    return cast(to, bitcast(bits_of(to), cast(bits_of(from), x[0])));
  });
}

}  // namespace

Converters cast_converters() {
  return {
      taking_narrow({"BitCast", 1, bit_cast}),
      taking_unrounded(
          {"Cast", 1, [](Call& call) { return cast_to(call, to_dtype(call.integer("to"))); }}),
      taking_unrounded(
          {"CastLike", 2,
           [](Call& call) { return cast_to(call, declared_type(call.b, call.item(1))); }}),
  };
}

}  // namespace tenon::onnx
