#include "schedule/cpu/operands.h"

#include "expr/instruction.h"
#include "support/ranges.h"

namespace tenon::cpu {

Operands::Operands(Sketch& sketch, const Nest& nest, const Contraction& contraction)
    : sketch_(sketch),
      b_(sketch.b),

      axes_(contraction),
      method_(choose_method(sketch, nest, contraction)),
      left_(method_.convert ? staged_.emplace(sketch, method_, slot_).rows() : method_.left),
      element_(axis("element", method_.elements)),
      exists_(flatten(left_.depth, extents_of(left_.depth)) <
              product(extents_of(nest.reduce_axes))) {
  if (product(extents_of(left_.depth)) == product(extents_of(nest.reduce_axes)))
    exists_ = boolean(true);
  if (method_.elements > 1) {
    const Expr word = axis("word", floor_div(left_.length(), method_.elements));
    const Expr place = word * method_.elements + element_;
    exists_ = substitute(exists_, {{left_.depth.back(), place}});
    left_.respell(left_.depth.size() - 1, {place}, {word});
  }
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
  return sketch_.pack({concat(concat(axes_.batch, {panel}), concat(depth, {within})),
                       guarded(column < columns, substitute(element, {{axes_.column, column}}),
                               real(element.type(), 0))});
}

void Operands::prepare(Tile& tile, int64_t rows) {
  tile_ = &tile;
  if (staged_) left_.buffer = staged_->reserve(rows);
  if (!left_.inside.is_true())
    padding_ = b_.add_padding(left_.fill, left_.length() * method_.elements);
  const Expr element =
      guarded(exists_, substitute(method_.right, left_.spelling), real(method_.right.type(), 0));
  right_ = pack(left_.depth, method_.join(map(iota(0, method_.elements), [&](int64_t i) {
    return substitute(element, {{element_, i}});
  })));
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
      if (method_.reads_words) b_.retype(steps.rows.back(), DType::UInt32);
    }
    if (method_.settles_runs()) {
      steps.settle = [&](int row, const Expr& column, const Expr& sum, const Expr& total) {
        const int64_t panel = column.bounds().low / width;
        const Expr parameter =
            (panels[panel] * product(extents_of(outer)) + run - panel) * width + column;
        return settle(rows[row], run, parameter, sum, total);
      };
    }
    body(steps, done);
  });
}

/// `parameter` is the position of the run's scale and zero point.
Expr Operands::settle(const Substitution& row, const Expr& run, const Expr& parameter, Expr sum,
                      const Expr& total) const {
  constexpr int64_t kOnes = 0x01010101;
  if (method_.sums_bytes)
    return apply(Instruction::DotSmallQuads, total.type(),
                 {sum, integer(sum.type(), kOnes), total});
  const auto read = [&](int buffer, const Expr& constant) {
    return buffer < 0 ? constant : b_.load(buffer, parameter);
  };
  if (staged_ && method_.zero.defined())
    sum = mul_add(-read(zero_points_, method_.zero), staged_->sum(row, run), sum);
  return method_.scale.defined() ? mul_add(sum, read(scales_, method_.scale), total) : sum + total;
}

}  // namespace tenon::cpu
