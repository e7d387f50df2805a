// The rows template: reductions along contiguous elements, fused with the maps over the same row,
// as in softmax and layer norm. All the nests run while the row is in cache.
//
//   parallel for each group of rows               # one row, unless they are short
//     for each nest, in order, and each row of the group
//       if it is a map
//         for each vector of the row: store
//       else, for each of its results
//         totals[a few vectors] = the reducer's identity
//         for each few vectors of the row         # a long sum goes in blocks
//           totals = reduce(totals, term)
//         store epilogue(tree reduction of totals)

#include "schedule/cpu/templates.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// This many independent vectors of sums hide the latency of an addition.
constexpr int kRowSums = 4;

void emit_map(ScheduleBuilder& builder, const Nest& nest, const Substitution& at) {
  if (nest.axes.empty()) {
    builder.write(nest, at);
    return;
  }
  const Exprs outer = take(nest.axes, nest.axes.size() - 1);
  const Expr& column = nest.axes.back();
  builder.b.loops(outer, [&](const Exprs& point) {
    builder.write_contiguous(nest, column.extent(), [&](const Expr& element) {
      return with(with(at, outer, point), {column}, {element});
    });
  });
}

/// A value that a row's terms are reduced to.
struct Reduction {
  Expr identity;
  /// Takes in a term, or another partial result.
  std::function<Expr(const Expr& result, const Expr& term)> step;
};

Reduction reduction_of(Reducer reducer, DType type) {
  return {identity(reducer, type), std::bind_front(accumulate, reducer)};
}

/// Emits several reductions of the terms that `at` binds, in one pass, with `sums` vectors of
/// accumulators for each.
Exprs reduce_in_vectors(ScheduleBuilder& builder, const Nest& nest, const Substitution& at,
                        int sums, const std::vector<Reduction>& reductions) {
  loop::Builder& b = builder.b;
  const DType type = nest.term.type();
  const int width = builder.width_for(type);
  const Exprs outer = take(nest.reduce_axes, nest.reduce_axes.size() - 1);
  const Expr& column = nest.reduce_axes.back();
  const int vectors = column.extent().bounds().high >= int64_t{sums} * width ? sums : 1;
  const int slots = vectors * width;
  // Calls `next` for each reduction's accumulator at `slot`.
  const auto update = [&](int totals, const Expr& slot,
                          const std::function<Expr(const Reduction&, const Expr&)>& next) {
    for (size_t i = 0; i < reductions.size(); ++i)
      b.store(totals, i * slots + slot, next(reductions[i], i * slots + slot));
  };
  const auto update_all = [&](int totals, const auto& next) {
    b.lanes(width, width, [&](const Expr& lane) {
      for (int v = 0; v < vectors; ++v) update(totals, v * width + lane, next);
    });
  };
  const auto new_totals = [&] {
    const int totals =
        b.add_buffer("totals", type, reductions.size() * slots, loop::Buffer::Space::Stack);
    update_all(totals, [](const Reduction& one, const Expr&) { return one.identity; });
    return totals;
  };
  const auto add_terms = [&](int totals, const Exprs& point, const Expr& first, const Expr& terms) {
    b.vector_loop(terms, width, vectors, [&](const Expr& start, int count, const Expr& lane) {
      for (int v = 0; v < count; ++v) {
        const Expr slot = v * width + lane;
        Expr term =
            substitute(nest.term, with(with(at, outer, point), {column}, {first + start + slot}));
        if (reductions.size() > 1) term = b.let("term", term);
        update(totals, slot, [&](const Reduction& one, const Expr& own) {
          return one.step(b.load(totals, own), term);
        });
      }
    });
  };

  const int totals = new_totals();
  const int64_t block = kSumBlockTerms * slots;
  const bool is_long = nest.reducer == Reducer::Sum && is_float(type) &&
                       product(extents_of(nest.reduce_axes)).bounds().high > block;
  b.loops(outer, [&](const Exprs& point) {
    if (!is_long) {
      add_terms(totals, point, 0, column.extent());
      return;
    }
    b.loop("block", ceil_div(column.extent(), block), [&](const Expr& number) {
      const int partial = new_totals();
      add_terms(partial, point, number * block,
                b.let("terms", clamp(column.extent() - number * block, 0, block)));
      update_all(totals, [&](const Reduction&, const Expr& own) {
        return b.load(totals, own) + b.load(partial, own);
      });
    });
  });
  for (int half = slots / 2; half > 0; half /= 2) {
    b.lanes(width, std::min(half, width), [&](const Expr& lane) {
      for (int first = 0; first < half; first += width) {
        update(totals, first + lane, [&](const Reduction& one, const Expr& own) {
          return one.step(b.load(totals, own), b.load(totals, own + half));
        });
      }
    });
  }
  return map(iota(0, std::ssize(reductions)),
             [&](int64_t i) { return b.let("reduced", b.load(totals, i * slots)); });
}

/// A maximum that passes NaN on takes four instructions, in a long chain. One that skips NaN takes
/// one. A sum beside it then tells whether the row may have had a NaN, and must be read again.
Expr find_extremum(ScheduleBuilder& builder, const Nest& nest, const Substitution& at, int sums) {
  loop::Builder& b = builder.b;
  const DType type = nest.term.type();
  const Reduction skipping{identity(nest.reducer, type), [&](const Expr& best, const Expr& term) {
                             return select(nest.reducer == Reducer::Max ? best < term : term < best,
                                           term, best);
                           }};
  const Reduction sum{real(type, 0), std::plus()};
  const Exprs found = reduce_in_vectors(builder, nest, at, sums, {skipping, sum});
  const int result = b.add_buffer("extremum", type, 1, loop::Buffer::Space::Stack);
  b.store(result, 0, found[0]);
  b.when(!equal(found[1], found[1]), [&] {
    b.loops(nest.reduce_axes, [&](const Exprs& point) {
      const Expr term = substitute(nest.term, with(at, nest.reduce_axes, point));
      b.store(result, 0, accumulate(nest.reducer, b.load(result, 0), term));
    });
  });
  return b.let("reduced", b.load(result, 0));
}

/// Emits the reduction for the result that `at` binds.
Expr reduce_row(ScheduleBuilder& builder, const Nest& nest, const Substitution& at, int sums) {
  if (nest.reduce_axes.empty()) return substitute(nest.term, at);
  const DType type = nest.term.type();
  if ((nest.reducer == Reducer::Max || nest.reducer == Reducer::Min) && is_float(type) &&
      builder.width_for(type) > 1)
    return find_extremum(builder, nest, at, sums);
  return reduce_in_vectors(builder, nest, at, sums, {reduction_of(nest.reducer, type)})[0];
}

void emit_nest(ScheduleBuilder& builder, const Nest& nest, const Substitution& in_row, int sums) {
  if (!nest.is_reduction()) {
    emit_map(builder, nest, in_row);
    return;
  }
  builder.b.loops(nest.axes, [&](const Exprs& point) {
    const Substitution at = with(in_row, nest.axes, point);
    builder.write(nest, with(at, {nest.reduced}, {reduce_row(builder, nest, at, sums)}));
  });
}

/// Each nest waits for the reduction before it, which on a short row is most of the time. So a few
/// such rows go through one nest before the next. They must stay in the L1 cache.
Expr rows_in_group(const ScheduleBuilder& builder, const Stage& stage) {
  constexpr int64_t kMostRows = 8;
  constexpr int64_t kMostElements = 2048;
  if (stage.nests.size() == 1 || builder.target.emits_c()) return 1;
  Expr longest = 1;
  for (const Nest& nest : stage.nests)
    longest = max(longest, product(extents_of(concat(nest.axes, nest.reduce_axes))));
  const int64_t most = std::clamp<int64_t>(stage.row.extent().bounds().high, 1, kMostRows);
  return clamp(floor_div(kMostElements, longest), 1, most);
}

/// Gives each of a group's rows its own copy of the stage's local buffers. `member` counts them.
void copy_locals(ScheduleBuilder& builder, Stage& stage, const Expr& member, const Expr& members) {
  // By the number of a local buffer, the buffer of its copies and where the member's starts.
  std::map<int, std::pair<int, Expr>> copies;
  for (Nest& nest : stage.nests) {
    for (Write& write : nest.writes) {
      const KernelBuffer& local = builder.kernel.buffers[write.buffer];
      if (local.role != KernelBuffer::Role::Local) continue;
      const int line = local.size == 1 ? 1 : kCacheLine / byte_size(local.dtype);
      const Expr stride = ceil_div(local.size, line) * line;
      const auto [copy, is_new] = copies.try_emplace(write.buffer);
      if (is_new) {
        copy->second = {builder.b.add_buffer("locals", local.dtype, members * stride,
                                             loop::Buffer::Space::Scratch),
                        member * stride};
      }
      write = {copy->second.first, copy->second.second + write.position, write.value};
    }
    nest.transform([&](const Expr& expr) {
      return rewrite_loads(expr, [&](const Expr& access) {
        const auto copy = copies.find(access.source());
        if (copy == copies.end()) return access;
        return builder.b.load(copy->second.first, copy->second.second + access.operand(0));
      });
    });
  }
}

}  // namespace

Expr reduce_range(ScheduleBuilder& builder, Reducer reducer, const Expr& extent,
                  const std::function<Expr(const Expr&)>& element) {
  const Expr i = axis("i", extent);
  return reduce_row(builder, {.reduce_axes = {i}, .reducer = reducer, .term = element(i)}, {},
                    kRowSums);
}

void schedule_rows(ScheduleBuilder& builder, Stage stage) {
  for (Nest& nest : stage.nests) {
    if (!nest.reduce_axes.empty())
      nest.term = builder.pack_strided_constants(
          open_contraction(nest.term), concat(concat({stage.row}, nest.axes), nest.reduce_axes));
  }
  const auto sums = static_cast<int>(builder.decider.choose("sums", kRowSums, {1, 2, 4, 8}));
  const Part part = builder.part.value_or(Part{0, stage.row.extent(), 0});
  const Expr group = rows_in_group(builder, stage);
  const Expr member = variable("member", DType::Index);
  if (group != 1) copy_locals(builder, stage, member, group);
  loop::Builder& b = builder.b;
  builder.tasks({ceil_div(part.count, group)}, [&](const Exprs& task) {
    const Expr first = b.let("first", task[0] * group);
    const Expr count = b.let("rows", clamp(part.count - first, 1, group));
    for (const Nest& nest : stage.nests) {
      b.loop("member", count, [&](const Expr& own) {
        const Expr row = b.let_below("row", part.first + first + own, stage.row.extent());
        emit_nest(builder, nest, {{stage.row, row}, {member, own}}, sums);
      });
    }
  });
}

}  // namespace tenon::cpu
