#include "import/onnx/narrow_floats.h"

#include "import/onnx/sequences.h"
#include "ops/elementwise.h"
#include "ops/half_factor.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

constexpr DType kHalf = DType::Float16;
constexpr DType kWide = DType::Float32;

/// The element type that the graph holds an item in, or nothing for an omitted input.
std::optional<DType> held_type(const Builder& b, const Item& item) {
  if (!item.defined()) return std::nullopt;
  return b.dtype(item.sequence ? item.sequence->heap : item.tensor);
}

Item cast_elements(Builder& b, const Item& item, DType from, DType to) {
  Item result = map_values(item, [&](Value value) {
    return b.dtype(value) == from ? b(ops::Cast{to}, {value}) : value;
  });
  result.is_unrounded = result.is_from_cast = false;
  return result;
}

/// The positions of the inputs that are not left out.
Integers given_inputs(const Call& call) {
  return filter(iota(0, static_cast<int64_t>(call.input_count())),
                [&](int64_t position) { return call.has_input(position); });
}

Items convert_declared(const Converter& converter, Call& call) {
  for (const int64_t i : given_inputs(call)) call.replace_input(i, rounded(call.b, call.item(i)));
  return converter.convert(call);
}

Items convert_widened(const Converter& converter, Call& call) {
  Builder& b = call.b;
  // The declared type of each float input, by position.
  std::map<size_t, DType> floats;
  for (const size_t i : given_inputs(call)) {
    const DType type = declared_type(b, call.item(i));
    if (call.item(i).sequence || !is_real(type)) continue;
    floats[i] = type;
    if (!is_narrow(type)) continue;
    const bool may_round = call.item(i).is_unrounded && i < converter.factors;
    const Value wide = b(ops::Cast{kWide}, {call.input(i)});
    call.replace_input(i, may_round ? b(ops::HalfFactor{}, {wide}) : wide);
  }
  Items outputs = converter.convert(call);
  const std::vector<size_t>& like = converter.typed_like;
  for (size_t i = 0; i < outputs.size() && (like.empty() || i < like.size()); ++i) {
    if (floats.empty() || held_type(b, outputs[i]) != kWide) continue;
    if (!like.empty() && like[i] == kOwnType) continue;
    const bool follows_input = !like.empty() && floats.contains(like[i]);
    const DType type = follows_input ? floats.at(like[i]) : floats.begin()->second;
    if (type == kHalf) {
      outputs[i].is_unrounded = true;
    } else if (is_narrow(type)) {
      outputs[i] = cast_elements(b, outputs[i], kWide, type);
    }
  }
  return outputs;
}

Items convert_moved(const Converter& converter, Call& call) {
  Builder& b = call.b;
  const Items inputs = map(given_inputs(call), [&](int64_t i) { return call.item(i); });
  const bool has_rounded =
      std::ranges::any_of(inputs, [&](const Item& one) { return held_type(b, one) == kHalf; });
  // A scatter that reduces does arithmetic.
  if (has_rounded && call.has("reduction")) return convert_widened(converter, call);
  if (std::ranges::none_of(inputs, &Item::is_unrounded)) return converter.convert(call);
  // A model's output is rounded in any case. Rounding the new part first spares the rest, such as a
  // key cache, from being widened and rounded again.
  if (has_rounded && call.makes_model_output()) return convert_declared(converter, call);
  for (const int64_t i : given_inputs(call))
    call.replace_input(i, cast_elements(b, call.item(i), kHalf, kWide));
  Items outputs = converter.convert(call);
  for (Item& output : outputs) output.is_unrounded = held_type(b, output) == kWide;
  return outputs;
}

}  // namespace

DType declared_type(const Builder& b, const Item& item) {
  return item.is_unrounded ? kHalf : held_type(b, item).value();
}

Item rounded(Builder& b, const Item& item) {
  return item.is_unrounded ? cast_elements(b, item, kWide, kHalf) : item;
}

Item unrounded(Builder& b, const Item& item) {
  if (held_type(b, item) != kHalf) return item;
  Item result = cast_elements(b, item, kHalf, kWide);
  result.is_unrounded = true;
  return result;
}

Items convert_with_narrow_floats(const Converter& converter, Call& call) {
  switch (converter.narrow_floats) {
    case NarrowFloats::Widened: return convert_widened(converter, call);
    case NarrowFloats::Moved: return convert_moved(converter, call);
    case NarrowFloats::Declared: return convert_declared(converter, call);
    default: return converter.convert(call);
  }
}

}  // namespace tenon::onnx
