// The rows template: reductions along contiguous elements, fused with the maps over the same row,
// as in softmax and layer norm. All the nests run while the row is in cache.
//
//   parallel for each row
//     for each nest, in order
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

/// Emits the reduction for the result that `at` binds, with `sums` vectors of accumulators.
Expr reduce_row(ScheduleBuilder& builder, const Nest& nest, const Substitution& at, int sums) {
  if (nest.reduce_axes.empty()) return substitute(nest.term, at);
  loop::Builder& b = builder.b;
  const DType type = nest.term.type();
  const int width = builder.width_for(type);
  const Exprs outer = take(nest.reduce_axes, nest.reduce_axes.size() - 1);
  const Expr& column = nest.reduce_axes.back();
  const int vectors = column.extent().bounds().high >= int64_t{sums} * width ? sums : 1;
  const auto for_each_slot = [&](const loop::Builder::CountedBody& body) {
    b.lanes(width, width, [&](const Expr& lane) {
      for (int v = 0; v < vectors; ++v) body(v * width + lane);
    });
  };
  const auto new_totals = [&] {
    const int totals = b.add_buffer("totals", type, vectors * width, loop::Buffer::Space::Stack);
    for_each_slot([&](const Expr& slot) { b.store(totals, slot, identity(nest.reducer, type)); });
    return totals;
  };
  const auto add_terms = [&](int totals, const Exprs& point, const Expr& first, const Expr& terms) {
    b.vector_loop(terms, width, vectors, [&](const Expr& start, int count, const Expr& lane) {
      for (int v = 0; v < count; ++v) {
        const Expr slot = v * width + lane;
        const Expr term =
            substitute(nest.term, with(with(at, outer, point), {column}, {first + start + slot}));
        b.store(totals, slot, accumulate(nest.reducer, b.load(totals, slot), term));
      }
    });
  };

  const int totals = new_totals();
  const int64_t block = kSumBlockTerms * vectors * width;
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
      for_each_slot([&](const Expr& slot) {
        b.store(totals, slot, b.load(totals, slot) + b.load(partial, slot));
      });
    });
  });
  for (int half = vectors * width / 2; half > 0; half /= 2) {
    b.lanes(width, std::min(half, width), [&](const Expr& lane) {
      for (int first = 0; first < half; first += width) {
        const Expr slot = first + lane;
        b.store(
            totals, slot,
            binary(operation_of(nest.reducer), b.load(totals, slot), b.load(totals, slot + half)));
      }
    });
  }
  return b.let("reduced", b.load(totals, 0));
}

void emit_row(ScheduleBuilder& builder, const std::vector<Nest>& nests, const Substitution& in_row,
              int sums) {
  for (const Nest& nest : nests) {
    if (!nest.is_reduction()) {
      emit_map(builder, nest, in_row);
      continue;
    }
    builder.b.loops(nest.axes, [&](const Exprs& point) {
      const Substitution at = with(in_row, nest.axes, point);
      builder.write(nest, with(at, {nest.reduced}, {reduce_row(builder, nest, at, sums)}));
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
  builder.tasks({part.count}, [&](const Exprs& task) {
    emit_row(builder, stage.nests,
             {{stage.row, builder.b.let_below("row", part.first + task[0], stage.row.extent())}},
             sums);
  });
}

}  // namespace tenon::cpu
