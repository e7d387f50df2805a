#include "import/onnx/converters.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/operands.h"
#include "ops/reduction.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

Value total(Builder& b, Value x) {
  return b(ops::Reshape{{}}, {b(ops::Reduce{Reducer::Sum, iota(0, b.rank(x))}, {x})});
}

/// Input 1 holds the labels, and input 2 may hold a weight for each class.
Value likelihood_loss(Call& call, Value log_probabilities) {
  Builder& b = call.b;
  const DType type = ops::common_type(b, {log_probabilities}, ops::Domain::Float);
  ops::require_rank_at_least(b, log_probabilities, 2);
  const Shape from = b.shape(log_probabilities);
  const Shape shape = concat(take(from, 1), drop(from, 2));
  const Expr& classes = from[1];
  const Value labels = call.input(1);
  ops::common_type(b, {labels}, ops::Domain::Integer);
  ops::expect_shape(b, labels, shape, "the labels");
  if (call.has_input(2)) {
    ops::common_type(b, {log_probabilities, call.input(2)});
    ops::expect_shape(b, call.input(2), {classes}, "the weights");
  }

  const Expr ignored =
      call.has("ignore_index") ? integer(DType::Int64, call.integer("ignore_index")) : Expr();
  const auto is_ignored = [&](const Exprs& at) {
    return ignored.defined() ? equal(cast(DType::Int64, b.load(labels, at)), ignored)
                             : boolean(false);
  };
  const auto label = [&](const Exprs& at) {
    return ops::clamped_index(b.load(labels, at), -1, classes);
  };
  b.require_everywhere(
      shape, [&](const Exprs& at) { return is_ignored(at) | in_range(label(at), classes); },
      Message("a label is out of range for {} classes", classes));

  const auto where_counted = [&](const Builder::Body& element) {
    return b.compute(shape, [&](const Exprs& at) {
      return guarded(in_range(label(at), classes) & !is_ignored(at), element(at), real(type, 0));
    });
  };
  const auto weight = [&](const Exprs& at) {
    return call.has_input(2) ? b.load(call.input(2), {label(at)}) : real(type, 1);
  };
  const Value losses = where_counted([&](const Exprs& at) {
    return -b.load(log_probabilities, concat({at[0], label(at)}, drop(at, 1))) * weight(at);
  });

  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const Value sum = total(b, losses);
  return reduction == "sum" ? sum : ops::div(b, sum, total(b, where_counted(weight)));
}

Values softmax_cross_entropy(Call& call) {
  ops::require_rank_at_least(call.b, call.input(0), 2);
  const Value log_probabilities = call.b(ops::Softmax{{1}, true}, {call.input(0)});
  return {likelihood_loss(call, log_probabilities), log_probabilities};
}

}  // namespace

Converters loss_converters() {
  return {
      {"NegativeLogLikelihoodLoss", 3,
       [](Call& call) { return likelihood_loss(call, call.input(0)); }},
      {"SoftmaxCrossEntropyLoss", 3, softmax_cross_entropy},
  };
}

}  // namespace tenon::onnx
