// The CPU's template for the sort primitive, a stable partial argsort.
//
//   parallel for each row
//     if few of its elements are wanted, find a limit on their keys, and keep the keys within it
//     if few keys are left
//       for each vector of keys: count the keys that precede each, which is its place
//     else
//       for each byte in which keys differ, from the lowest: one pass of a radix sort

#include "schedule/cpu/counter.h"
#include "schedule/cpu/templates.h"
#include "schedule/primitives.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;

Expr to_int64(const Expr& index) { return cast(DType::Int64, index); }

class SortTemplate {
 public:
  explicit SortTemplate(ScheduleBuilder& builder) : builder_(builder) {}

  void run() {
    constexpr int64_t kLeastExcess = 4;
    constexpr int64_t kKeysRankedForEachLane = 24;
    const Counter kept(b_, "kept", length_);
    b_.when((length_ >= kLeastExcess * max(wanted_, kFewestSubsets / 2)) & (wanted_ > 0),
            [&] { keep_contenders(find_limit(), kept); },
            [&] {
              b_.overlapping_loop(length_, lanes_, 1, [&](const Expr& i) {
                b_.store(keys_, i, key(i));
                b_.store(origins_, i, to_int64(i));
              });
            });
    const Expr count = b_.let("count", clamp(kept.get(), 0, length_));
    b_.when(
        min(count, length_) <= kKeysRankedForEachLane * lanes_, [&] { sort_by_rank(count); },
        [&] { sort_by_radix(count); });
  }

 private:
  static constexpr int64_t kFewestSubsets = 64;

  Expr key(const Expr& i) const { return sort_key_at(builder_, row_ * length_ + i); }

  /// Cuts the row into as many interleaved subsets as keys are wanted. No key above the greatest of
  /// their minima can be wanted, which leaves about k log k. To fill vectors, it first takes the
  /// minima of a multiple of that many subsets.
  Expr find_limit() {
    const Expr folds = b_.let("folds", max(floor_div(kFewestSubsets, max(wanted_, 1)), 1));
    const Expr subsets = b_.let("subsets", max(folds * wanted_, kFewestSubsets / 2));
    const auto update = [&](const std::function<Expr(const Expr&)>& next) {
      b_.overlapping_loop(subsets, lanes_, 1, [&](const Expr& i) { b_.store(keys_, i, next(i)); });
    };
    update([&](const Expr& i) { return key(i); });
    b_.loop("pass", b_.let("passes", floor_div(length_, subsets) - 1), [&](const Expr& pass) {
      update([&](const Expr& i) { return min(b_.load(keys_, i), key((pass + 1) * subsets + i)); });
    });
    b_.loop("fold", folds - 1, [&](const Expr& fold) {
      b_.loop("i", wanted_, [&](const Expr& i) {
        b_.store(keys_, i, min(b_.load(keys_, i), b_.load(keys_, (fold + 1) * wanted_ + i)));
      });
    });
    return reduce_range(builder_, Reducer::Max, wanted_,
                        [&](const Expr& i) { return b_.load(keys_, i); });
  }

  /// Appends the keys below `limit`, and as many that equal it as may be wanted. Most blocks of a
  /// long row have none, which their minimum shows.
  void keep_contenders(const Expr& limit, const Counter& kept) {
    const int64_t block = int64_t{4} * lanes_;
    const Counter ties(b_, "ties", 0);
    const auto is_wanted = [&](const Expr& one, const Expr& tied) {
      return (one < limit) | (equal(one, limit) & (tied < wanted_));
    };
    const auto append = [&](const Expr& i, const Expr& own) {
      const Expr place = kept.get();
      const Expr tied = ties.get();
      b_.store(keys_, place, own);
      b_.store(origins_, place, to_int64(i));
      kept.set(place + cast(DType::Index, is_wanted(own, tied)));
      ties.set(tied + cast(DType::Index, equal(own, limit)));
    };
    kept.set(0);
    const int held = b_.add_buffer("block", type_, block, Space::Stack);
    const Expr blocks = floor_div(length_, block);
    b_.loop("block", blocks, [&](const Expr& number) {
      const auto own = [&](const Expr& i) { return key(number * block + i); };
      b_.when(is_wanted(reduce_range(builder_, Reducer::Min, block, own), ties.get()), [&] {
        b_.overlapping_loop(block, lanes_, 1, [&](const Expr& i) { b_.store(held, i, own(i)); });
        b_.loop("i", block, [&](const Expr& i) {
          append(number * block + i, b_.let("key", b_.load(held, i)));
        });
      });
    });
    b_.loop("i", floor_mod(length_, block), [&](const Expr& i) {
      append(blocks * block + i, b_.let("key", key(blocks * block + i)));
    });
  }

  void sort_by_rank(const Expr& count) {
    const int ranks = b_.add_buffer("ranks", type_, lanes_, Space::Stack);
    const int places = b_.add_buffer("places", type_, lanes_, Space::Scratch);
    b_.loop("vector", ceil_div(count, lanes_), [&](const Expr& vector) {
      const Expr first = vector * lanes_;
      const Expr end = b_.let("end", min(first + lanes_, count));
      b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
        const Expr own = b_.let("key", b_.load(keys_, first + lane));
        const auto count_preceding = [&](const Expr& from, const Expr& to, const auto& precedes) {
          b_.loop("other", b_.let("others", max(to - from, 0)), [&](const Expr& i) {
            const Expr is_before = precedes(b_.load(keys_, from + i), from + i);
            b_.store(ranks, lane, b_.load(ranks, lane) + cast(type_, is_before));
          });
        };
        b_.store(ranks, lane, integer(type_, 0));
        count_preceding(0, first, [&](const Expr& other, const Expr&) { return other <= own; });
        count_preceding(first, end, [&](const Expr& other, const Expr& i) {
          return (other < own) | (equal(other, own) & (cast(type_, i - first) < cast(type_, lane)));
        });
        count_preceding(end, count, [&](const Expr& other, const Expr&) { return other < own; });
        b_.store(places, lane, b_.load(ranks, lane));
      });
      b_.loop("i", end - first, [&](const Expr& i) {
        b_.store(origins_, half_ + cast(DType::Index, b_.load(places, i)),
                 b_.load(origins_, first + i));
      });
    });
    write_result(half_);
  }

  /// Each pass moves the keys between the two halves of scratch memory.
  void sort_by_radix(const Expr& count) {
    constexpr int64_t kDigits = 256;
    const int starts = b_.add_buffer("starts", DType::Int64, kDigits, Space::Scratch);
    const int differing = b_.add_buffer("differing", type_, 1, Space::Stack);
    b_.store(differing, 0, integer(type_, 0));
    b_.loop("i", count, [&](const Expr& i) {
      b_.store(differing, 0,
               b_.load(differing, 0) | binary(Kind::Xor, b_.load(keys_, i), b_.load(keys_, 0)));
    });
    const Counter source(b_, "source", 0);
    b_.loop("byte", byte_size(type_), [&](const Expr& byte) {
      const auto byte_of = [&](const Expr& bits) {
        return cast(DType::Index, binary(Kind::ShiftRight, bits, cast(type_, byte * 8)) & 255);
      };
      b_.when(byte_of(b_.load(differing, 0)) > 0, [&] {
        const Expr from = source.get();
        // Flipping the sign bit makes negative keys come first.
        const auto digit = [&](const Expr& i) {
          const Expr sign = identity(Reducer::Max, type_);
          return b_.let("digit", byte_of(binary(Kind::Xor, b_.load(keys_, from + i), sign)));
        };
        const auto advance = [&](const Expr& one) {
          Expr start = b_.let("start", cast(DType::Index, b_.load(starts, one)));
          b_.store(starts, one, to_int64(start + 1));
          return start;
        };
        b_.overlapping_loop(kDigits, lanes_, 1,
                            [&](const Expr& i) { b_.store(starts, i, to_int64(0)); });
        b_.loop("i", count, [&](const Expr& i) { advance(digit(i)); });
        const Counter total(b_, "total", half_ - from);
        b_.loop("digit", kDigits, [&](const Expr& one) {
          const Expr start = total.get();
          total.set(start + cast(DType::Index, b_.load(starts, one)));
          b_.store(starts, one, to_int64(start));
        });
        b_.loop("i", count, [&](const Expr& i) {
          const Expr place = advance(digit(i));
          for (const int buffer : {keys_, origins_})
            b_.store(buffer, place, b_.load(buffer, from + i));
        });
        source.set(half_ - from);
      });
    });
    write_result(source.get());
  }

  void write_result(const Expr& from) {
    b_.overlapping_loop(wanted_, builder_.width_for(DType::Int64), 1, [&](const Expr& i) {
      b_.store(sort_buffers::kResult, row_ * wanted_ + i, b_.load(origins_, from + i));
    });
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  const Shape& shape_ = builder_.kernel.shapes[sort_buffers::kInput];
  const Expr length_ = shape_.back();
  const Expr wanted_ = builder_.kernel.primitive->result.shape.back();
  const DType type_ = builder_.kernel.primitive->combine.type();
  const int lanes_ = builder_.width_for(type_);
  const Expr row_ = b_.tasks({product(take(shape_, shape_.size() - 1))})[0];
  /// The sort by rank reads whole vectors, so each half has room to spare.
  const Expr half_ = length_ + lanes_;
  const int keys_ = b_.add_buffer("keys", type_, 2 * half_, Space::Scratch);
  const int origins_ = b_.add_buffer("origins", DType::Int64, 2 * half_, Space::Scratch);
};

}  // namespace

void schedule_sort(ScheduleBuilder& builder) { SortTemplate(builder).run(); }

}  // namespace tenon::cpu
