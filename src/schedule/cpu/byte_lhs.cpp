#include "schedule/cpu/byte_lhs.h"

#include "expr/approximate.h"
#include "schedule/cpu/packed_codes.h"
#include "support/ranges.h"

namespace tenon::cpu {

using Space = loop::Buffer::Space;

ByteLhs::ByteLhs(ScheduleBuilder& builder, const BlockProduct& product, int64_t rows, int64_t gain)
    : b_(builder.b),
      product_(product),
      gain_(gain),
      lanes_(builder.width_for(DType::Float32)),
      length_(product.within.extent().bounds().low),
      groups_(tenon::product(extents_of(product.group_axes)).bounds().low),
      stride_(round_up(groups_, lanes_)),
      codes_(b_.add_buffer("codes", DType::Int8, rows * groups_ * length_, Space::Scratch)),
      scales_(b_.add_buffer("scales", DType::Float32, rows * stride_, Space::Scratch)),
      sums_(b_.add_buffer("sums", DType::Int32, rows * stride_, Space::Scratch)),
      gains_(b_.add_buffer("gains", DType::Float32, stride_, Space::Scratch)),
      partial_(b_.add_buffer("partial", DType::Int32, stride_ * lanes_, Space::Scratch)) {}

void ByteLhs::reduce_groups(Reducer reducer,
                            const std::function<Expr(const Exprs&, const Expr&)>& term,
                            const std::function<void(const Expr&, const Expr&)>& store) {
  b_.loops(product_.group_axes, [&](const Exprs& point) {
    b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
      Expr result = term(point, lane);
      for (int64_t start = lanes_; start < length_; start += lanes_)
        result = binary(operation_of(reducer), result, term(point, start + lane));
      b_.store(partial_, flatten(point, extents_of(product_.group_axes)) * lanes_ + lane, result);
    });
  });
  b_.loop("groups", stride_ / lanes_, [&](const Expr& number) {
    b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
      const Exprs vectors = map(iota(0, lanes_), [&](int64_t i) {
        return b_.load(partial_, (number * lanes_ + i) * lanes_ + lane);
      });
      store(number * lanes_ + lane, b_.reduce_lanes(reducer, vectors));
    });
  });
}

void ByteLhs::fill(const Expr& slot, const Expr& element) {
  // The bits of 2^-100, under which the reciprocal of a scale might overflow.
  constexpr int64_t kLeastMagnitude = 27 << 23;
  const auto at = [&](const Exprs& point, const Expr& within) {
    return substitute(element, concat(product_.group_axes, {product_.within}),
                      concat(point, {within}));
  };
  // Magnitudes are ordered as their bits are, and a NaN is then the largest.
  reduce_groups(
      Reducer::Max,
      [&](const Exprs& point, const Expr& within) {
        return bitcast(DType::Int32, at(point, within)) & INT32_MAX;
      },
      [&](const Expr& group, const Expr& bits) {
        const Expr largest = bitcast(DType::Float32, max(bits, kLeastMagnitude));
        b_.store(scales_, slot * stride_ + group, largest * real(DType::Float32, 1.0 / INT8_MAX));
        b_.store(gains_, group, INT8_MAX / largest);
      });
  reduce_groups(
      Reducer::Sum,
      [&](const Exprs& point, const Expr& within) {
        const Expr group = flatten(point, extents_of(product_.group_axes));
        const Expr bits =
            rounded_into_bits(at(point, within), b_.load(gains_, group), real(DType::Float32, 0));
        const Expr code = b_.let("code", bits - kBitsOfZero);
        b_.store(codes_, (slot * groups_ + group) * length_ + within, cast(DType::Int8, code));
        return code;
      },
      [&](const Expr& group, const Expr& sum) {
        b_.store(sums_, slot * stride_ + group, sum * gain_);
      });
}

ByteLhs::Rows ByteLhs::from(const Expr& slot) const {
  const Expr first = b_.let_opaque("slot", slot);
  const Rows rows{b_.view(codes_, first * groups_ * length_), b_.view(scales_, first * stride_),
                  b_.view(sums_, first * stride_)};
  b_.retype(rows.words, DType::UInt32);
  return rows;
}

Expr ByteLhs::word(const Rows& rows, int row, const Expr& group, int step) const {
  return b_.load(rows.words, (row * groups_ + group) * (length_ / PackedCodes::kStepLength) + step);
}

Expr ByteLhs::scale(const Rows& rows, int row, const Expr& group) const {
  return b_.load(rows.scales, row * stride_ + group);
}

Expr ByteLhs::sum(const Rows& rows, int row, const Expr& group) const {
  return b_.load(rows.sums, row * stride_ + group);
}

}  // namespace tenon::cpu
