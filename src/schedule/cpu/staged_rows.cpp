#include "schedule/cpu/staged_rows.h"

#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// Words run on from one of the source's runs to the next, unless those have scales of their own.
Exprs staged_extents(const Method& method) {
  Exprs extents = extents_of(method.left.depth);
  if (!method.reads_words) return extents;
  const Expr words = ceil_div(product(extents), method.elements);
  const Expr runs = method.sums_bytes ? ceil_div(words, Method::kMostStepsOfBytes) : 1;
  const Expr length = ceil_div(words, max(runs, 1)) * method.elements;
  return runs == 1 ? Exprs{length} : Exprs{runs, length};
}

}  // namespace

StagedRows::StagedRows(Sketch& sketch, const Method& method, Expr slot)
    : sketch_(sketch),
      b_(sketch.b),
      method_(method),
      source_(method.left),
      type_(method.convert(source_.fill, 0).type()),
      runs_(product(extents_of(source_.outer()))),
      extents_(staged_extents(method)),
      slot_(std::move(slot)) {
  // An odd number of cache lines, so that a tile's rows fall in different sets.
  const int line = kCacheLine / byte_size(type_);
  row_size_ = (floor_div(ceil_div(product(extents_), line), 2) * 2 + 1) * line;
}

int StagedRows::reserve(int64_t slots) {
  buffer_ = b_.add_buffer("staged", type_, slots * row_size_, loop::Buffer::Space::Scratch);
  if (method_.zero.defined())
    sums_ = b_.add_buffer("sums", type_, slots * runs_, loop::Buffer::Space::Scratch);
  return buffer_;
}

LeftRows StagedRows::rows() const {
  LeftRows rows = source_;
  if (method_.reads_words) {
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
  b_.loops(outer, [&](const Exprs& point) {
    fill_run(with(row, outer, point), flatten(point, extents_of(outer)));
  });
  const Expr depth = runs_ * source_.length();
  b_.loop("spare", product(extents_) - depth, [&](const Expr& spare) {
    b_.store(buffer_, row.at(slot_) * row_size_ + depth + spare, integer(type_, 0));
  });
}

void StagedRows::fill_run(const Substitution& at, const Expr& run) {
  constexpr int kVectorsAtOnce = 2;
  const Expr& length = source_.length();
  const Expr start = at.at(slot_) * row_size_ + run * length;
  const auto copy = [&](const std::function<Expr(const Expr&)>& element) {
    b_.overlapping_loop(length, sketch_.target.vector_bytes / byte_size(type_), kVectorsAtOnce,
                        [&](const Expr& place) {
                          b_.store(buffer_, start + place, method_.convert(element(place), place));
                        });
    if (sums_ < 0) return;
    const Expr place = axis("place", length);
    b_.store(sums_, at.at(slot_) * runs_ + run,
             reduce_row(sketch_, {.reduce_axes = {place}, .term = element(place)}, {}));
  };
  const auto read = [&](const Expr& place) {
    return b_.load(source_.buffer, substitute(source_.position, at) + place * source_.stride);
  };
  b_.when(
      substitute(source_.inside, at), [&] { copy(read); },
      [&] { copy([&](const Expr&) { return source_.fill; }); });
}

Expr StagedRows::sum(const Substitution& row, const Expr& run) const {
  return b_.load(sums_, row.at(slot_) * runs_ + run);
}

}  // namespace tenon::cpu
