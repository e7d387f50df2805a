#include "schedule/cpu/method.h"

#include "expr/instruction.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using enum Instruction;

constexpr int kWordBits = 32;
constexpr int kNibbleBits = 4;
constexpr int kNibbles = kWordBits / kNibbleBits;

Interval range_of(const Sketch& sketch, const Expr& view) {
  return view.is(Kind::Load) ? sketch.kernel.buffers[view.source()].range : Interval{};
}

/// The method of a dot instruction, whose left elements `convert` gives.
Method by_instruction(Instruction instruction, LeftRows left, const Expr& right,
                      const std::function<Expr(const Expr&)>& convert) {
  const Expr element = variable("element", left.fill.type());
  const int elements = kWordBits / info(convert(element).type()).bits;
  const bool is_in_place = convert(element) == element && left.stride == 1 &&

                           floor_mod(left.length(), elements) == 0;
  Method method{std::move(left), right, elements, info(right.type()).bits};
  method.reads_words = true;
  method.arithmetic.multiply = [=](int, const Expr& a, const Expr& b, const Expr& total) {
    return apply(instruction, total.type(), {a, b, total});
  };
  if (instruction == DotPairs || instruction == CountBits) method.temporaries = 1;
  if (instruction == DotSmallQuads || instruction == CountNibbles) method.temporaries = 2;
  if (!is_in_place) method.convert = [=](const Expr& x, const Expr&) { return convert(x); };
  return method;
}

Method for_integers(const Sketch& sketch, const LeftRows& left, const Expr& right) {
  if (left.fill.type() == DType::UInt8 && right.type() == DType::Int8) {
    const bool is_small =
        Interval{-kLargestSmallFactor, kLargestSmallFactor}.contains(range_of(sketch, right));
    if (sketch.target.has(DotQuads)) return by_instruction(DotQuads, left, right, std::identity());
    if (is_small && sketch.target.has(DotSmallQuads))
      return by_instruction(DotSmallQuads, left, right, std::identity());
  }
  const auto widen = [](const Expr& x) { return cast(DType::Int16, x); };
  return by_instruction(DotPairs, left, right.type() == DType::Int8 ? right : widen(right), widen);
}

Method for_bits(const Sketch& sketch, const LeftRows& left, const Expr& right) {
  if (sketch.target.has(CountBits)) return by_instruction(CountBits, left, right, std::identity());
  // Both factors get a byte for each nibble beforehand, which spares the inner loop its shifts.
  const auto spread = [](const Expr& x) {
    const Expr word = cast(DType::UInt32, x);
    return (word | binary(Kind::ShiftLeft, word, 12)) & 0x0f0f0f0f;
  };
  Method method = by_instruction(CountNibbles, left, spread(right), spread);
  method.sums_bytes = true;
  return method;
}

Expr bfloat_bits(const Expr& x) { return bitcast(DType::UInt16, cast(DType::BFloat16, x)); }

/// A nibble is masked where it lies, and the left factor is staged smaller to match. That takes a
/// third less time than shifting it down. The highest is shifted, since it holds the sign bit.
void use_nibbles(Method& method, int64_t lowest) {
  const auto shift_of = [](const Expr& place) {
    return cast(DType::UInt32, floor_mod(floor_mod(place, kNibbles), kNibbles - 1) * kNibbleBits);
  };
  method.right = method.right - lowest;
  if (lowest != 0)
    method.zero = (method.zero.defined() ? method.zero : real(DType::Float32, 0)) - lowest;
  method.elements = method.arithmetic.turns = kNibbles;
  method.bits = kNibbleBits;
  method.temporaries = 3;
  method.convert = [=](const Expr& x, const Expr& place) {
    constexpr int kFractionBits = 23;
    constexpr int kBias = 127;
    return x *
           bitcast(DType::Float32, binary(Kind::ShiftLeft, kBias - shift_of(place), kFractionBits));
  };
  method.arithmetic.multiply = [=](int turn, const Expr& a, const Expr& word, const Expr& total) {
    const Expr code = turn == kNibbles - 1 ? binary(Kind::ShiftRight, word, turn * kNibbleBits)
                                           : word & (int64_t{0xf} << (turn * kNibbleBits));
    return mul_add(a, cast(DType::Float32, cast(DType::Int32, code)), total);
  };
}

/// Floats times codes, which become floats in registers.
std::optional<Method> for_codes(Sketch& sketch, const Nest& nest, const Expr& left,
                                const Coding& right) {
  const Exprs breaks = filter(nest.reduce_axes, [&](const Expr& one) {
    return std::ranges::any_of(std::array{right.zero, right.scale}, [&](const Expr& parameter) {
      return parameter.defined() && depends_on(parameter, one);
    });
  });
  if (breaks.size() == nest.reduce_axes.size()) return std::nullopt;
  Method method{find_left_rows(sketch, nest, left, breaks), right.codes};
  method.zero = right.zero;
  method.scale = right.scale;
  const bool widens = right.codes.type() == DType::Float16 && sketch.target.has(WidenHalf);
  method.arithmetic.multiply = [=](int, const Expr& a, const Expr& code, const Expr& total) {
    return mul_add(a, widens ? apply(WidenHalf, a.type(), {code}) : cast(a.type(), code), total);
  };
  // Staging also finds the sums that a zero point needs.
  if (right.zero.defined()) method.convert = [](const Expr& x, const Expr&) { return x; };
  const Interval range = range_of(sketch, right.codes);
  if (range.high < Interval::kHighest && range.high - range.low < 1 << kNibbleBits &&
      floor_mod(method.left.length(), kNibbles) == 0) {
    use_nibbles(method, range.low);
  }
  return method;
}

}  // namespace

DType Method::word() const {
  if (elements == 1) return right.type();
  return elements * bits == kWordBits ? DType::UInt32 : DType::UInt16;
}

Expr Method::join(const Exprs& parts) const {
  if (elements == 1) return parts[0];
  Expr result;
  for (int i = 0; i < elements; ++i) {
    const Expr part = cast(word(), parts[i]) & ((int64_t{1} << bits) - 1);
    result = i == 0 ? part : result | binary(Kind::ShiftLeft, part, i * bits);
  }
  return result;
}

Method choose_method(Sketch& sketch, const Nest& nest, const Contraction& contraction) {
  const Expr& left = contraction.left;
  const Expr& right = contraction.right;
  const auto rows_of = [&](const Expr& factor) { return find_left_rows(sketch, nest, factor); };
  if (left.type() != nest.term.type()) return for_bits(sketch, rows_of(left), right);
  if (multiplies_narrow_integers(contraction))
    return for_integers(sketch, rows_of(view_of(left)), view_of(right));
  if (left.type() == DType::Float32) {
    const auto coding = coding_of(right);
    if (auto method = coding ? for_codes(sketch, nest, left, *coding) : std::nullopt)
      return std::move(*method);
    if (sketch.liberties.bfloat16 && sketch.target.has(DotBfloatPairs))
      return by_instruction(DotBfloatPairs, rows_of(left), bfloat_bits(right), bfloat_bits);
  }
  return {rows_of(left), right};
}

}  // namespace tenon::cpu
