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

Value cast_to(Call& call, DType type) {
  const Narrowing how{call.flag("saturate", true), read_rounding(call)};
  // A cast to a wider float has no need of float16's rounding, or of its overflow.
  if (!is_float(type)) call.replace_input(0, rounded(call.b, call.item(0)));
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

/// A boolean is a byte.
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
