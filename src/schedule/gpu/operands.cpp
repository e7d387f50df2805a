#include "schedule/gpu/operands.h"

#include "expr/narrow.h"
#include "kernel/block_product.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

constexpr DType kWord = DType::UInt32;
constexpr int kNibbleBits = 4;
constexpr int kNibblesOfAWord = 8;

/// The axes of the rhs's matrices and columns, in the order that it is packed.
Exprs outer_axes(const Contraction& contraction) {
  return filter(concat(contraction.batch, {contraction.column}),
                [&](const Expr& one) { return depends_on(contraction.rhs.view, one); });
}

bool can_pack(const ScheduleBuilder& builder, const Contraction& contraction, const Exprs& k_axes) {
  return builder.is_constant(contraction.rhs.load().source()) &&
         Formula{concat(outer_axes(contraction), k_axes), contraction.rhs.view}.symbols().empty();
}

/// The bits and the lowest value of the rhs's codes.
std::pair<int, int64_t> storage_of(const ScheduleBuilder& builder, const Operand& rhs) {
  return code_storage(builder.kernel.buffers[rhs.load().source()], kNibblesOfAWord);
}

bool is_whole_number(const Expr& number) {
  constexpr double kLargest = 256;
  if (number.is(Kind::Cast))
    return is_integer(number.operand(0).type()) && byte_size(number.operand(0).type()) == 1;
  return unary(Kind::Floor, number) == number &&
         abs(number).as_real().value_or(kLargest) < kLargest;
}

}  // namespace

int64_t stride_of(const Operand& operand, const Expr& one) {
  const auto stride = stride_along(operand.load().operand(0), one);
  return !stride || stride == Expr(0) ? kLargestSize : estimate_size(abs(*stride));
}

Expr FlatOperand::padded(DType type) const {
  // A whole chunk must have one condition.
  const int64_t unit = alignment_of(depth, loop::kChunkBytes);
  const auto inside = [&](const Expr& element) {
    return guarded(floor_div(k, unit) < floor_div(depth, unit), element,
                   integer(element.type(), 0));
  };
  if (stored.defined() && stored.type() == type) return inside(stored);
  if (is_16_bit_float(type)) return lower_precision(type, inside(value()));
  return cast(type, inside(stored.defined() ? stored : value()));
}

FlatOperand flatten_operand(const Operand& operand, const Exprs& axes, const Exprs& k_axes) {
  const Expr k = variable("k", DType::Index, {0, kLargestSize});
  const auto flat = [&](const Expr& x) {
    return x.defined() ? substitute(x, k_axes, unflatten(k, extents_of(k_axes))) : x;
  };
  const bool is_quantized = operand.zero.defined() || operand.scale.defined();
  // Other threads can fill the sectors that a chunk has begun, if the rows are neighbours.
  const bool has_stride = stride_along(operand.load().operand(0), k_axes.back()).has_value();
  return {.axes = axes,
          .k = k,
          .depth = product(extents_of(k_axes)),
          .unscaled = flat(QuantizedView{operand.view, operand.zero}.decoded(operand.type)),
          .scale = flat(operand.scale),
          .stored = is_quantized ? Expr() : flat(operand.view),
          .bits = 8 * byte_size(operand.view.type()),
          .runs_along_k = axes.empty() || !has_stride ||
                          stride_of(operand, k_axes.back()) < stride_of(operand, axes.back())};
}

bool has_nibbles(const ScheduleBuilder& builder, const Contraction& contraction,
                 const Exprs& k_axes) {
  const Operand& rhs = contraction.rhs;
  return can_pack(builder, contraction, k_axes) && rhs.type == DType::Float32 && !rhs.is_padded() &&
         is_integer(rhs.view.type()) && storage_of(builder, rhs).first == kNibbleBits &&
         floor_mod(product(extents_of(k_axes)), kNibblesOfAWord) == 0;
}

/// A nibble is masked into the mantissa of a float in which its lowest bit counts 1. So one logical
/// operation and one subtraction convert it, and the latter also takes off a whole zero point.
FlatOperand pack_nibbles(ScheduleBuilder& builder, const Contraction& contraction,
                         const Exprs& k_axes) {
  constexpr int kMantissaBits = 23;
  constexpr int kExponentBias = 127;
  const Operand& rhs = contraction.rhs;
  FlatOperand flat = flatten_operand(rhs, {contraction.column}, k_axes);
  const auto along_k = [&](const Expr& x, const Expr& k) {
    return substitute(x, k_axes, unflatten(k, extents_of(k_axes)));
  };
  const int64_t lowest = storage_of(builder, rhs).second;
  const Exprs axes =
      concat(outer_axes(contraction), {axis("word", floor_div(flat.depth, kNibblesOfAWord))});
  Expr nibbles = integer(kWord, 0);
  for (int i = 0; i < kNibblesOfAWord; ++i) {
    const Expr code =
        cast(DType::Int32, along_k(rhs.view, axes.back() * kNibblesOfAWord + i)) - lowest;
    nibbles = nibbles | binary(Kind::ShiftLeft, cast(kWord, code), i * kNibbleBits);
  }
  const Expr word =
      builder.b.load(builder.pack({axes, nibbles}),
                     flatten(concat(outer_axes(contraction), {floor_div(flat.k, kNibblesOfAWord)}),
                             extents_of(axes)));
  const Expr half =
      select(floor_mod(flat.k, kNibblesOfAWord) < 4, word, binary(Kind::ShiftRight, word, 16));
  const Expr place = cast(kWord, floor_mod(flat.k, 4) * kNibbleBits);
  const Expr power = binary(Kind::ShiftLeft, kExponentBias + kMantissaBits - place, kMantissaBits);
  // NVIDIA's logical instruction takes one constant, and ptxas would load a second at each use.
  const Expr number = axis("mask", 4);
  const int masks = builder.pack(
      {{number}, binary(Kind::ShiftLeft, integer(kWord, 15), cast(kWord, number * kNibbleBits))});
  const Expr raised =
      bitcast(rhs.type, (half & builder.b.load(masks, floor_mod(flat.k, 4))) | power);
  const Expr base = bitcast(rhs.type, power) - real(rhs.type, static_cast<double>(lowest));
  const Expr zero = rhs.zero.defined() ? along_k(rhs.zero, flat.k) : real(rhs.type, 0);
  flat.unscaled = is_whole_number(zero) ? raised - (base + zero) : raised - base - zero;
  flat.stored = {};
  flat.bits = kNibbleBits;
  flat.runs_along_k = true;
  return flat;
}

FlatOperand pack_weights(ScheduleBuilder& builder, Contraction& contraction, const Exprs& k_axes,
                         std::optional<DType> precision) {
  Operand& rhs = contraction.rhs;
  FlatOperand flat = flatten_operand(rhs, {contraction.column}, k_axes);
  if (!can_pack(builder, contraction, k_axes)) return flat;
  const bool narrows = precision && rhs.is_plain() && rhs.type == DType::Float32;
  const Expr element = narrows ? lower_precision(*precision, rhs.view) : rhs.view;
  const int64_t chunk = loop::kChunkBytes / byte_size(element.type());
  const Expr k = flatten(k_axes, extents_of(k_axes));
  if (!narrows && !rhs.is_padded() && floor_mod(flat.depth, chunk) == 0 &&
      !depends_on_any(rhs.view.operand(0) - k, k_axes) &&
      floor_mod(rhs.view.operand(0) - k, chunk) == 0)
    return flat;
  const Exprs outer = outer_axes(contraction);
  const Expr stored = axis("k", ceil_div(flat.depth, chunk) * chunk);
  const int packed =
      builder.pack({concat(outer, {stored}),
                    guarded(stored < flat.depth,
                            substitute(element, k_axes, unflatten(stored, extents_of(k_axes))),
                            integer(element.type(), 0))});
  const Expr start = flatten(outer, extents_of(outer)) * stored.extent();
  rhs.view = builder.b.load(packed, start + k);
  flat = flatten_operand(rhs, {contraction.column}, k_axes);
  if (flat.stored.defined()) {
    flat.stored = builder.b.load(packed, start + flat.k);
    flat.unscaled = cast(rhs.type, flat.stored);
    flat.depth = stored.extent();
  }
  return flat;
}

}  // namespace tenon::gpu
