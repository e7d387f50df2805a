#include "schedule/cpu/tile.h"

#include "support/ranges.h"

namespace tenon::cpu {

Exprs streamed_by_epilogue(const Nest& nest, const Contraction& contraction) {
  const Exprs written = map(nest.writes, [](const Write& write) {
    return load(write.value.type(), write.buffer, {write.position});
  });
  return filter(
      subexpressions(concat(written, map(nest.writes, &Write::value))), [&](const Expr& part) {
        return part.is(Kind::Load) && !part.operand(0).has_loads() &&
               !depends_on(part, nest.reduced) && depends_on_any(part, contraction.rows) &&
               stride_along(part.operand(0), contraction.column) == Expr(1);
      });
}

Tile::Tile(ScheduleBuilder& builder, DType type, const TileShape& shape, Arithmetic arithmetic)
    : b_(builder.b),
      type_(type),
      shape_(shape),
      arithmetic_(std::move(arithmetic)),
      width_(builder.target.processor.lanes_of(byte_size(arithmetic_.sum))),
      totals_(b_.add_buffer("totals", type, shape.rows * columns(), loop::Buffer::Space::Stack)) {}

Tile::Split Tile::split(const Expr& rows) {
  if (floor_mod(rows, shape_.rows) == 0) return {shape_.rows, 0};
  const Expr tiles = max(count_for(rows), 1);
  if (rows.is_constant()) return {floor_div(rows, tiles), floor_mod(rows, tiles)};
  // Or LLVM's strength reduction would divide again for each tile.
  return {b_.let_opaque("least", floor_div(rows, tiles)),
          b_.let_opaque("taller", floor_mod(rows, tiles))};
}

std::pair<Expr, Expr> Tile::locate(const Expr& number, const Split& split,
                                   const std::function<void(const Expr&, int)>& body) {
  const auto& [least, taller] = split;
  const Expr first = b_.let("first", first_row(number, split));
  const Expr height =
      b_.let("height", clamp(select(number < taller, least + 1, least), 1, shape_.rows));
  const auto branch_from = [&](const auto& self, int count) -> void {
    const auto then = [&] {
      b_.clobber_registers();
      body(first, count);
    };
    count == height.bounds().low
        ? then()
        : b_.when(equal(height, count), then, [&] { self(self, count - 1); });
  };
  branch_from(branch_from, static_cast<int>(height.bounds().high));
  return {first, height};
}

void Tile::for_each(int height, const std::function<void(int, const Expr&, const Expr&)>& body) {
  b_.lanes(width_, width_, [&](const Expr& lane) {
    for (int row = 0; row < height; ++row) {
      for (int start = 0; start < columns(); start += width_)
        body(row, start + lane, b_.load(totals_, slot(row, start + lane)));
    }
  });
}

/// If LLVM saw how rows relate, it would hold in registers the loads that overlapping rows share,
/// and take long to find their strides.
int Tile::row_at(int buffer, const Expr& start, const Expr& inside, int padding) {
  return b_.view(buffer, b_.let_opaque("start", start), inside, padding);
}

void Tile::clear(int height) {
  for_each(height, [&](int row, const Expr& column, const Expr&) {
    b_.store(totals_, slot(row, column), real(type_, 0));
  });
}

void Tile::save(int height, int buffer, const Expr& start, const Expr& row_stride) {
  for_each(height, [&](int row, const Expr& column, const Expr& total) {
    b_.store(buffer, start + row * row_stride + column, total);
  });
}

void Tile::restore(int height, int buffer, const Expr& start, const Expr& row_stride) {
  for_each(height, [&](int row, const Expr& column, const Expr&) {
    b_.store(totals_, slot(row, column), b_.load(buffer, start + row * row_stride + column));
  });
}

void Tile::accumulate(const Steps& steps) {
  if (!steps.settle) {
    steps.done.defined() ? emit_blocks(steps) : emit_steps(steps, totals_, 0, steps.count);
    return;
  }
  const int height = static_cast<int>(steps.rows.size());
  const int sums =
      b_.add_buffer("sums", arithmetic_.sum, shape_.rows * columns(), loop::Buffer::Space::Stack);
  for_each(height, [&](int row, const Expr& column, const Expr&) {
    b_.store(sums, slot(row, column), real(arithmetic_.sum, 0));
  });
  arithmetic_.paired_steps > 0 ? emit_paired_steps(steps, sums)
                               : emit_steps(steps, sums, 0, steps.count);
  for_each(height, [&](int row, const Expr& column, const Expr& total) {
    b_.store(totals_, slot(row, column),
             steps.settle(row, column, b_.load(sums, slot(row, column)), total));
  });
}

void Tile::emit_steps(const Steps& steps, int sums, const Expr& first, const Expr& count) {
  constexpr int64_t kMostStepsWrittenOut = 9;
  int64_t group = shape_.unroll;
  if (count.is_constant() && count.bounds().low * arithmetic_.turns <= kMostStepsWrittenOut)
    group = std::max<int64_t>(count.bounds().low, 1);
  const Expr groups = floor_div(count, group);
  b_.loop("k", groups, [&](const Expr& k) {
    const Expr start = first + k * group;
    for (const Upcoming& upcoming : steps.upcoming) prefetch(upcoming, start, group);
    for (int64_t step = 0; step < group; ++step) emit_step(steps, start + step, sums);
  });
  b_.loop("k", floor_mod(count, group),
          [&](const Expr& k) { emit_step(steps, first + groups * group + k, sums); });
}

/// The totals move to memory whenever the steps so far pass a multiple of a block.
void Tile::emit_blocks(const Steps& steps) {
  const int height = static_cast<int>(steps.rows.size());
  if (blocks_ < 0)
    blocks_ = b_.add_buffer("blocks", type_, shape_.rows * columns(), loop::Buffer::Space::Scratch);
  b_.loop("block", ceil_div(steps.count, kTermsOfABlock), [&](const Expr& block) {
    const Expr first = block * kTermsOfABlock;
    const Expr count = b_.let("steps", clamp(steps.count - first, 0, kTermsOfABlock));
    emit_steps(steps, totals_, first, count);
    const Expr before = steps.done + first;
    b_.when(floor_mod(before, kTermsOfABlock) + count >= kTermsOfABlock, [&] {
      for_each(height, [&](int row, const Expr& column, const Expr& total) {
        const Expr earlier = b_.load(blocks_, slot(row, column));
        b_.store(blocks_, slot(row, column),
                 select(before < kTermsOfABlock, total, earlier + total));
      });
      clear(height);
    });
  });
}

void Tile::add_blocks(int height, const Expr& count) {
  b_.when(count >= kTermsOfABlock, [&] {
    for_each(height, [&](int row, const Expr& column, const Expr& total) {
      b_.store(totals_, slot(row, column), b_.load(blocks_, slot(row, column)) + total);
    });
  });
}

/// The first row of a pair sums whole bytes, and is rid of the second's share at the end.
void Tile::emit_paired_steps(const Steps& steps, int sums) {
  constexpr int kNibbleBits = 4;
  const int height = static_cast<int>(steps.rows.size());
  const int count = arithmetic_.paired_steps;
  const int vectors = columns() / width_;
  const auto firsts =
      map(iota(0, ceil_div(height, 2)), [&](int64_t pair) { return steps.rows[2 * pair]; });
  b_.loop("k", floor_div(steps.count, count), [&](const Expr& k) {
    for (const Upcoming& upcoming : steps.upcoming) prefetch(upcoming, k * count, count);
    b_.lanes(width_, width_, [&](const Expr& lane) {
      Exprs pairs(firsts.size() * vectors, integer(arithmetic_.sum, 0));
      for (int step = 0; step < count; ++step)
        pairs = multiply(steps, firsts, k * count + step, 0, lane, pairs);
      for (int i = 0; i < height * vectors; ++i) {
        const int row = i / vectors;
        Expr share = pairs[(row / 2 * vectors) + (i % vectors)];
        if (row % 2 == 1) {
          share = binary(Kind::ShiftRight, share, kNibbleBits);
        } else if (row + 1 == height) {
          share = share & ((1 << kNibbleBits) - 1);
        }
        b_.store(sums, i * width_ + lane, b_.load(sums, i * width_ + lane) + share);
      }
    });
  });
  for_each(height, [&](int row, const Expr& column, const Expr&) {
    if (row % 2 == 0) return;
    const Expr first = slot(row - 1, column);
    b_.store(sums, first,
             b_.load(sums, first) -
                 binary(Kind::ShiftLeft, b_.load(sums, slot(row, column)), kNibbleBits));
  });
}

Expr Tile::share_of(const Expr& size, const Expr& steps) {
  return b_.let("share", clamp(ceil_div(size, max(steps, 1)), 0,
                               std::max(kCacheLine / byte_size(arithmetic_.sum), columns() / 2)));
}

/// Asking for one line at every step costs a third of the speed on Zen 3, so there is one request
/// for each line, or for each group of steps.
void Tile::prefetch(const Upcoming& upcoming, const Expr& step, int64_t count) {
  const int line = kCacheLine / byte_size(b_.dtype(upcoming.buffer));
  const auto request_from = [&](const auto& self, int64_t at) -> void {
    b_.prefetch(upcoming.buffer, upcoming.start + step * upcoming.share + at, 2);
    b_.when(at + line < upcoming.share * count, [&] { self(self, at + line); });
  };
  request_from(request_from, 0);
}

/// Gives all the new sums before any is stored, so that they share their loads.
Exprs Tile::multiply(const Steps& steps, const std::vector<int>& rows, const Expr& step, int turn,
                     const Expr& lane, const Exprs& sums) {
  Exprs results;
  for (const int row : rows) {
    const Expr left = b_.load(row, (step * arithmetic_.turns + turn) * steps.stride);
    for (int column = 0; column < columns(); column += width_) {
      const int panel = column / panel_width();
      const Expr right = b_.load(
          steps.right, steps.starts[panel] + (step - panel) * panel_width() + column + lane);
      results.push_back(b_.let("sum", arithmetic_.multiply({turn, left, right, sums[results.size()],
                                                            lane, steps.zero(column + lane)})));
    }
  }
  return results;
}

void Tile::emit_step(const Steps& steps, const Expr& step, int sums) {
  const Integers vectors = iota(0, std::ssize(steps.rows) * columns() / width_);
  for (int turn = 0; turn < arithmetic_.turns; ++turn) {
    b_.lanes(width_, width_, [&](const Expr& lane) {
      const Exprs results =
          multiply(steps, steps.rows, step, turn, lane,
                   map(vectors, [&](int64_t i) { return b_.load(sums, i * width_ + lane); }));
      for (const int64_t i : vectors) b_.store(sums, i * width_ + lane, results[i]);
    });
  }
}

}  // namespace tenon::cpu
