#include "schedule/cpu/staged_rows.h"

#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// Words run on from one of the source's runs to the next, unless those have scales of their own.
Exprs staged_extents(const Method& method) {
  Exprs extents = extents_of(method.left.depth);
  if (method.has_parameters()) return extents;
  const Expr depth = product(extents);
  if (method.longest_run == 0) return {ceil_div(depth, method.elements) * method.elements};
  // Ending a run costs about as much as one more element.
  const auto is_whole = [&](int64_t one) {
    return one % std::max(method.arithmetic.paired_steps, 1) == 0;
  };
  const int64_t length = std::ranges::min(
      filter(iota(1, method.longest_run + 1), is_whole), {},
      [&](int64_t one) { return ceil_div(estimate_size(depth), one) * (one + 1); });
  return {ceil_div(depth, length), length};
}

}  // namespace

StagedRows::StagedRows(ScheduleBuilder& builder, const Method& method, Expr slot)
    : builder_(builder),
      b_(builder.b),
      method_(method),
      source_(method.left),
      type_(method.convert(source_.fill).type()),
      runs_(product(extents_of(source_.outer()))),
      extents_(staged_extents(method)),
      slot_(std::move(slot)) {
  // An odd number of cache lines, so that a tile's rows fall in different sets.
  const int line = kCacheLine / byte_size(type_);
  row_size_ = (floor_div(ceil_div(product(extents_), line), 2) * 2 + 1) * line;
}

int StagedRows::reserve(int64_t slots) {
  buffer_ = b_.add_buffer("staged", type_, slots * row_size_, loop::Buffer::Space::Scratch);
  const auto for_each_run = [&](const char* name) {
    return b_.add_buffer(name, DType::Float32, slots * runs_, loop::Buffer::Space::Scratch);
  };
  if (method_.peak > 0) {
    sums_ = for_each_run("sums");
    units_ = for_each_run("units");
    outliers_ = b_.add_buffer("outliers", DType::Bool, slots, loop::Buffer::Space::Scratch);
  }
  return buffer_;
}

LeftRows StagedRows::rows() const {
  LeftRows rows = source_;
  if (!method_.has_parameters()) {
    const Exprs axes = make_axes("run", extents_);
    rows.respell(0, unflatten(flatten(axes, extents_), extents_of(rows.depth)), axes);
  }
  return {-1,
          slot_ * row_size_ + flatten(rows.depth, extents_) - rows.depth.back(),
          boolean(true),
          integer(type_, 0),
          1,
          rows.depth,
          rows.spelling};
}

void StagedRows::fill(const Substitution& row) {
  const Exprs outer = source_.outer();
  if (outliers_ >= 0) b_.store(outliers_, row.at(slot_), boolean(false));
  b_.loops(outer, [&](const Exprs& point) {
    fill_run(with(row, outer, point), flatten(point, extents_of(outer)));
  });
  const Expr depth = runs_ * source_.length();
  b_.loop("spare", product(extents_) - depth, [&](const Expr& spare) {
    b_.store(buffer_, row.at(slot_) * row_size_ + depth + spare, integer(type_, 0));
  });
  if (method_.arithmetic.paired_steps == 0) return;
  b_.when(row.at(slot_) > 0, [&] {
    b_.overlapping_loop(product(extents_), builder_.width_for(type_), 1, [&](const Expr& place) {
      const Expr own = row.at(slot_) * row_size_ + place;
      b_.store(
          buffer_, own - row_size_,
          b_.load(buffer_, own - row_size_) | binary(Kind::ShiftLeft, b_.load(buffer_, own), 4));
    });
  });
}

void StagedRows::fill_run(const Substitution& at, const Expr& run) {
  const auto fill_with = [&](const Method::Elements& element) {
    const Expr start = at.at(slot_) * row_size_ + run * source_.length();
    method_.peak > 0 ? copy_in_fixed_point(start, at.at(slot_), run, element)
                     : copy(start, element);
  };
  const auto read = [&](const Expr& place) {
    return b_.load(source_.buffer, substitute(source_.position, at) + place * source_.stride);
  };
  b_.when(
      substitute(source_.inside, at), [&] { fill_with(read); },
      [&] { fill_with([&](const Expr&) { return source_.fill; }); });
}

void StagedRows::copy(const Expr& start, const Method::Elements& element) {
  constexpr int kVectorsAtOnce = 2;
  b_.overlapping_loop(source_.length(), builder_.target.processor.vector_bytes / byte_size(type_),
                      kVectorsAtOnce, [&](const Expr& place) {
                        b_.store(buffer_, start + place, method_.convert(element(place)));
                      });
}

void StagedRows::copy_in_fixed_point(const Expr& start, const Expr& slot, const Expr& run,
                                     const Method::Elements& element) {
  const Expr number = slot * runs_ + run;
  // The bits of magnitudes are in their order, with NaN last.
  const Expr bits = reduce_run(builder_, Reducer::Max, source_.length(), [&](const Expr& place) {
    return bitcast(DType::Int32, abs(element(place)));
  });
  const Expr largest = max(bitcast(DType::Float32, bits), real(DType::Float32, 0x1p-100));
  const Expr gain = b_.let("gain", real(DType::Float32, method_.peak) / largest);
  b_.store(units_, number, largest * real(DType::Float32, 1 / method_.peak));
  copy(start, [&](const Expr& one) { return element(one) * gain; });
  const Expr sum = reduce_run(builder_, Reducer::Sum, source_.length(), [&](const Expr& place) {
    return cast(DType::Int32, b_.load(buffer_, start + place));
  });
  b_.store(sums_, number, cast(DType::Float32, sum));
  b_.store(outliers_, slot, b_.load(outliers_, slot) | is_outlier(largest, element));
}

/// A huge element takes the bits of the others in its run, which are all that a column sums if its
/// weight there is 0. So it is an outlier if over three quarters of the run's elements that are not
/// 0 lie far below it.
Expr StagedRows::is_outlier(const Expr& largest, const Method::Elements& element) {
  constexpr double kLargestRatio = 256;
  constexpr double kLargestPeak = 0x1p64;
  const Expr least = b_.let("least", largest * real(DType::Float32, 1 / kLargestRatio));
  const Expr votes = reduce_run(builder_, Reducer::Sum, source_.length(), [&](const Expr& place) {
    const Expr vote = select(abs(element(place)) < least, integer(DType::Int32, 1), -3);
    return select(equal(element(place), 0), 0, vote);
  });
  return (votes > 0) | !(largest <= real(DType::Float32, kLargestPeak));
}

Expr StagedRows::has_outlier(const Substitution& row) const {
  return outliers_ < 0 ? boolean(false) : b_.load(outliers_, row.at(slot_));
}

Expr StagedRows::unstaged(const Substitution& row, const Expr& run, Expr sum,
                          const Expr& zero) const {
  if (units_ < 0) return sum;
  const Expr own = row.at(slot_) * runs_ + run;
  return mul_add(-zero, b_.load(sums_, own), sum) * b_.load(units_, own);
}

}  // namespace tenon::cpu
