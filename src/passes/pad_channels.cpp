// Tensor cores are fed by chunks of eight 16-bit floats. An image has three channels, so the first
// convolution of a network would gather its windows an element at a time. This pass copies such an
// input, with its channels last and padded with zeros, and pads the weights to match.

#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

constexpr int64_t kChunk = 8;
/// A smaller window does not repay the copy.
constexpr int64_t kFewestTaps = 9;

/// The axis of the load that is just a reduction axis, and whose size no chunk divides.
std::optional<size_t> find_channels(const Editor& editor, const Formula& formula,
                                    const Expr& view) {
  const Expr access = viewed_load(view);
  const Shape& shape = editor.type(access).shape;
  for (size_t i = 0; i < shape.size() && access.operands().size() == shape.size(); ++i) {
    const Expr& channel = access.operand(i);
    const auto is_channel = [&](const Expr& index) { return depends_on(index, channel); };
    if (!contains(formula.reduce_axes, channel) || channel.extent() != shape[i] ||
        is_channel(guard_of(view)) || std::ranges::count_if(access.operands(), is_channel) > 1)
      continue;
    const int64_t count = shape[i].as_integer().value_or(0);
    if (count % kChunk != 0 &&
        product(extents_of(formula.reduce_axes)).bounds().low >= kFewestTaps * count)
      return i;
  }
  return std::nullopt;
}

std::optional<Formula> pad_product(Editor& editor, Formula formula, bool may_round) {
  auto term = formula.contraction();
  if (!term || formula.body.type() != DType::Float32) return std::nullopt;
  if (editor.is_fixed(term->lhs.view)) std::swap(term->lhs, term->rhs);
  Expr& data = term->lhs.view;
  Expr& weights = term->rhs.view;
  const auto suits = [&](const Operand& one) {
    return (one.is_widened() && is_16_bit_float(one.view.type())) || (one.is_plain() && may_round);
  };
  const Exprs weight_axes = axes_of(weights, concat(formula.axes, formula.reduce_axes));
  const auto is_column = [&](const Expr& one) { return !depends_on(data, one); };
  if (!suits(term->lhs) || !suits(term->rhs) || !editor.is_fixed(Formula{weight_axes, weights}) ||
      std::ranges::none_of(axes_of(weights, formula.axes), is_column))
    return std::nullopt;
  const auto along = find_channels(editor, formula, data);
  // A padding that is not zero would meet the new weights too.
  if (!along || fill_of(data) != integer(data.type(), 0)) return std::nullopt;
  const Expr access = viewed_load(data);
  const Expr& channel = access.operand(*along);
  const Expr padded = axis("channel", ceil_div(channel.extent(), kChunk) * kChunk);
  const auto padded_last = [&](Exprs all, const Expr& own) {
    std::erase(all, own);
    return concat(all, {padded});
  };
  const auto with_zeros = [&](const Exprs& axes, const Expr& own, const Expr& element) {
    return Formula{padded_last(axes, own),
                   guarded(padded < own.extent(), substitute(element, {{own, padded}}),
                           integer(element.type(), 0))};
  };
  const Exprs axes = make_axes("i", editor.type(access).shape);
  const Expr copy =
      editor.add(with_zeros(axes, axes[*along], load(access.type(), access.source(), axes)));
  data = guarded(guard_of(data),
                 load(copy.type(), copy.source(), padded_last(access.operands(), channel)),
                 fill_of(data));
  const Formula longer = with_zeros(weight_axes, channel, weights);
  weights = editor.add(editor.evaluate(longer), longer.axes);
  formula.reduce_axes = padded_last(formula.reduce_axes, channel);
  formula.body = term->expr();
  return formula;
}

}  // namespace

Graph pad_channels(Graph graph, ConstantCache& constant_cache, bool may_round) {
  return Editor::run(std::move(graph), constant_cache, [&](Editor& editor, const Formula& formula) {
    return pad_product(editor, formula, may_round);
  });
}

}  // namespace tenon
