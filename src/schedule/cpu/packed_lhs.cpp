#include "schedule/cpu/packed_lhs.h"

#include <bit>
#include <set>

#include "support/error.h"
#include "support/ranges.h"

namespace tenon::cpu {

PackedLhs::PackedLhs(ScheduleBuilder& builder, const MicroKernelChoice& choice)
    : builder_(builder), micro_kernel_(*choice.micro_kernel), source_(choice.lhs) {
  // A row takes an odd number of cache lines, so that a tile's rows fall in different cache sets.
  const int line = kCacheLine / byte_size(type_);
  row_stride_ = (floor_div(ceil_div(product(shape_), line), 2) * 2 + 1) * line;
}

int PackedLhs::allocate(int64_t slots) {
  const auto scratch = [&](const char* name, DType type, const Expr& size) {
    return b_.add_buffer(name, type, slots * size, loop::Buffer::Space::Scratch);
  };
  if (micro_kernel_.m_pack > 1) spare_slot_ = slots++;
  buffer_ = scratch("packed_lhs", type_, row_stride_);
  if (micro_kernel_.has_fixed_point_lhs) {
    sums_ = scratch("sums", DType::Float32, source_segments_);
    units_ = scratch("units", DType::Float32, source_segments_);
    outliers_ = scratch("outliers", DType::Bool, 1);
  }
  return buffer_;
}

LhsRows PackedLhs::rows() const {
  LhsRows rows = source_;
  if (shape_ != extents_of(rows.k_axes)) {
    const Exprs axes = make_axes("segment", shape_);
    rows.reindex(0, unflatten(flatten(axes, shape_), extents_of(rows.k_axes)), axes);
  }
  const Expr start = slot_ * row_stride_ +
                     (flatten(rows.k_axes, shape_) - rows.k_axes.back()) * micro_kernel_.m_pack;
  return {buffer_,     start,         boolean(true), integer(type_, 0), micro_kernel_.m_pack,
          rows.k_axes, rows.nest_axes};
}

void PackedLhs::pack(const Substitution& row) {
  const Expr& slot = row.at(slot_);
  const Exprs segment_axes = source_.segment_axes();
  if (micro_kernel_.has_fixed_point_lhs) b_.store(outliers_, slot, boolean(false));
  const Expr start = (spare_slot_.defined() ? spare_slot_ : slot) * row_stride_;
  const auto pack_at = [&](const Exprs& point) {
    const Expr segment = flatten(point, extents_of(segment_axes));
    pack_segment(with(row, segment_axes, point), start + segment * source_.segment_length(),
                 segment);
  };
  // The lines of a first layer's window are so short that a loop would take longer than they do.
  constexpr int64_t kMostSegmentsUnrolled = 24;
  if (source_segments_.as_integer().value_or(kLargestSize) <= kMostSegmentsUnrolled &&
      source_.segment_length().bounds().high < kCacheLine / byte_size(type_)) {
    for (const int64_t number : iota(0, source_segments_.bounds().low))
      pack_at(unflatten(number, extents_of(segment_axes)));
  } else {
    b_.loops(segment_axes, pack_at);
  }
  const Expr k = source_segments_ * source_.segment_length();
  b_.overlapping_loop(product(shape_) - k, builder_.target.processor.lanes_of(byte_size(type_)), 1,
                      [&](const Expr& i) { b_.store(buffer_, start + k + i, integer(type_, 0)); });
  if (spare_slot_.defined()) interleave(slot);
  micro_kernel_.finish_lhs_row(builder_, buffer_, slot, row_stride_, product(shape_));
}

/// Moves the row in the spare slot to its place among the `m_pack` rows that share their slots.
void PackedLhs::interleave(const Expr& slot) {
  constexpr int kUnroll = 4;
  const int k_pack = micro_kernel_.k_pack;
  const Expr own = floor_mod(slot, micro_kernel_.m_pack);
  const int from = b_.view(buffer_, spare_slot_ * row_stride_);
  const int to = b_.view(buffer_, (slot - own) * row_stride_ + own * k_pack);
  ensure(k_pack * byte_size(type_) == sizeof(uint64_t), "interleaved words have 64 bits");
  for (const int view : {from, to}) b_.retype(view, DType::UInt64);
  // A row's stride is whole cache lines, so the last iteration stays within it.
  b_.loop("k", ceil_div(product(shape_), k_pack * kUnroll), [&](const Expr& k) {
    for (int i = 0; i < kUnroll; ++i)
      b_.store(to, (k * kUnroll + i) * micro_kernel_.m_pack, b_.load(from, k * kUnroll + i));
  });
}

void PackedLhs::pack_segment(const Substitution& at, const Expr& start, const Expr& segment) {
  const auto fill_with = [&](const MicroKernel::Element& element) {
    const auto wide = [&](const Expr& k) { return widen_16_bit_float(element(k)); };
    micro_kernel_.has_fixed_point_lhs ? copy_in_fixed_point(start, at.at(slot_), segment, wide)
                                      : copy(start, element);
  };
  const auto read = [&](const Expr& k) {
    return b_.load(source_.buffer, substitute(source_.position, at) + k * source_.stride);
  };
  b_.when(
      substitute(source_.inside, at), [&] { fill_with(read); },
      [&] { fill_with([&](const Expr&) { return source_.fill; }); });
}

void PackedLhs::copy(const Expr& start, const MicroKernel::Element& element) {
  constexpr int kVectorsAtOnce = 2;
  const int lanes = builder_.target.processor.vector_bytes / byte_size(type_);
  const auto store = [&](const Expr& k) {
    b_.store(buffer_, start + k, micro_kernel_.convert_lhs(element(k)));
  };
  const int64_t length = source_.segment_length().as_integer().value_or(lanes);
  if (length == 0 || length >= lanes) {
    b_.overlapping_loop(source_.segment_length(), lanes, kVectorsAtOnce, store);
    return;
  }
  // Two moves of a power of two overlap, where one of another length would be taken apart.
  const auto piece = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(length)));
  for (const int64_t first : std::set{int64_t{0}, length - piece})
    b_.lanes(lanes, piece, [&](const Expr& lane) { store(first + lane); });
}

/// Scales the segment so that its largest magnitude becomes the largest int16.
void PackedLhs::copy_in_fixed_point(const Expr& start, const Expr& slot, const Expr& segment,
                                    const MicroKernel::Element& element) {
  constexpr double kPeak = INT16_MAX;
  const Expr& length = source_.segment_length();
  const Expr number = slot * source_segments_ + segment;
  // Magnitudes are compared as integers, which keeps their order and puts NaN last.
  const Expr bits = reduce_range(builder_, Reducer::Max, length, [&](const Expr& k) {
    return bitcast(DType::Int32, abs(element(k)));
  });
  const Expr largest = max(bitcast(DType::Float32, bits), real(DType::Float32, 0x1p-100));
  const Expr gain = b_.let("gain", real(DType::Float32, kPeak) / largest);
  b_.store(units_, number, largest * real(DType::Float32, 1 / kPeak));
  copy(start, [&](const Expr& k) { return element(k) * gain; });
  const Expr sum = reduce_range(builder_, Reducer::Sum, length, [&](const Expr& k) {
    return cast(DType::Int32, b_.load(buffer_, start + k));
  });
  b_.store(sums_, number, cast(DType::Float32, sum));
  b_.store(outliers_, slot, b_.load(outliers_, slot) | is_outlier(largest, element));
}

/// One huge element leaves few bits for the others in its segment, and a column whose weight for it
/// is 0 sums only those others. So the largest element is an outlier if over three quarters of the
/// segment's non-zero elements lie far below it.
Expr PackedLhs::is_outlier(const Expr& largest, const MicroKernel::Element& element) {
  constexpr double kLargestRatio = 256;
  constexpr double kLargestPeak = 0x1p64;
  const Expr least = b_.let("least", largest * real(DType::Float32, 1 / kLargestRatio));
  const Expr votes =
      reduce_range(builder_, Reducer::Sum, source_.segment_length(), [&](const Expr& k) {
        const Expr vote = select(abs(element(k)) < least, integer(DType::Int32, 1), -3);
        return select(equal(element(k), 0), 0, vote);
      });
  return (votes > 0) | !(largest <= real(DType::Float32, kLargestPeak));
}

Expr PackedLhs::has_outlier(const Substitution& row) const {
  return b_.load(outliers_, row.at(slot_));
}

Expr PackedLhs::from_fixed_point(const Substitution& row, const Expr& segment, const Expr& sum,
                                 const Expr& zero_point) const {
  const Expr own = row.at(slot_) * source_segments_ + segment;
  return mul_add(-cast(DType::Float32, zero_point), b_.load(sums_, own), sum) *
         b_.load(units_, own);
}

}  // namespace tenon::cpu
