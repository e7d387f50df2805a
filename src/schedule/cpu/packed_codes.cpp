#include "schedule/cpu/packed_codes.h"

#include "schedule/cpu/micro_kernel.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

constexpr int64_t kEachByte = 0x01010101;

Expr shift_left(const Expr& x, int count) {
  return count < 0 ? shift_right(x, -count) : binary(Kind::ShiftLeft, x, count);
}

}  // namespace

PackedCodes::PackedCodes(ScheduleBuilder& builder, const Shape& shape, const Code& code)
    : b_(builder.b), shape_(shape) {
  const auto add_plane = [&](int first_bit, int bits) {
    Plane plane{-1, first_bit, bits, shape.group_length * bits / 32};
    const Exprs axes = make_axes("i", {ceil_div(shape.columns, kPanelWidth), shape.groups,
                                       plane.words, kPanelWidth, kStepLength});
    const Exprs at = positions_of(axes);
    const Expr column = min(at[0] * kPanelWidth + at[3], shape.columns - 1);
    Expr byte;
    for (int step = 0; step < plane.steps_in_word(); ++step) {
      const Expr within = (at[2] * plane.steps_in_word() + step) * kStepLength + at[4];
      const Expr stored = cast(DType::Int32, code(column, at[1], within)) - shape.lowest;
      Expr field = shift_right(stored, first_bit);
      if (first_bit + bits < shape.bits) field = field & ((1 << bits) - 1);
      byte = step == 0 ? field : byte | shift_left(field, step * bits);
    }
    plane.buffer = builder.pack({axes, cast(DType::UInt8, byte)});
    planes_.push_back(plane);
  };
  const int low_bits = shape.bits == 8 ? 8 : kNibbleBits;
  add_plane(0, low_bits);
  if (shape.bits > low_bits) add_plane(low_bits, shape.bits - low_bits);
}

std::vector<int> PackedCodes::panel(const Expr& panel) const {
  return map(planes_, [&](const Plane& plane) {
    const int64_t bytes = shape_.groups * plane.words * kCacheLine;
    const int view = b_.view(plane.buffer, b_.let_opaque("start", panel * bytes));
    b_.retype(view, DType::UInt32);
    return view;
  });
}

Expr PackedCodes::k_step(const std::vector<int>& panel, const Expr& group, int step,
                         const Expr& column) const {
  Expr result;
  for (size_t i = 0; i < planes_.size(); ++i) {
    const Plane& plane = planes_[i];
    const Expr number = group * plane.words + step / plane.steps_in_word();
    Expr field = b_.load(panel[i], number * kPanelWidth + column);
    if (plane.bits < 8) {
      field = shift_left(field, plane.first_bit - (step % plane.steps_in_word() * plane.bits)) &
              ((((1 << plane.bits) - 1) << plane.first_bit) * kEachByte);
    }
    result = i == 0 ? field : result | field;
  }
  return result;
}

void PackedCodes::prefetch(const std::vector<int>& panel, const Expr& group, int level) const {
  for (size_t i = 0; i < planes_.size(); ++i) {
    for (int64_t word = 0; word < planes_[i].words; ++word)
      b_.prefetch(panel[i], (group * planes_[i].words + word) * kPanelWidth, level);
  }
}

Expr PackedCodes::code(const Expr& column, const Expr& k) const {
  const Expr step = floor_div(k, kStepLength);
  Expr result = integer(DType::Int32, shape_.lowest);
  for (const Plane& plane : planes_) {
    const Expr word = floor_div(column, kPanelWidth) * shape_.groups * plane.words +
                      floor_div(step, plane.steps_in_word());
    const Expr byte =
        b_.load(plane.buffer, word * kCacheLine + floor_mod(column, kPanelWidth) * kStepLength +
                                  floor_mod(k, kStepLength));
    const Expr field =
        shift_right(cast(DType::Int32, byte), floor_mod(step, plane.steps_in_word()) * plane.bits) &
        ((1 << plane.bits) - 1);
    result = result + shift_left(field, plane.first_bit);
  }
  return result;
}

}  // namespace tenon::cpu
