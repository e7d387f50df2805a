// The columns template, which users see as `map` and `window`. Vectors run along the nest's last
// axis, the column, and the axis before it counts lines. A reduction is a direct convolution or
// pooling with register blocking: neighbouring lines share their loads where their windows overlap.
//
//   parallel for each point of the outer axes, group of tiles, and span of columns
//     for each tile of lines
//       for each few vectors of the span
//         totals[line, vector] = the reducer's identity
//         for each point of the outer reduction axes, unless it lies in padding
//           unrolled for each line, vector and tap along one axis, a few taps at a time
//             totals[line, vector] = reduce(totals[line, vector], term)
//         store epilogue(totals)
//
// A map has tiles of one line, and only the store.

#include <ranges>

#include "kernel/axes.h"
#include "kernel/cost.h"
#include "schedule/cpu/templates.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

struct ColumnParameters {
  /// The register tile.
  int lines = 1;
  int vectors = 1;
  /// The columns and the tiles of one task.
  int64_t span = 0;
  int64_t tiles = 1;
};

constexpr int64_t kAccumulators = 8;
/// A task's size, which is a multiple of every step that `write_contiguous` may take.
constexpr int64_t kElementsOfATask = 3840;

void decide_tile(ColumnParameters& parameters, ScheduleBuilder& builder, const Nest& nest,
                 int width) {
  constexpr int64_t kMostLines = 16;
  const Expr& line = nest.axes[nest.axes.size() - 2];
  const int64_t vectors =
      std::clamp<int64_t>(estimate_size(nest.axes.back().extent()) / width, 1, kAccumulators);
  const auto overlaps = [&](const Expr& access) {
    const auto stride = stride_along(access.operand(0), line);
    const auto along = [&](const Expr& tap) { return stride_along(access.operand(0), tap); };
    return stride != Expr(0) && !nest.reduce_axes.empty() &&
           (!stride ||
            estimate_size(*stride) <=
                4 * estimate_size(along(nest.reduce_axes.back()).value_or(1)) ||
            contains(map(nest.reduce_axes, along), stride));
  };
  // A few lines that all read one stream, as a convolution's outputs do, make one wide tile.
  const bool shares_stream = line.extent().bounds().high <= kAccumulators / 2 &&
                             std::ranges::any_of(loads_in(nest.term), [&](const Expr& access) {
                               return !depends_on(access, line) &&
                                      depends_on(access, nest.axes.back()) &&
                                      !builder.is_constant(access.source());
                             });
  const bool is_tall = line.extent() != 1 && (vectors < kAccumulators || shares_stream ||
                                              std::ranges::any_of(loads_in(nest.term), overlaps));
  // A symbolic number of lines is taken as 7, since images are often a multiple of 7 wide.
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
  const int64_t beside = std::clamp<int64_t>(
      shares_stream ? (registers - 4) / parameters.lines : registers / 2 / kAccumulators, 1, most);
  parameters.vectors = static_cast<int>(builder.decider.choose(
      "vectors", parameters.lines == 1 && !is_tall ? vectors : beside, iota(1, most + 1),
      "a tile must fit both the columns and the registers"));
  builder.decider.note("tile_sums", parameters.lines * parameters.vectors);
  if (!is_tall) parameters.span = 4 * kAccumulators * width;
}

/// Whether a map's short rows lie far apart in what it reads, where the axis before the lines
/// continues them, as when heads are split or panels packed. A task then takes only a few lines,
/// and the next task reads on from where each ended.
bool interleaves_rows(const ScheduleBuilder& builder, const Nest& nest) {
  constexpr int64_t kLongestRow = 64;
  const size_t rank = nest.axes.size();
  if (builder.part || nest.is_reduction() || rank < 3) return false;
  const Expr& length = nest.axes.back().extent();
  return length.bounds().high <= kLongestRow &&
         std::ranges::any_of(nest.loads(), [&](const Expr& access) {
           const auto stride = [&](size_t i) {
             return stride_along(access.operand(0), nest.axes[i]);
           };
           return stride(rank - 1) == Expr(1) && stride(rank - 2) != Expr(0) &&
                  stride(rank - 3) == length;
         });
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
  constexpr int64_t kInterleavedLines = 16;
  const int64_t tiles = interleaves_rows(builder, nest)
                            ? kInterleavedLines
                            : kElementsOfATask / estimate_size(columns) / parameters.lines /
                                  ceil_div(terms, kTermsOfAnElement);
  if (lines != 1)
    parameters.tiles =
        builder.decider.choose("task_tiles", std::max<int64_t>(tiles, 1),
                               below(ceil_div(lines, parameters.lines), {1, 2, 4, 8, 16, 32, 64}));
  return parameters;
}

/// Casts a padded operand inside its guard, where the cast can fuse with the load.
Expr widened(DType type, const Expr& operand) {
  if (!operand.is(Kind::Guarded)) return cast(type, operand);
  return guarded(operand.operand(0), cast(type, operand.operand(1)),
                 cast(type, operand.operand(2)));
}

/// A cast to a narrow type stays as it is, since `cast` would drop its saturation and rounding.
Expr widen_within_guards(const Expr& term) {
  Substitution swapped;
  for (const Expr& operand : term.operands()) {
    if (operand.is(Kind::Cast) && !is_narrow(operand.type()))
      swapped[operand] = widened(operand.type(), operand.operand(0));
  }
  return substitute(term, swapped);
}

bool sums_products(const Nest& nest) {
  return nest.reducer == Reducer::Sum && nest.term.is(Kind::Mul);
}

/// For a sum of products of narrow integers, finds an instruction with one product in each lane.
const MatrixInstruction* find_widening_instruction(const Nest& nest, const Target& target) {
  const auto term = contraction_term(nest.term);
  if (!term || !term->multiplies_narrow_integers()) return nullptr;
  return target.find_instruction(
      {.lhs = term->lhs.view.type(), .rhs = term->rhs.view.type(), .k = 1});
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

/// Removes from a padded term the tests that depend on none of `inner`, and returns them. Where
/// they fail, the term changes nothing, so whole rows of the window can be skipped.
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

constexpr int64_t kMostTapsUnrolled = 11;

/// The reduction axis to unroll: one along which neighbouring lines share their loads, or else the
/// innermost if it is short. Failing both, it is a new axis of one tap.
Expr choose_tap_axis(const Nest& nest, const Expr& line, int lines) {
  constexpr int64_t kLongestWindow = 128;
  const auto extent = [](const Expr& one) {
    return one.extent().as_integer().value_or(kLargestSize);
  };
  for (const Expr& one : std::views::reverse(nest.reduce_axes)) {
    const auto is_shared = [&](const Expr& access) {
      const auto along_line = stride_along(access.operand(0), line);
      const auto along_tap = stride_along(access.operand(0), one);
      return along_line && along_tap && along_tap != Expr(0) &&
             (along_line == along_tap || along_line == 2 * *along_tap);
    };
    if (lines > 1 && extent(one) <= kLongestWindow &&
        std::ranges::any_of(loads_in(nest.term), is_shared))
      return one;
  }
  const Exprs& axes = nest.reduce_axes;
  return !axes.empty() && extent(axes.back()) <= kMostTapsUnrolled ? axes.back() : axis("tap", 1);
}

/// The least and the greatest value of an axis in some part of a nest.
struct AxisRange {
  Expr axis;
  Expr low;
  Expr high;
};

/// A condition under which `guard`, a conjunction of linear comparisons, holds throughout `ranges`.
/// It is false for any other guard.
Expr holds_throughout(const Expr& guard, const std::vector<AxisRange>& ranges) {
  return all_of(map(conjuncts(guard), [&](const Expr& test) {
    if ((!test.is(Kind::Less) && !test.is(Kind::LessEqual)) || test.has_loads() ||
        test.operand(0).type() != DType::Index)
      return boolean(false);
    Substitution worst;
    for (const auto& [one, low, high] : ranges) {
      const auto slope = stride_along(test.operand(1) - test.operand(0), one);
      if (!slope || !slope->is_constant()) return boolean(false);
      worst[one] = slope->bounds().low < 0 ? high : low;
    }
    return substitute(test, worst);
  }));
}

class ColumnTemplate {
 public:
  ColumnTemplate(ScheduleBuilder& builder, Nest nest)
      : builder_(builder),
        b_(builder.b),
        nest_(std::move(nest)),
        widening_(find_widening_instruction(nest_, builder.target)) {
    while (nest_.axes.size() < 2) nest_.axes.insert(nest_.axes.begin(), axis("unit", 1));
    line_ = nest_.axes[nest_.axes.size() - 2];
    column_ = nest_.axes.back();
    width_ = builder.width_for(nest_.is_reduction() ? nest_.term.type() : DType::Float32);
    // The narrow operands fill a vector, so their sums take more than one.
    if (widening_ != nullptr) width_ = builder.target.processor.lanes_of(byte_size(widening_->lhs));
    parameters_ = decide_parameters(builder, nest_, width_);
    if (!nest_.is_reduction()) return;

    const Exprs order =
        concat(concat(take(nest_.axes, nest_.axes.size() - 1), nest_.reduce_axes), {column_});
    tap_ = choose_tap_axis(nest_, line_, parameters_.lines);
    looped_ = filter(nest_.reduce_axes, [&](const Expr& one) { return one != tap_; });
    if (widening_ != nullptr) {
      const ContractionTerm term = contraction_term(nest_.term).value();
      const auto as = [&](DType type, const Operand& operand) {
        return builder.pack_strided_constants(widened(type, operand.view), order);
      };
      inputs_ = {as(widening_->lhs, term.lhs), as(widening_->rhs, term.rhs)};
      return;
    }
    const bool may_skip_padding = !may_multiply_padding_by_infinity(nest_, builder.kernel);
    nest_.term =
        builder.pack_strided_constants(widen_within_guards(open_contraction(nest_.term)), order);
    if (may_skip_padding) row_test_ = hoist_padding_tests(nest_, {line_, column_, tap_});
    inputs_ = {nest_.term};
  }

  void run() {
    const Exprs outer = take(nest_.axes, nest_.axes.size() - 2);
    const Expr tiles = ceil_div(line_.extent(), parameters_.lines);
    const int64_t most = parameters_.tiles;
    const Exprs inner{ceil_div(tiles, most), ceil_div(column_.extent(), parameters_.span)};
    const auto& part = builder_.part;
    const Exprs extents = concat(part ? Exprs{part->count} : extents_of(outer), inner);
    // An order that swaps two axes is its own inverse.
    Integers order = iota(0, std::ssize(extents));
    if (interleaves_rows(builder_, nest_)) std::swap(order[outer.size() - 1], order[outer.size()]);
    builder_.tasks(permute(extents, order), [&](const Exprs& coordinates) {
      const Exprs task = permute(coordinates, order);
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
  /// If the tiles do not divide the lines, the last tile overlaps the one before.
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

  /// A concatenation along the column becomes a loop for each piece, with no tests.
  void emit_map(const Expr& line) {
    std::vector<Nest> pieces = split_at_joins(nest_);
    const bool is_one_task = (column_.extent() <= parameters_.span).is_true();
    if (pieces.empty() || pieces[0].axes.back() == column_ || !is_one_task) pieces = {nest_};
    for (const Nest& piece : pieces) {
      const Expr& column = piece.axes.back();
      builder_.write_contiguous(
          piece, is_one_task ? column.extent() : columns_, [&](const Expr& element) {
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
                     const auto emit = [&](const Exprs& inputs) {
                       emit_reduction(inputs, points, lane);
                       for (const Substitution& point : points) builder_.write(nest_, point);
                     };
                     const Expr left = first_column_ + start;
                     const Expr right = left + (vectors - 1) * width_ +
                                        (lane.is_constant() ? 0 : lane.extent() - 1);
                     const auto [is_inside, unguarded] = find_interior(
                         {{line_, first_line, first_line + lines - 1}, {column_, left, right}});
                     b_.when(is_inside, [&] { emit(unguarded); }, [&] { emit(inputs_); });
                   });
  }

  /// Padding along the column takes a mask for each load. Returns the condition under which a tile
  /// touches no such padding, and the inputs without their tests.
  std::pair<Expr, Exprs> find_interior(std::vector<AxisRange> tile) const {
    for (const Expr& one : nest_.reduce_axes) tile.push_back({one, 0, one.extent() - 1});
    for (const Expr& part : subexpressions(inputs_)) {
      if (!part.is(Kind::Guarded) || !depends_on(part.operand(0), column_)) continue;
      return {substitute(holds_throughout(part.operand(0), tile), at_),
              map(inputs_,
                  [&](const Expr& one) { return substitute(one, {{part, part.operand(1)}}); })};
    }
    return {boolean(false), {}};
  }

  /// Pairs each point with each tap. Pairs that read the same element come together, so that the
  /// element need not stay in a register.
  std::vector<std::pair<size_t, int64_t>> in_order_of_loads(size_t points, int64_t taps) const {
    int64_t stride = 0;
    for (const Expr& access : subexpressions(inputs_)) {
      if (!access.is(Kind::Load)) continue;
      const auto along_line = stride_along(access.operand(0), line_);
      const auto along_tap = stride_along(access.operand(0), tap_);
      if (parameters_.lines > 1 && along_line && along_tap && along_tap != Expr(0))
        stride = std::max(stride, floor_div(*along_line, *along_tap).as_integer().value_or(0));
    }
    std::vector<std::pair<size_t, int64_t>> order;
    for (size_t point = 0; point < points; ++point) {
      for (int64_t tap = 0; tap < taps; ++tap) order.emplace_back(point, tap);
    }
    std::ranges::sort(order, {}, [&](const auto& one) {
      return std::pair((one.first * stride) + one.second, one.first);
    });
    return order;
  }

  /// Emits the reduction for all the points, and binds the result in each.
  void emit_reduction(const Exprs& inputs, std::vector<Substitution>& points, const Expr& lane) {
    const DType type = nest_.term.type();
    const auto slot = [&](size_t point) { return point * width_ + lane; };
    const auto new_totals = [&] {
      const int totals =
          b_.add_buffer("totals", type, points.size() * width_, loop::Buffer::Space::Stack);
      for (size_t p = 0; p < points.size(); ++p)
        b_.store(totals, slot(p), identity(nest_.reducer, type));
      return totals;
    };
    const auto add_taps = [&](int totals, const Exprs& step, const Expr& first, int64_t count) {
      for (const auto& [p, tap] : in_order_of_loads(points.size(), count)) {
        const Substitution at = with(with(points[p], looped_, step), {tap_}, {first + tap});
        const Exprs own = map(inputs, [&](const Expr& one) { return substitute(one, at); });
        const Expr total = b_.load(totals, slot(p));
        b_.store(totals, slot(p),
                 widening_ != nullptr ? b_.dot(*widening_, own[0], own[1], total)
                                      : accumulate(nest_.reducer, total, own[0]));
      }
    };
    constexpr int64_t kTapsOfAChunk = 4;
    const int64_t taps = tap_.extent().bounds().low;
    const int64_t chunks = taps > kMostTapsUnrolled ? taps / kTapsOfAChunk : 0;
    const auto add_terms = [&](int totals, const Exprs& step) {
      b_.when(substitute(row_test_, with(at_, looped_, step)), [&] {
        b_.loop("taps", chunks, [&](const Expr& chunk) {
          add_taps(totals, step, chunk * kTapsOfAChunk, kTapsOfAChunk);
        });
        add_taps(totals, step, chunks * kTapsOfAChunk, taps - (chunks * kTapsOfAChunk));
      });
    };

    const int totals = new_totals();
    if (nest_.reducer != Reducer::Sum || !is_float(type) ||
        (product(extents_of(looped_)) * (chunks + 1)).bounds().high <= kSumBlockTerms) {
      b_.loops(looped_, [&](const Exprs& step) { add_terms(totals, step); });
    } else {
      const Expr& length = looped_.back().extent();
      const Expr blocks = axis("block", ceil_div(length, kSumBlockTerms));
      b_.loops(concat(take(looped_, looped_.size() - 1), {blocks}), [&](Exprs step) {
        const Expr first = step.back() * kSumBlockTerms;
        const int partial = new_totals();
        b_.loop("term", b_.let("terms", clamp(length - first, 0, kSumBlockTerms)),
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
  /// The instruction that adds each product of integers, or null.
  const MatrixInstruction* widening_;
  /// The two operands of that instruction, or else the reduction's term.
  Exprs inputs_;
  Expr line_;
  Expr column_;
  int width_;
  ColumnParameters parameters_;
  /// The reduction's axes: those that are loops, and the one that is unrolled.
  Exprs looped_;
  Expr tap_;
  /// Where this is false, a point of `looped_` lies in padding.
  Expr row_test_ = boolean(true);

  // The task's point of the outer axes, and its span of columns.
  Substitution at_;
  Expr first_column_;
  Expr columns_;
};

}  // namespace

void schedule_columns(ScheduleBuilder& builder, const Nest& nest) {
  ColumnTemplate(builder, nest).run();
}

}  // namespace tenon::cpu
