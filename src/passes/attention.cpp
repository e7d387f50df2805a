// Replaces attention with the primitive of `graph/attention.h`, and with formulas that join
// its parts. Those keep the model's own shift and gain, and so its treatment of attention sinks and
// of a query that sees no key.

#include "graph/attention.h"

#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "passes/attention_match.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

class AttentionBuilder {
 public:
  AttentionBuilder(Editor& editor, const Formula& formula, AttentionMatch match, bool is_for_gpu)
      : editor_(editor), formula_(formula), match_(std::move(match)), is_for_gpu_(is_for_gpu) {
    Exprs axes = moving_axes(formula.axes);
    std::erase(axes, match_.value_axis);
    for (const Expr& one : split_shared_heads(axes)) {
      const bool is_group = depends_on(match_.key_element, one) || depends_on(match_.value, one);
      const bool is_head = one.extent().is_constant() && !depends_on(match_.first, one) &&
                           !depends_on(match_.end, one);
      (is_group ? groups_ : is_head ? heads_ : rows_).push_back(one);
    }
    rows_ = concat(rows_, heads_);
  }

  bool is_possible() const {
    // A GPU's group holds some rows of each operand in shared memory.
    const int64_t widest = is_for_gpu_ ? 256 : 1024;
    const auto fits = [&](const Expr& one) {
      const int64_t width = one.extent().as_integer().value_or(0);
      return width > 0 && width <= widest && width % Attention::kWidthStep == 0;
    };
    return fits(match_.element) && fits(match_.value_axis) && product(extents_of(heads_)) != 0 &&
           (is_for_gpu_ || beats_a_chain());
  }

  Formula build() {
    const Operand keys = in_place(match_.key_element, match_.element);
    const Operand values = in_place(match_.value, match_.value_axis);
    const Exprs all_rows = concat(groups_, rows_);
    const auto as_key = [&](const Expr& bound) {
      return cast(DType::Int32, clamp(bound, 0, min(match_.key.extent(), INT32_MAX)));
    };
    Values inputs{
        {editor_
             .add({concat(all_rows, {match_.element}),
                   is_for_gpu_ ? as_stored(match_.query) : match_.query})
             .source()},
        keys.tensor,
        values.tensor,
        add_pairs(groups_, cast(DType::Int64, keys.origin), cast(DType::Int64, values.origin)),
        add_pairs(all_rows, as_key(match_.first), as_key(match_.end))};
    const Expr group = variable("group", DType::Index, {0, kLargestSize});
    const Expr key = variable("key", DType::Index, {0, kLargestSize});
    const Expr row = variable("row", DType::Index, {0, kLargestSize});
    const Expr score = rewrite_loads(own_score(), [&](const Expr& access) {
      if (!contains(drop(inputs, Attention::InputCount), Value{access.source()}))
        inputs.push_back({access.source()});
      const auto position =
          std::find(inputs.begin() + Attention::InputCount, inputs.end(), Value{access.source()});
      return load(access.type(), static_cast<int>(position - inputs.begin()),
                  {flat_position(access)});
    });
    const Attention attention{
        .groups = product(extents_of(groups_)),
        .rows = product(extents_of(rows_)),
        .heads = product(extents_of(heads_)).bounds().low,
        .keys = match_.key.extent(),
        .width = match_.element.extent().bounds().low,
        .value_width = match_.value_axis.extent().bounds().low,
        .key_stride = keys.stride,
        .value_stride = values.stride,
        .score = substitute(
            score, concat(all_rows, {match_.key}),
            concat(concat(unflatten(group, extents_of(groups_)), unflatten(row, extents_of(rows_))),
                   {key})),
        .product = product_,
        .group = group,
        .key = key,
        .row = row};
    return join_parts(attention, editor_.add(attention.primitive(), inputs));
  }

 private:
  /// A score that reads something else for each row, such as a bias, needs a gather. That pays
  /// only where data decides which keys come first, as among packed tokens.
  bool beats_a_chain() const {
    constexpr int64_t kFewestKeys = 256;
    return !match_.visible.empty() && match_.key.extent().bounds().high >= kFewestKeys &&
           (!depends_on_any(own_score(), rows_) || match_.first.has_loads());
  }

  /// Keys or values whose rows are contiguous.
  struct Operand {
    Value tensor;
    Expr origin;
    Expr stride;
  };

  /// Splits each axis that the keys divide by a constant, as grouped-query attention does its
  /// heads.
  Exprs split_shared_heads(const Exprs& axes) {
    Exprs result;
    for (const Expr& one : axes) {
      const Exprs divisions = filter(subexpressions({match_.key_element}), [&](const Expr& part) {
        return part.is(Kind::FloorDiv) && part.operand(0) == one &&
               part.operand(1).as_integer() > 1 && floor_mod(one.extent(), part.operand(1)) == 0;
      });
      if (divisions.empty()) {
        result.push_back(one);
        continue;
      }
      const Expr& size = divisions[0].operand(1);
      const Exprs parts = make_axes("h", {floor_div(one.extent(), size), size});
      const Expr whole = flatten(positions_of(parts), extents_of(parts));
      AttentionMatch& m = match_;
      for (Expr* expr : {&m.query, &m.key_element, &m.value, &m.product, &m.score, &m.first, &m.end,
                         &m.largest, &m.total, &m.shift, &m.gain})
        *expr = substitute(*expr, {{one, whole}});
      for (Expr& test : m.visible) test = substitute(test, {{one, whole}});
      joined_[parts[0]] = floor_div(one, size);
      joined_[parts[1]] = floor_mod(one, size);
      result = concat(result, moving_axes(parts));
    }
    return result;
  }

  Expr own_score() const { return substitute(match_.score, {{match_.product, product_}}); }

  /// A 16-bit float, if the number is just that one widened.
  static Expr as_stored(const Expr& number) {
    return number.is(Kind::Cast) && is_16_bit_float(number.operand(0).type()) ? number.operand(0)
                                                                              : number;
  }

  Expr flat_position(const Expr& access) const {
    return flatten(access.operands(), editor_.type(access).shape);
  }

  /// Reads an operand where it lies if it can, and otherwise from a copy of all its keys.
  Operand in_place(const Expr& for_any_key, const Expr& element) {
    const Expr number = substitute(for_any_key, match_.visible, match_.truths);
    const Expr access =
        number.is(Kind::Cast) && is_real(number.operand(0).type()) ? number.operand(0) : number;
    if (access.is(Kind::Load)) {
      const Expr position = flat_position(access);
      const auto stride = match_.key.extent() == 1 ? Expr(0) : stride_along(position, match_.key);
      const Expr origin = substitute(position, {match_.key, element}, {0, 0});
      const auto is_aligned = [&](const Expr& one) {
        return !is_for_gpu_ || floor_mod(one, Attention::kWidthStep) == 0;
      };
      if (stride && !stride->has_loads() && !depends_on_any(*stride, concat(groups_, {element})) &&
          stride_along(position, element) == Expr(1) && is_aligned(origin) && is_aligned(*stride))
        return {{access.source()}, origin, *stride};
    }
    return in_place(editor_.add({concat(groups_, {match_.key, element}), as_stored(for_any_key)}),
                    element);
  }

  Value add_pairs(const Exprs& axes, const Expr& first, const Expr& second) {
    const Expr side = axis("side", 2);
    return {editor_.add({concat(axes, {side}), select(equal(side, 0), first, second)}).source()};
  }

  Formula join_parts(const Attention& attention, Value result) {
    const Exprs axes = concat(groups_, rows_);
    // With just one part, all that follows is maps, which inlining makes one.
    const Expr each_part = axis("part", attention.parts());
    const Exprs parts = moving_axes({each_part});
    const Expr part = positions_of({each_part})[0];
    const auto read = [&](const Expr& element) {
      return load(DType::Float32, result.id,
                  {flatten(groups_, extents_of(groups_)), flatten(rows_, extents_of(rows_)), part,
                   element});
    };
    const Expr own_largest = read(attention.value_width);
    Substitution found{{match_.largest, editor_.add({axes, own_largest, parts, Reducer::Max})}};
    const Expr factor =
        editor_.add({concat(axes, parts), exp(own_largest - substitute(match_.shift, found))});
    found[match_.total] = editor_.add({axes, factor * read(attention.value_width + 1), parts});
    const Expr weight =
        editor_.add({concat(axes, parts),
                     select(0 < match_.key.extent(), factor * substitute(match_.gain, found), 0)});
    return {formula_.axes, substitute(weight * read(match_.value_axis), joined_), parts};
  }

  Editor& editor_;
  const Formula& formula_;
  AttentionMatch match_;
  bool is_for_gpu_;
  const Expr product_ = variable("product", DType::Float32);
  /// The axes of the groups and of the rows. The rows' last are the heads of one token.
  Exprs groups_;
  Exprs rows_;
  Exprs heads_;
  /// The parts of each axis that was split, in terms of that axis.
  Substitution joined_;
};

}  // namespace

Graph recognize_attention(Graph graph, ConstantCache& constant_cache, bool is_for_gpu) {
  return Editor::run(std::move(graph), constant_cache,
                     [&](Editor& editor, const Formula& formula) -> std::optional<Formula> {
                       auto match = match_attention(editor, formula, {.rounding = is_for_gpu});
                       if (!match) return std::nullopt;
                       AttentionBuilder builder(editor, formula, std::move(*match), is_for_gpu);
                       return builder.is_possible() ? std::optional(builder.build()) : std::nullopt;
                     });
}

}  // namespace tenon
