#include "schedule/cpu/operands.h"

#include "support/ranges.h"

namespace tenon::cpu {

Operands::Operands(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction)
    : builder_(builder),
      b_(builder.b),
      axes_(contraction),
      method_(choose_method(builder, nest, contraction)),
      left_(method_.convert ? staged_.emplace(builder, method_, slot_).rows() : method_.left) {
  const Exprs extents = extents_of(left_.depth);
  const Expr depth = product(extents_of(nest.reduce_axes));
  const Expr exists =
      product(extents) == depth ? boolean(true) : flatten(left_.depth, extents) < depth;
  const Expr element =
      guarded(exists, substitute(method_.right, left_.spelling), real(method_.right.type(), 0));
  const Expr step = axis("step", floor_div(left_.length(), method_.elements) * method_.steps);
  word_ = method_.word(
      [&](const Expr& place) { return substitute(element, {{left_.depth.back(), place}}); }, step);
  left_.depth.back() = step;
  steps_ = steps_of_a_slice();
}

void Operands::stage(const Substitution& row) {
  if (staged_) staged_->fill(row);
}

int Operands::pack(const Exprs& depth, const Expr& element) {
  const Expr columns = axes_.column.extent();
  const Expr panel = axis("panel", ceil_div(columns, tile_->panel_width()));
  const Expr within = axis("within", tile_->panel_width());
  const Expr column = panel * tile_->panel_width() + within;
  return builder_.pack({concat(concat(axes_.batch, {panel}), concat(depth, {within})),
                        guarded(column < columns, substitute(element, {{axes_.column, column}}),
                                real(element.type(), 0))});
}

void Operands::prepare(Tile& tile, int64_t rows) {
  tile_ = &tile;
  if (staged_) left_.buffer = staged_->reserve(rows);
  if (!left_.inside.is_true())
    padding_ = b_.add_padding(left_.fill, left_.length() * method_.elements);
  right_ = pack(left_.depth, word_);
  const auto pack_parameter = [&](const Expr& parameter) {
    if (!parameter.defined() || parameter.is_constant()) return -1;
    return pack(left_.outer(), substitute(parameter, left_.spelling));
  };
  scales_ = pack_parameter(method_.scale);
  zero_points_ = pack_parameter(method_.zero);
}

std::optional<int64_t> Operands::sliceable_extent() const {
  if (method_.settles_runs() || !steps_.is_constant()) return std::nullopt;
  return left_.depth[0].extent().as_integer();
}

void Operands::slice(const Expr& slices) {
  const Expr rest = axis("rest", floor_div(left_.depth[0].extent(), slices.extent()));
  if (left_.depth.size() == 1)
    left_.position = left_.position + slices * rest.extent() * method_.elements * left_.stride;
  left_.respell(0, {slices * rest.extent() + rest}, {rest});
}

void Operands::for_each_run(const std::vector<Substitution>& rows, const Exprs& panels,
                            const Expr& first,
                            const std::function<void(Steps, const Expr&)>& body) {
  const Exprs outer = left_.outer();
  const int width = tile_->panel_width();
  // A layer's depth is short enough to go in one block. A sum over samples or pixels may not be.
  constexpr int64_t kLongestUnblocked = 16 * kTermsOfABlock;
  const bool is_long = is_float(method_.total) && !method_.settles_runs() &&
                       steps_of_a_slice().bounds().high > kLongestUnblocked;
  b_.loops(outer, [&](const Exprs& point) {
    const Expr run = flatten(point, extents_of(outer));
    const Expr done = run * left_.length();
    Steps steps{left_.length(), {}, left_.stride, right_, map(panels, [&](const Expr& panel) {
                  return (panel * steps_ + first + done) * width;
                })};
    for (const Substitution& row : rows) {
      const Substitution at = with(row, outer, point);
      steps.rows.push_back(tile_->row_at(left_.buffer, substitute(left_.position, at),
                                         substitute(left_.inside, at), padding_));
      if (method_.left_word) b_.retype(steps.rows.back(), *method_.left_word);
    }
    const Expr runs = product(extents_of(outer));
    const auto parameters = [&](const Expr& panel) { return (panel * runs + run) * width; };
    for (const int buffer : {scales_, zero_points_}) {
      for (int column = 0; buffer >= 0 && runs != 1 && column < width;
           column += kCacheLine / sizeof(float)) {
        for (const Expr& panel : panels)
          b_.prefetch(buffer, parameters(panel + panels.size()) + column, 2);
      }
    }
    const auto read = [&](int buffer, const Expr& constant, const Expr& column) {
      const int64_t panel = column.bounds().low / width;
      return buffer < 0 ? constant
                        : b_.load(buffer, parameters(panels[panel]) + column - panel * width);
    };
    if (method_.zero.defined()) steps.zero = std::bind_front(read, zero_points_, method_.zero);
    if (method_.settles_runs()) {
      steps.settle = [&](int row, const Expr& column, const Expr& own, const Expr& total) {
        Expr sum = cast(total.type(), own);
        if (staged_) sum = staged_->unstaged(rows[row], run, sum, steps.zero(column));
        return method_.scale.defined() ? mul_add(sum, read(scales_, method_.scale, column), total)
                                       : sum + total;
      };
    }
    if (is_long) steps.done = done;
    body(steps, done);
  });
  if (is_long) tile_->add_blocks(static_cast<int>(rows.size()), steps_of_a_slice());
}

void Operands::redo_in_floats(const Substitution& row, const Exprs& panels, int buffer,
                              const Expr& start) {
  const LeftRows& source = method_.left;
  const Exprs outer = left_.outer();
  const int width = tile_->panel_width();
  const int lanes = builder_.width_for(DType::Float32);
  const auto add_word = [&](const Expr& panel, const Expr& column, const Exprs& point, Expr sum) {
    const Substitution at = with(row, outer, point);
    const Expr run =
        panel * product(extents_of(outer)) + flatten(take(point, outer.size()), extents_of(outer));
    const Expr& step = point.back();
    const auto parameter = [&](int packed, const Expr& constant, int otherwise) {
      if (packed >= 0) return b_.load(packed, run * width + column);
      return constant.defined() ? constant : real(DType::Float32, otherwise);
    };
    const Expr word = b_.load(right_, (run * left_.length() + step) * width + column);
    for (int i = 0; i < method_.elements; ++i) {
      const Expr position =
          substitute(source.position, at) + (step * method_.elements + i) * source.stride;
      const Expr left =
          guarded(substitute(source.inside, at), b_.load(source.buffer, position), source.fill);
      const Expr code = cast(DType::Float32, method_.code_in(word, i));
      const Expr weight =
          (code - parameter(zero_points_, method_.zero, 0)) * parameter(scales_, method_.scale, 1);
      sum = mul_add(left, weight, sum);
    }
    return sum;
  };
  b_.when(staged_.value().has_outlier(row), [&] {
    b_.loops(make_axes("redo", {panels.size(), width / lanes}), [&](const Exprs& at) {
      Expr panel = panels[0];
      for (size_t i = 1; i < panels.size(); ++i) panel = select(equal(at[0], i), panels[i], panel);
      const auto update = [&](const std::function<Expr(const Expr&, const Expr&)>& next) {
        b_.lanes(lanes, lanes, [&](const Expr& lane) {
          const Expr column = at[1] * lanes + lane;
          const Expr slot = start + at[0] * width + column;
          b_.store(buffer, slot, next(column, b_.load(buffer, slot)));
        });
      };
      update([](const Expr&, const Expr&) { return real(DType::Float32, 0); });
      b_.loops(left_.depth, [&](const Exprs& point) {
        update([&](const Expr& column, const Expr& sum) {
          return add_word(panel, column, point, sum);
        });
      });
    });
  });
}

}  // namespace tenon::cpu
