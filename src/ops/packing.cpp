#include "ops/packing.h"

#include <bit>

#include "ops/elementwise.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

constexpr DType kNumber = DType::UInt64;

/// The powers of the radix, from radix^0 to radix^group.
Integers place_values(const Packing& packing) {
  if (packing.radix < 2 || packing.radix > 256 || packing.group < 1) {
    model_error("cannot pack groups of {} in base {}", packing.group, packing.radix);
  }
  Integers powers{1};
  while (std::ssize(powers) <= packing.group) {
    if (powers.back() > Interval::kHighest / packing.radix) {
      model_error("{} digits in base {} do not fit 63 bits", packing.group, packing.radix);
    }
    powers.push_back(powers.back() * packing.radix);
  }
  return powers;
}

int group_bits(const Integers& powers) {
  return std::bit_width(static_cast<uint64_t>(powers.back() - 1));
}

int word_bits(DType word) {
  if (word != DType::UInt8 && word != DType::UInt32) {
    model_error("words are uint8 or uint32, not {}", word);
  }
  return info(word).bits;
}

Exprs replaced(Exprs items, int64_t position, const Expr& item) {
  items[position] = item;
  return items;
}

/// Loads the element at `position` along `axis`, or zero past the end.
Expr load_padded(Builder& b, Value x, const Exprs& at, int64_t axis, const Expr& position) {
  return cast(kNumber,
              guarded(position < b.shape(x)[axis], b.load(x, replaced(at, axis, position)), 0));
}

/// Reads a bit stream of `from`-bit numbers as `count` numbers of `to` bits.
Value repack_bits(Builder& b, Value x, int64_t axis, int64_t from, int64_t to, const Expr& count) {
  const bool is_aligned = from % to == 0 || to % from == 0;
  const int64_t pieces = ceil_div(to, from) + (is_aligned ? 0 : 1);
  const Shape shape = replaced(b.shape(x), axis, count);
  return b.reduce(Reducer::Sum, shape, {pieces}, [&](const Exprs& at, const Exprs& over) {
    const Expr source = floor_div(at[axis] * to, from) + over[0];
    const Expr offset = source * from - at[axis] * to;
    const Expr piece = load_padded(b, x, at, axis, source);
    const Expr lowered = binary(Kind::ShiftRight, piece, cast(kNumber, max(-offset, 0)));
    const Expr placed = binary(Kind::ShiftLeft, lowered, cast(kNumber, max(offset, 0)));
    return select(offset < to, placed & (Interval::kHighest >> (63 - to)), 0);
  });
}

}  // namespace

Attributes Pack::attributes() const {
  return concat(packing.attributes(), {{"word", to_string(word)}});
}

Value Pack::define(Builder& b, const Values& inputs) const {
  const Value codes = inputs[0];
  if (b.dtype(codes) != DType::UInt8) model_error("it takes uint8, not {}", b.dtype(codes));
  const int64_t axis = packing.axis;
  const Integers powers = place_values(packing);
  const Value places = b.elements(kNumber, {std::ssize(powers)}, to_exprs(powers));
  const Expr groups = ceil_div(b.shape(codes)[axis], packing.group);
  const Value numbers =
      b.reduce(Reducer::Sum, replaced(b.shape(codes), axis, groups), {packing.group},
               [&](const Exprs& at, const Exprs& over) {
                 return load_padded(b, codes, at, axis, at[axis] * packing.group + over[0]) *
                        b.load(places, over);
               });
  const Expr words = ceil_div(groups * group_bits(powers), word_bits(word));
  return b(Cast{word}, {repack_bits(b, numbers, axis, group_bits(powers), word_bits(word), words)});
}

Attributes Unpack::attributes() const { return concat(packing.attributes(), {{"count", count}}); }

Value Unpack::define(Builder& b, const Values& inputs) const {
  const Value words = inputs[0];
  const int64_t axis = packing.axis;
  const int bits = word_bits(b.dtype(words));
  const Integers powers = place_values(packing);
  b.require(in_range(count, kLargestSize), Message("the count is {}", count));
  const Expr groups = ceil_div(count, packing.group);
  const Expr needed = ceil_div(groups * group_bits(powers), bits);
  const Expr given = b.shape(words)[axis];
  // An equality would merge the two sizes, and so express one in terms of the other.
  b.require((given <= needed) & (needed <= given),
            Message("{} codes take {} words, but there are {}", count, needed, given));
  const Value numbers = repack_bits(b, words, axis, bits, group_bits(powers), groups);
  const Value places = b.elements(kNumber, {std::ssize(powers)}, to_exprs(powers));
  return b.compute(replaced(b.shape(words), axis, count), [&](const Exprs& at) {
    const Expr number = b.load(numbers, replaced(at, axis, floor_div(at[axis], packing.group)));
    const Expr place = b.load(places, {floor_mod(at[axis], packing.group)});
    return cast(DType::UInt8, floor_mod(number / place, packing.radix));
  });
}

}  // namespace tenon::ops
