#include "schedule/cpu/tile.h"

#include "support/ranges.h"

namespace tenon::cpu {

using Space = loop::Buffer::Space;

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

Tile::Tile(ScheduleBuilder& builder, const TileShape& shape, const MicroKernel& micro_kernel)
    : b_(builder.b),
      processor_(builder.target.processor),
      shape_(shape),
      micro_kernel_(micro_kernel),
      lanes_(processor_.lanes_of(byte_size(micro_kernel.sum_type))),
      totals_(
          b_.add_buffer("totals", micro_kernel.total_type, shape.rows * columns(), Space::Stack)) {}

Tile::Split Tile::split(const Expr& m) {
  if (floor_mod(m, shape_.rows) == 0) return {shape_.rows, 0};
  const Expr tiles = max(count_for(m), 1);
  if (m.is_constant()) return {floor_div(m, tiles), floor_mod(m, tiles)};
  // These are opaque because LLVM's strength reduction would repeat the division for each tile.
  return {b_.let_opaque("least", floor_div(m, tiles)),
          b_.let_opaque("taller", floor_mod(m, tiles))};
}

std::pair<Expr, Expr> Tile::locate(const Expr& number, const Split& split) {
  const auto& [least, taller] = split;
  return {b_.let("first", max(number * least + min(number, taller), 0)),
          b_.let("height", clamp(select(number < taller, least + 1, least), 1, shape_.rows))};
}

std::pair<Expr, Expr> Tile::branch_on_height(const Expr& number, const Split& split,
                                             const std::function<void(const Expr&, int)>& body,
                                             int lowest) {
  const auto [first, height] = locate(number, split);
  const auto branch_from = [&](const auto& self, int count) -> void {
    const auto then = [&] {
      b_.clobber_registers();
      body(first, count);
    };
    count <= std::max<int64_t>(height.bounds().low, lowest)
        ? then()
        : b_.when(equal(height, count), then, [&] { self(self, count - 1); });
  };
  branch_from(branch_from, std::max(static_cast<int>(height.bounds().high), lowest));
  return {first, height};
}

void Tile::for_each(int height, const std::function<void(int, const Expr&, const Expr&)>& body) {
  b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
    for (int row = 0; row < height; ++row) {
      for (int start = 0; start < columns(); start += lanes_)
        body(row, start + lane, b_.load(totals_, slot(row, start + lane)));
    }
  });
}

/// The start is opaque. If LLVM saw how the rows relate, it would hold in registers the loads that
/// overlapping rows share, and would take long to find their strides.
int Tile::row_at(int buffer, const Expr& start, const Expr& inside, int padding) {
  return b_.view(buffer, b_.let_opaque("start", start), inside, padding);
}

void Tile::clear(int height) {
  for_each(height, [&](int row, const Expr& column, const Expr&) {
    b_.store(totals_, slot(row, column), real(micro_kernel_.total_type, 0));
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

void Tile::accumulate(const KSegment& segment) {
  if (!segment.dequantize_and_accumulate) {
    segment.k_steps_before
        ? emit_blocked_sum(segment, *segment.k_steps_before)
        : micro_kernel_.emit_k_loop(b_, *this, segment, 0, segment.k_steps, totals_);
    return;
  }
  const int height = static_cast<int>(segment.rows.size());
  const int sums =
      b_.add_buffer("sums", micro_kernel_.sum_type, shape_.rows * columns(), Space::Stack);
  const auto add_stretch = [&](const Expr& first, const Expr& count) {
    for_each(height, [&](int row, const Expr& column, const Expr&) {
      b_.store(sums, slot(row, column), real(micro_kernel_.sum_type, 0));
    });
    micro_kernel_.emit_k_loop(b_, *this, segment, first, count, sums);
    for_each(height, [&](int row, const Expr& column, const Expr& total) {
      const Expr sum = b_.load(sums, slot(row, column));
      b_.store(totals_, slot(row, column),
               segment.dequantize_and_accumulate(row, column, sum, total));
    });
  };
  const std::optional<int>& longest = micro_kernel_.longest_sum;
  longest ? for_each_stretch(segment, *longest, add_stretch) : add_stretch(0, segment.k_steps);
}

void Tile::for_each_stretch(const KSegment& segment, int64_t length,
                            const std::function<void(const Expr&, const Expr&)>& body) {
  b_.loop("block", ceil_div(segment.k_steps, length), [&](const Expr& block) {
    const Expr first = block * length;
    body(first, floor_mod(segment.k_steps, length) == 0
                    ? length
                    : b_.let("steps", clamp(segment.k_steps - first, 0, length)));
  });
}

void Tile::unrolled_k_loop(const KSegment& segment, const Expr& first, const Expr& count,
                           const std::function<void(const Expr&, int64_t)>& body) {
  constexpr int64_t kMostSubstepsFullyUnrolled = 9;
  int64_t unroll = shape_.unroll;
  if (count.is_constant() &&
      count.bounds().low * micro_kernel_.substeps <= kMostSubstepsFullyUnrolled)
    unroll = std::max<int64_t>(count.bounds().low, 1);
  const Expr iterations = floor_div(count, unroll);
  b_.loop("k", iterations, [&](const Expr& k) {
    prefetch(segment, first + k * unroll, unroll);
    body(first + k * unroll, unroll);
  });
  b_.loop("k", floor_mod(count, unroll),
          [&](const Expr& k) { body(first + iterations * unroll + k, 1); });
}

void Tile::emit_k_steps(const KSegment& segment, int sums, const Expr& first, const Expr& count) {
  unrolled_k_loop(segment, first, count, [&](const Expr& start, int64_t steps) {
    const std::vector<int> held = hold_lhs(segment, start, steps);
    for (int64_t i = 0; i < steps; ++i) {
      held.empty() ? emit_k_step(segment, segment.rows, 0, start + i, sums)
                   : emit_k_step(segment, held, start, start + i, sums);
    }
  });
}

/// Where a multiplication can take any lane of a register, one load serves a row for several k
/// steps. Returns the buffers that stand for those registers, or none.
std::vector<int> Tile::hold_lhs(const KSegment& segment, const Expr& first, int64_t steps) {
  const DType type = b_.dtype(segment.rows[0]);
  const int count = static_cast<int>(steps) * micro_kernel_.substeps;
  const int bytes = count * byte_size(type);
  if (!processor_.multiplies_by_lane || segment.lhs_stride != 1 || count == 1 ||
      (bytes != processor_.vector_bytes && bytes * 2 != processor_.vector_bytes))
    return {};
  return map(segment.rows, [&](int row) {
    const int held = b_.add_buffer("lhs", type, count, Space::Stack);
    b_.lanes(count, count, [&](const Expr& lane) {
      b_.store(held, lane, b_.load(row, first * micro_kernel_.substeps + lane));
    });
    return held;
  });
}

/// Moves the totals to memory whenever the k steps so far pass a multiple of `kSumBlockTerms`.
void Tile::emit_blocked_sum(const KSegment& segment, const Expr& k_steps_before) {
  const int height = static_cast<int>(segment.rows.size());
  if (!finished_blocks_)
    finished_blocks_ =
        b_.add_buffer("blocks", micro_kernel_.total_type, shape_.rows * columns(), Space::Scratch);
  for_each_stretch(segment, kSumBlockTerms, [&](const Expr& first, const Expr& count) {
    micro_kernel_.emit_k_loop(b_, *this, segment, first, count, totals_);
    const Expr before = k_steps_before + first;
    b_.when(floor_mod(before, kSumBlockTerms) + count >= kSumBlockTerms, [&] {
      for_each(height, [&](int row, const Expr& column, const Expr& total) {
        const Expr earlier = b_.load(*finished_blocks_, slot(row, column));
        b_.store(*finished_blocks_, slot(row, column),
                 select(before < kSumBlockTerms, total, earlier + total));
      });
      clear(height);
    });
  });
}

void Tile::finish_blocked_sum(int height, const Expr& k_steps) {
  b_.when(k_steps >= kSumBlockTerms, [&] {
    for_each(height, [&](int row, const Expr& column, const Expr& total) {
      b_.store(totals_, slot(row, column),
               b_.load(finished_blocks_.value(), slot(row, column)) + total);
    });
  });
}

Expr Tile::prefetch_rate(const Expr& elements, const Expr& k_steps) {
  const int fastest = std::max(kCacheLine / byte_size(micro_kernel_.sum_type), columns() / 2);
  return b_.let("rate", clamp(ceil_div(elements, max(k_steps, 1)), 0, fastest));
}

/// A prefetch in every k step costs a third of the speed on Zen 3. So an unrolled iteration issues
/// one for each cache line that it advances, and at least one.
void Tile::prefetch(const KSegment& segment, const Expr& first, int64_t count) {
  for (const Prefetch& stream : segment.prefetches) {
    const int line = kCacheLine / byte_size(b_.dtype(stream.buffer));
    const auto request_from = [&](const auto& self, int64_t at) -> void {
      b_.prefetch(stream.buffer, stream.start + first * stream.rate + at, 2);
      b_.when(at + line < stream.rate * count, [&] { self(self, at + line); });
    };
    request_from(request_from, 0);
  }
}

/// All the new sums are computed before any is stored, so that they share their loads.
Exprs Tile::multiply(const KSegment& segment, const std::vector<int>& rows, const Expr& k_step,
                     int substep, const Expr& lane, const Exprs& sums, const Expr& row_start) {
  Exprs results;
  for (const int row : rows) {
    const Expr lhs = b_.load(
        row, ((k_step - row_start) * micro_kernel_.substeps + substep) * segment.lhs_stride);
    for (int column = 0; column < columns(); column += lanes_) {
      const int panel = column / panel_width();
      const Expr in_panel = column % panel_width() + lane;
      const Expr rhs =
          b_.load(segment.rhs, segment.rhs_starts[panel] + k_step * panel_width() + in_panel);
      const Substep operands{
          substep, lhs, rhs, sums[results.size()], lane, segment.zero_point(column + lane)};
      results.push_back(b_.let("sum", micro_kernel_.multiply(b_, operands)));
    }
  }
  return results;
}

void Tile::emit_k_step(const KSegment& segment, const std::vector<int>& rows, const Expr& row_start,
                       const Expr& k_step, int sums) {
  const Integers vectors = iota(0, std::ssize(segment.rows) * columns() / lanes_);
  for (int substep = 0; substep < micro_kernel_.substeps; ++substep) {
    b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
      const Exprs results = multiply(
          segment, rows, k_step, substep, lane,
          map(vectors, [&](int64_t i) { return b_.load(sums, i * lanes_ + lane); }), row_start);
      for (const int64_t i : vectors) b_.store(sums, i * lanes_ + lane, results[i]);
    });
  }
}

}  // namespace tenon::cpu
