// Vectors run along the nest's last axis, the column. A task computes a few neighbouring lines of
// the axis before it, which share their loads when a window slides along that axis.

#include "kernel/cost.h"
#include "kernel/pieces.h"
#include "schedule/cpu/templates.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

struct ColumnParameters {
  int lines = 1;      ///< Of a tile.
  int vectors = 1;    ///< Of a tile.
  int64_t span = 0;   ///< The columns of a task.
  int64_t tiles = 1;  ///< Of a task.
};

constexpr int64_t kAccumulators = 8;
/// A multiple of every step that a run may take.
constexpr int64_t kElementsOfATask = 3840;

void decide_tile(ColumnParameters& parameters, ScheduleBuilder& builder, const Nest& nest,
                 int width) {
  constexpr int64_t kMostLines = 16;
  const Expr& line = nest.axes[nest.axes.size() - 2];
  const int64_t vectors =
      std::clamp<int64_t>(estimate_size(nest.axes.back().extent()) / width, 1, kAccumulators);
  const auto slides = [&](const Expr& access) {
    const auto stride = stride_along(access.operand(0), line);
    return stride != Expr(0) && !nest.reduce_axes.empty() &&
           (!stride ||
            estimate_size(*stride) <=
                4 * estimate_size(
                        stride_along(access.operand(0), nest.reduce_axes.back()).value_or(1)));
  };
  const bool is_tall = line.extent() != 1 && (vectors < kAccumulators ||
                                              std::ranges::any_of(loads_in(nest.term), slides));
  // Images are often a multiple of 7 wide.
  const int64_t lines = line.extent().as_integer().value_or(kAccumulators - 1);
  parameters.lines = static_cast<int>(
      builder.decider.choose("lines", is_tall ? ceil_div(lines, ceil_div(lines, kAccumulators)) : 1,
                             iota(1, std::min(line.extent().bounds().high, kMostLines) + 1),
                             "a tile must fit both the lines and the registers"));
  // The sums of a widening product fill two registers each.
  const int registers =
      builder.target.processor.vector_registers * builder.width_for(nest.term.type()) / width;
  const int64_t most = std::clamp<int64_t>(registers / parameters.lines, 1, vectors);
  // A tall tile's sums may take half the registers.
  const int64_t beside = std::clamp<int64_t>(registers / 2 / kAccumulators, 1, most);
  parameters.vectors = static_cast<int>(builder.decider.choose(
      "vectors", parameters.lines == 1 && !is_tall ? vectors : beside, iota(1, most + 1),
      "a tile must fit both the columns and the registers"));
  builder.decider.note("tile_sums", parameters.lines * parameters.vectors);
  if (!is_tall) parameters.span = 4 * kAccumulators * width;
}

ColumnParameters decide_parameters(ScheduleBuilder& builder, const Nest& nest, int width) {
  constexpr int64_t kTermsOfAnElement = 16;
  constexpr int64_t kMostOperationsTiled = 100;
  ColumnParameters parameters{.span = kElementsOfATask};
  if (!nest.is_reduction()) {
    builder.decide_interleave(nest);
  } else if (count_operations(Exprs{nest.term}) <= kMostOperationsTiled) {
    decide_tile(parameters, builder, nest, width);
  }
  const Expr& columns = nest.axes.back().extent();
  const Expr& lines = nest.axes[nest.axes.size() - 2].extent();
  const auto below = [](const Expr& size, const Integers& choices) {
    return filter(choices, [&](int64_t choice) { return choice / 2 < size.bounds().high; });
  };
  const int64_t span = parameters.span;
  parameters.span = builder.decider.choose(
      "task_columns", span, below(columns, {span / 4, span / 2, span * 2, span * 4}));
  const int64_t terms = estimate_size(product(extents_of(nest.reduce_axes)));
  const int64_t tiles = kElementsOfATask / estimate_size(columns) / parameters.lines /
                        ceil_div(terms, kTermsOfAnElement);
  if (lines != 1)
    parameters.tiles =
        builder.decider.choose("task_tiles", std::max<int64_t>(tiles, 1),
                               below(ceil_div(lines, parameters.lines), {1, 2, 4, 8, 16, 32, 64}));
  return parameters;
}

/// A padded factor is widened within its guard, where that joins its load.
Expr widened(DType type, const Expr& factor) {
  if (!factor.is(Kind::Guarded)) return cast(type, factor);
  return guarded(factor.operand(0), cast(type, factor.operand(1)), cast(type, factor.operand(2)));
}

Expr widen_within_guards(const Expr& term) {
  Substitution swapped;
  for (const Expr& factor : term.operands()) {
    if (factor.is(Kind::Cast)) swapped[factor] = widened(factor.type(), factor.operand(0));
  }
  return substitute(term, swapped);
}

/// Whether it sums products of integers that an int16 holds, as the target can in one step.
bool multiplies_widening(const Nest& nest, const Target& target) {
  const auto term = contraction_term(nest.term);
  return term && term->multiplies_narrow_integers() && target.has(Instruction::MultiplyWidening);
}

bool sums_products(const Nest& nest) {
  return nest.reducer == Reducer::Sum && nest.term.is(Kind::Mul);
}

/// Padding times an infinity is NaN, so such a term cannot be skipped.
bool may_multiply_padding_by_infinity(const Nest& nest, const Kernel& kernel) {
  if (!is_float(nest.term.type())) return false;
  const auto term = contraction_term(nest.term);
  if (!term) return sums_products(nest);
  const auto is_finite = [&](const Operand& operand) {
    const int buffer = operand.load().source();
    return !operand.is_padded() && kernel.is_constant(buffer) &&
           !kernel.buffers[buffer].may_be_infinite;
  };
  return !is_finite(term->lhs) && !is_finite(term->rhs);
}

/// Takes out of a padded term the tests that depend on none of `inner`. Where they fail, the term
/// changes nothing, so whole rows of the window are skipped.
Expr hoist_padding_tests(Nest& nest, const Exprs& inner) {
  for (const Expr& padded : sums_products(nest) ? nest.term.operands() : Exprs{nest.term}) {
    if (!padded.is(Kind::Guarded) || padded.operand(2) != identity(nest.reducer, padded.type()))
      continue;
    if (padded.operand(0).has_loads()) continue;
    Exprs outer;
    Exprs rest;
    for (const Expr& test : conjuncts(padded.operand(0)))
      (depends_on_any(test, inner) ? rest : outer).push_back(test);
    nest.term = substitute(nest.term,
                           {{padded, guarded(all_of(rest), padded.operand(1), padded.operand(2))}});
    return all_of(outer);
  }
  return boolean(true);
}

class ColumnTemplate {
 public:
  ColumnTemplate(ScheduleBuilder& builder, Nest nest)
      : builder_(builder), b_(builder.b), nest_(std::move(nest)) {
    constexpr int64_t kMostTapsUnrolled = 11;
    while (nest_.axes.size() < 2) nest_.axes.insert(nest_.axes.begin(), axis("unit", 1));
    line_ = nest_.axes[nest_.axes.size() - 2];
    column_ = nest_.axes.back();
    width_ = builder.width_for(nest_.is_reduction() ? nest_.term.type() : DType::Float32);
    const bool is_widening = multiplies_widening(nest_, builder.target);
    if (is_widening) width_ *= 2;
    parameters_ = decide_parameters(builder, nest_, width_);
    if (!nest_.is_reduction()) return;

    const Exprs order =
        concat(concat(take(nest_.axes, nest_.axes.size() - 1), nest_.reduce_axes), {column_});
    const bool may_skip_padding = !may_multiply_padding_by_infinity(nest_, builder.kernel);
    if (const auto term = contraction_term(nest_.term); term && is_widening) {
      total_ = variable("total", DType::Int32);
      nest_.term = apply(
          Instruction::MultiplyWidening, DType::Int32,
          {widened(DType::Int16, term->lhs.view), widened(DType::Int16, term->rhs.view), total_});
    }
    nest_.term = expand(nest_.term);
    nest_.term = builder.pack_strided_constants(widen_within_guards(nest_.term), order);
    looped_ = nest_.reduce_axes;
    tap_ = axis("tap", 1);
    if (!looped_.empty() &&
        looped_.back().extent().as_integer().value_or(kLargestSize) <= kMostTapsUnrolled) {
      tap_ = looped_.back();
      looped_.pop_back();
    }
    if (may_skip_padding) row_test_ = hoist_padding_tests(nest_, {line_, column_, tap_});
  }

  void run() {
    const Exprs outer = take(nest_.axes, nest_.axes.size() - 2);
    const Expr tiles = ceil_div(line_.extent(), parameters_.lines);
    const int64_t most = parameters_.tiles;
    const Exprs inner{ceil_div(tiles, most), ceil_div(column_.extent(), parameters_.span)};
    const auto& part = builder_.part;
    builder_.tasks(
        concat(part ? Exprs{part->count} : extents_of(outer), inner), [&](const Exprs& task) {
          Exprs point =
              part ? unflatten(part->first + task[0], extents_of(outer)) : take(task, outer.size());
          for (size_t i = 0; i < outer.size(); ++i)
            point[i] = b_.let_below("at", point[i], outer[i].extent());
          at_ = with({}, outer, point);
          first_column_ = task.back() * parameters_.span;
          columns_ =
              floor_mod(column_.extent(), parameters_.span) == 0
                  ? parameters_.span
                  : b_.let("columns", clamp(column_.extent() - first_column_, 0, parameters_.span));
          const Expr first = task[task.size() - 2] * most;
          b_.loop("tile", most == 1 ? 1 : b_.let("tiles", clamp(tiles - first, 0, most)),
                  [&](const Expr& tile) { emit_tile(b_.let_below("tile", first + tile, tiles)); });
        });
  }

 private:
  /// The last tile overlaps the one before.
  void emit_tile(const Expr& tile) {
    const int lines = parameters_.lines;
    const Expr& extent = line_.extent();
    if (floor_mod(extent, lines) == 0) {
      emit_lines(tile * lines, lines);
      return;
    }
    b_.when(
        extent >= lines,
        [&] {
          emit_lines(b_.let_below("line", min(tile * lines, extent - lines), extent - lines + 1),
                     lines);
        },
        [&] { b_.loop("line", extent, [&](const Expr& line) { emit_lines(line, 1); }); });
  }

  /// A concatenation along the column is a run for each piece, with no tests.
  void emit_map(const Expr& line) {
    std::vector<Nest> pieces = split_at_joins(nest_);
    const bool is_whole = (column_.extent() <= parameters_.span).is_true();
    if (pieces.empty() || pieces[0].axes.back() == column_ || !is_whole) pieces = {nest_};
    for (const Nest& piece : pieces) {
      const Expr& column = piece.axes.back();
      builder_.write_run(piece, is_whole ? column.extent() : columns_, [&](const Expr& element) {
        return with(at_, {line_, column}, {line, first_column_ + element});
      });
    }
  }

  void emit_lines(const Expr& first_line, int lines) {
    if (!nest_.is_reduction()) {
      emit_map(first_line);
      return;
    }
    b_.vector_loop(columns_, width_, parameters_.vectors,
                   [&](const Expr& start, int vectors, const Expr& lane) {
                     std::vector<Substitution> points;
                     for (int line = 0; line < lines; ++line) {
                       for (int v = 0; v < vectors; ++v) {
                         points.push_back(
                             with(at_, {line_, column_},
                                  {first_line + line, first_column_ + start + v * width_ + lane}));
                       }
                     }
                     emit_reduction(points, lane);
                     for (const Substitution& point : points) builder_.write(nest_, point);
                   });
  }

  /// Each point with each tap. Those that read the same element come together, so that it need not
  /// stay in a register.
  std::vector<std::pair<size_t, int64_t>> in_order_of_loads(size_t points) const {
    int64_t stride = 0;
    for (const Expr& access : loads_in(nest_.term)) {
      const auto along_line = stride_along(access.operand(0), line_);
      const auto along_tap = stride_along(access.operand(0), tap_);
      if (parameters_.lines > 1 && along_line && along_tap && along_tap != Expr(0))
        stride = std::max(stride, floor_div(*along_line, *along_tap).as_integer().value_or(0));
    }
    std::vector<std::pair<size_t, int64_t>> order;
    for (size_t point = 0; point < points; ++point) {
      for (int64_t tap = 0; tap < tap_.extent().bounds().low; ++tap) order.emplace_back(point, tap);
    }
    std::ranges::sort(order, {}, [&](const auto& one) {
      return std::pair((one.first * stride) + one.second, one.first);
    });
    return order;
  }

  /// Binds each point's result.
  void emit_reduction(std::vector<Substitution>& points, const Expr& lane) {
    const DType type = nest_.term.type();
    const auto slot = [&](size_t point) { return point * width_ + lane; };
    const auto new_totals = [&] {
      const int totals =
          b_.add_buffer("totals", type, points.size() * width_, loop::Buffer::Space::Stack);
      for (size_t p = 0; p < points.size(); ++p)
        b_.store(totals, slot(p), identity(nest_.reducer, type));
      return totals;
    };
    const auto add_terms = [&](int totals, const Exprs& step) {
      b_.when(substitute(row_test_, with(at_, looped_, step)), [&] {
        for (const auto& [p, tap] : in_order_of_loads(points.size())) {
          const Expr term =
              substitute(nest_.term, with(with(points[p], looped_, step), {tap_}, {tap}));
          const Expr total = b_.load(totals, slot(p));
          b_.store(totals, slot(p),
                   total_.defined() ? substitute(term, {{total_, total}})
                                    : accumulate(nest_.reducer, total, term));
        }
      });
    };

    const int totals = new_totals();
    if (nest_.reducer != Reducer::Sum || !is_float(type) ||
        product(extents_of(looped_)).bounds().high <= kTermsOfABlock) {
      b_.loops(looped_, [&](const Exprs& step) { add_terms(totals, step); });
    } else {
      const Expr& length = looped_.back().extent();
      const Expr blocks = axis("block", ceil_div(length, kTermsOfABlock));
      b_.loops(concat(take(looped_, looped_.size() - 1), {blocks}), [&](Exprs step) {
        const Expr first = step.back() * kTermsOfABlock;
        const int partial = new_totals();
        b_.loop("term", b_.let("terms", clamp(length - first, 0, kTermsOfABlock)),
                [&](const Expr& term) {
                  step.back() = b_.let_below("term", first + term, length);
                  add_terms(partial, step);
                });
        for (size_t p = 0; p < points.size(); ++p)
          b_.store(totals, slot(p), b_.load(totals, slot(p)) + b_.load(partial, slot(p)));
      });
    }
    for (size_t p = 0; p < points.size(); ++p) points[p][nest_.reduced] = b_.load(totals, slot(p));
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_;
  Nest nest_;
  Expr line_;
  Expr column_;
  int width_;
  ColumnParameters parameters_;
  /// The reduction's axes: those that are loops, and the innermost if it is unrolled.
  Exprs looped_;
  Expr tap_;
  Expr row_test_ = boolean(true);
  /// If defined, the term adds to it, and gives the new total.
  Expr total_;

  // Of the task.
  Substitution at_;
  Expr first_column_;
  Expr columns_;
};

}  // namespace

void schedule_columns(ScheduleBuilder& builder, const Nest& nest) {
  ColumnTemplate(builder, nest).run();
}

}  // namespace tenon::cpu
