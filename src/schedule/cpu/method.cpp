#include "schedule/cpu/method.h"

#include <array>

#include "expr/approximate.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using enum Instruction;

constexpr int kWordBits = 32;
constexpr int kNibbleBits = 4;
constexpr int kNibbleValues = 1 << kNibbleBits;
constexpr int kNibbles = kWordBits / kNibbleBits;

Expr shift_right(const Expr& x, const Expr& count) {
  return count == 0 ? x : binary(Kind::ShiftRight, x, cast(x.type(), count));
}

Interval range_of(const ScheduleBuilder& builder, const Expr& view) {
  return view.is(Kind::Load) ? builder.kernel.buffers[view.source()].range : Interval{};
}

/// Has a word hold neighbours, of `bits` each, in that `order`.
void join_words(Method& method, const Integers& order, int bits) {
  method.elements = static_cast<int>(order.size());
  method.word = [=](const Method::Elements& element, const Expr& step) {
    return join_bits(map(order, [&](int64_t i) { return element(step * order.size() + i); }), bits);
  };
}

/// The method of a dot instruction, whose left elements `convert` gives.
Method by_instruction(Instruction instruction, const LeftRows& left, const Expr& right,
                      const std::function<Expr(const Expr&)>& convert) {
  const Expr element = variable("element", left.fill.type());
  Method method{left, right, arithmetic_of(instruction)};
  join_words(method, iota(0, kWordBits / info(convert(element).type()).bits),
             info(right.type()).bits);
  method.left_word = DType::UInt32;
  if (instruction != DotQuads && instruction != DotSignedQuads && instruction != DotBfloatPairs)
    method.temporaries = kTemporariesOfASequence;
  if (convert(element) != element || left.stride != 1 ||
      floor_mod(left.length(), method.elements) != 0)
    method.convert = convert;
  return method;
}

Method for_integers(const ScheduleBuilder& builder, const LeftRows& left, const Expr& right) {
  if (left.fill.type() == DType::UInt8 && right.type() == DType::Int8) {
    const bool is_small =
        Interval{-kLargestSmallFactor, kLargestSmallFactor}.contains(range_of(builder, right));
    if (builder.target.has(DotQuads)) return by_instruction(DotQuads, left, right, std::identity());
    if (is_small && builder.target.has(DotSmallQuads))
      return by_instruction(DotSmallQuads, left, right, std::identity());
  }
  if (left.fill.type() == DType::Int8 && right.type() == DType::Int8 &&
      builder.target.has(DotSignedQuads))
    return by_instruction(DotSignedQuads, left, right, std::identity());
  const auto widen = [](const Expr& x) { return cast(DType::Int16, x); };
  if (builder.target.has(MultiplyWidening)) {
    Method method{left, right, {DType::Int32, 1, [=](const Turn& turn) {
                                  return apply(MultiplyWidening, DType::Int32,
                                               {turn.left, widen(turn.right), turn.sum});
                                }}};
    if (left.fill.type() != DType::Int16) method.convert = widen;
    return method;
  }
  if (builder.target.has(DotPairs))
    return by_instruction(DotPairs, left, right.type() == DType::Int8 ? right : widen(right),
                          widen);
  return {left, right, {DType::Int32, 1, [](const Turn& turn) {
                          return turn.sum +
                                 cast(DType::Int32, turn.left) * cast(DType::Int32, turn.right);
                        }}};
}

Method by_counting(const LeftRows& left, const Expr& right) {
  return {left, right, {DType::Int32, 1, [](const Turn& turn) {
                          return turn.sum + cast(DType::Int32,
                                                 unary(Kind::PopCount,
                                                       binary(Kind::Xor, turn.left, turn.right)));
                        }}};
}

/// With no instruction to count bits, the nibbles of two rows pick a table of their distances from
/// all nibbles, in which a vector looks up a column in each byte.
Method by_tables(ScheduleBuilder& builder, const LeftRows& left, const Expr& right) {
  constexpr int kSteps = 4;
  const int width = builder.target.processor.vector_bytes;
  const Exprs at = make_axes("i", {kNibbleValues, kNibbleValues, width});
  const auto byte = [](const Expr& x) { return cast(DType::UInt8, x); };
  const auto distance = [&](const Expr& nibble) {
    return unary(Kind::PopCount,
                 binary(Kind::Xor, byte(nibble), byte(floor_mod(at[2], kNibbleValues))));
  };
  const int tables = builder.pack({at, distance(at[0]) * kNibbleValues + distance(at[1])});

  Method method{
      left, right, {.sum = DType::UInt8, .paired_steps = (kNibbleValues - 1) / kNibbleBits}};
  method.arithmetic.multiply = [=](const Turn& turn) {
    const Expr table =
        load(DType::UInt8, tables, {cast(DType::Index, turn.left) * width + turn.lane});
    return apply(AddLookedUp, DType::UInt8, {table, turn.right, turn.sum});
  };
  const Expr bits = product(extents_of(left.depth)) * kSteps * kNibbleBits;
  method.total = bits.bounds().high <= UINT16_MAX ? DType::UInt16 : DType::Int32;
  method.steps = kSteps;
  // Both put the nibbles in the order 0, 2, 1, 3.
  const auto spread = [](const Expr& x) {
    const Expr word = cast(DType::UInt32, x);
    return (word | binary(Kind::ShiftLeft, word, 12)) & 0x0f0f0f0f;
  };
  method.word = [=](const Method::Elements& element, const Expr& step) {
    return byte(shift_right(spread(element(floor_div(step, kSteps))), floor_mod(step, kSteps) * 8));
  };
  method.convert = spread;
  method.left_word = DType::UInt8;
  method.temporaries = builder.target.processor.vector_registers / 4;
  method.longest_run = UINT8_MAX / (kSteps * kNibbleBits);
  return method;
}

Expr bfloat_bits(const Expr& x) { return bitcast(DType::UInt16, cast(DType::BFloat16, x)); }

/// Rounds each run of the left factor to 16 bits, which takes half the instructions.
void use_fixed_point(Method& method) {
  join_words(method, {0, 2, 4, 6, 1, 3, 5, 7}, kNibbleBits);
  method.arithmetic = {DType::Int32, kNibbles / 2, [](const Turn& turn) {
                         const Expr codes =
                             shift_right(turn.right, turn.number * kNibbleBits) & 0x000f000f;
                         return apply(DotPairs, DType::Int32, {turn.left, codes, turn.sum});
                       }};
  method.left_word = DType::UInt32;
  method.peak = INT16_MAX;
  method.code_in = [](const Expr& word, int place) {
    const int nibble = (place / 2) + (place % 2 * kNibbles / 2);
    return cast(DType::Int32, shift_right(word, nibble * kNibbleBits) & (kNibbleValues - 1));
  };
  method.convert = [](const Expr& x) { return cast(DType::Int16, rounded_into_bits(x)); };
}

void use_nibbles(Method& method, int64_t lowest, bool may_round) {
  // Each has a scale of its own, so a long one would lose its small elements.
  constexpr int64_t kLongestRoundedRun = 256;
  method.right = method.right - lowest;
  if (lowest != 0)
    method.zero = (method.zero.defined() ? method.zero : real(DType::Float32, 0)) - lowest;
  method.temporaries = kTemporariesOfASequence;
  if (may_round && method.has_parameters() &&
      method.left.length().bounds().high <= kLongestRoundedRun) {
    use_fixed_point(method);
    return;
  }
  join_words(method, iota(0, kNibbles), kNibbleBits);
  method.arithmetic = {
      DType::Float32, kNibbles, [](const Turn& turn) {
        const Expr code = shift_right(turn.right, turn.number * kNibbleBits) & (kNibbleValues - 1);
        return mul_add(turn.left, cast(DType::Float32, cast(DType::Int32, code)) - turn.zero,
                       turn.sum);
      }};
}

/// Floats times codes, which are expanded in registers.
std::optional<Method> for_codes(ScheduleBuilder& builder, const Nest& nest, const Expr& left,
                                const QuantizedView& right) {
  const Exprs breaks = filter(nest.reduce_axes, [&](const Expr& one) {
    return std::ranges::any_of(std::array{right.zero, right.scale}, [&](const Expr& parameter) {
      return parameter.defined() && depends_on(parameter, one);
    });
  });
  if (breaks.size() == nest.reduce_axes.size()) return std::nullopt;
  Method method{find_left_rows(builder, nest, left, breaks), right.codes, {}};
  method.zero = right.zero;
  method.scale = right.scale;
  if (right.zero.defined()) method.temporaries = kTemporariesOfASequence;
  method.arithmetic.multiply = [](const Turn& turn) {
    const DType type = turn.sum.type();
    return mul_add(turn.left, cast(type, turn.right) - turn.zero, turn.sum);
  };
  const Interval range = range_of(builder, right.codes);
  if (range.high < kNibbleValues && range.high - range.low < kNibbleValues &&
      floor_mod(method.left.length(), kNibbles) == 0) {
    // A small product takes too little time to be worth any error.
    constexpr int64_t kFewestWeights = 1 << 16;
    const bool is_large =
        estimate_size(builder.kernel.buffers[right.codes.source()].size) >= kFewestWeights;
    use_nibbles(method, range.low,
                builder.numerics.fixed_point && is_large && builder.target.has(DotPairs));
  }
  return method;
}

}  // namespace

Expr join_bits(const Exprs& parts, int bits) {
  const DType type = std::ssize(parts) * bits == kWordBits ? DType::UInt32 : DType::UInt16;
  Expr result;
  for (int i = 0; i < std::ssize(parts); ++i) {
    const Expr part = cast(type, parts[i]) & ((int64_t{1} << bits) - 1);
    result = i == 0 ? part : result | binary(Kind::ShiftLeft, part, i * bits);
  }
  return result;
}

Arithmetic arithmetic_of(Instruction instruction) {
  return {instruction == DotBfloatPairs ? DType::Float32 : DType::Int32, 1, [=](const Turn& turn) {
            return apply(instruction, turn.sum.type(), {turn.left, turn.right, turn.sum});
          }};
}

Method choose_method(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction) {
  const Expr left = contraction.lhs.value();
  const Expr right = contraction.rhs.value();
  const auto rows_of = [&](const Expr& factor) { return find_left_rows(builder, nest, factor); };
  if (contraction.multiplication == Multiplication::DifferingBits) {
    if (builder.target.has(CountBits))
      return by_instruction(CountBits, rows_of(left), right, std::identity());
    return builder.target.has(AddLookedUp) ? by_tables(builder, rows_of(left), right)
                                           : by_counting(rows_of(left), right);
  }
  if (contraction.multiplies_narrow_integers())
    return for_integers(builder, rows_of(contraction.lhs.view), contraction.rhs.view);
  if (left.type() == DType::Float32) {
    const Operand& rhs = contraction.rhs;
    if (auto method = rhs.is_plain()
                          ? std::nullopt
                          : for_codes(builder, nest, left, {rhs.view, rhs.zero, rhs.scale}))
      return std::move(*method);
    if (builder.numerics.bfloat16 && builder.target.has(DotBfloatPairs))
      return by_instruction(DotBfloatPairs, rows_of(left), bfloat_bits(right), bfloat_bits);
  }
  return {rows_of(left), right, {left.type()}};
}

}  // namespace tenon::cpu
