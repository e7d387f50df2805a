#include "loop/words.h"

#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "loop/loop.h"
#include "support/ranges.h"

namespace tenon::loop {
namespace {

constexpr DType kWord = DType::UInt32;
constexpr int kWordBits = 32;

DType unsigned_like(DType type) {
  if (byte_size(type) < kWordBytes) return raw_type(type);
  return byte_size(type) == kWordBytes ? kWord : DType::UInt64;
}

Expr shifted(Kind direction, const Expr& bits, int64_t count) {
  return count == 0 ? bits : binary(direction, bits, count);
}

}  // namespace

bool fits_words(DType type) {
  return (is_real(type) || is_integer(type)) && type != DType::Index &&
         info(type).bits == 8 * byte_size(type);
}

Exprs to_words(const Exprs& elements) {
  const DType type = elements[0].type();
  const int64_t bits = info(type).bits;
  Exprs words;
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    const Expr raw = bitcast(unsigned_like(type), elements[i]);
    if (const int64_t place = i * bits % kWordBits; place > 0) {
      words.back() = words.back() | shifted(Kind::ShiftLeft, cast(kWord, raw), place);
      continue;
    }
    for (int64_t low = 0; low < bits; low += kWordBits)
      words.push_back(cast(kWord, shifted(Kind::ShiftRight, raw, low)));
  }
  return words;
}

Exprs from_words(DType type, const Exprs& words) {
  const int64_t bits = info(type).bits;
  const DType raw = unsigned_like(type);
  return map(iota(0, std::ssize(words) * kWordBits / bits), [&](int64_t i) {
    const int64_t first = i * bits / kWordBits;
    const Expr low = cast(raw, shifted(Kind::ShiftRight, words[first], i * bits % kWordBits));
    if (bits <= kWordBits) return bitcast(type, low);
    return bitcast(type, low | shifted(Kind::ShiftLeft, cast(raw, words[first + 1]), kWordBits));
  });
}

Exprs casts_in(const Expr& word) {
  if (!word.is(Kind::Or) || word.type() != kWord) return {};
  const auto innermost = [](Expr part) {
    while (is_integer(part.type()) && !part.operands().empty()) part = part.operand(0);
    return part;
  };
  const Exprs casts = map(word.operands(), innermost);
  const auto is_rounding = [&](const Expr& one) {
    return one.is(Kind::Cast) && is_16_bit_float(one.type()) && one.type() == casts[0].type() &&
           one.operand(0).type() == DType::Float32;
  };
  if (!std::ranges::all_of(casts, is_rounding)) return {};
  for (const Exprs& order : {casts, {casts[1], casts[0]}}) {
    if (to_words(order)[0] == word) return order;
  }
  return {};
}

}  // namespace tenon::loop
