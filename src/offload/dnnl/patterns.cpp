#include "offload/dnnl/dnnl.h"
#include "offload/offload.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"
#include "ops/window.h"
#include "support/ranges.h"

namespace tenon::offload::dnnl {
namespace {

using ops::BinaryFunction;
using ops::UnaryFunction;
using Reason = std::optional<std::string>;
using runtime::dnnl::kMostRank;
using runtime::dnnl::kMostWindowRank;

/// The most post-ops in a match. Each tries both inputs of a sum, so each doubles the backtracking.
constexpr int kLongestTail = 4;
static_assert(kLongestTail <= runtime::dnnl::kMostPostOps);

Pattern with_post_op(const Pattern& x) {
  const auto test = [](const Node& node) { return as_post_op(node).has_value(); };
  const auto commutes = [=](const Node& node) {
    return test(node) && as_post_op(node)->algorithm != Algorithm::Subtract &&
           as_post_op(node)->algorithm != Algorithm::Divide;
  };
  return Pattern::node(test, {{x}}) | Pattern::node(test, {{x, Pattern::any()}}) |
         Pattern::node(commutes, {{Pattern::any(), x}});
}

Reason against_types(const Match& match) {
  for (const Value value : concat(inputs_of(match.nodes), {match.value})) {
    const TensorType& type = match.type(value);
    if (type.dtype != DType::Float32) return text("it takes float32, not {}", type.dtype);
    if (type.shape.size() > kMostRank || contains(type.shape, Expr(0)))
      return text("it takes no tensor of {}", type);
  }
  return std::nullopt;
}

Reason against_tail(const Match& match) {
  const TensorType& head = match.type(match["head"]);
  if (match.type(match.value) != head)
    return text("a post-op would broadcast the result, {}, to {}", head, match.type(match.value));
  for (const Tail& tail : tail_of(match)) {
    if (!tail.operand.defined()) continue;
    if (contains(match.nodes, match.uses->producer(tail.operand)))
      return "a post-op would read an earlier stage of the result";
  }
  return std::nullopt;
}

Reason against_window(const Match& match) {
  const size_t rank = match.type(match.value).shape.size();
  if (rank >= 3 && rank <= 2 + kMostWindowRank) return std::nullopt;
  return text("a window has one to three axes, and the result is {}", match.type(match.value));
}

Reason against_pool(const Match& match) {
  const ops::Pool& pool = match.op_of<ops::Pool>("head");
  if (pool.kind == ops::PoolKind::Sum) return "it has no sum over a window";
  if (pool.kind == ops::PoolKind::PaddedAverage && pool.round_up)
    return "it would count what overhangs the padding";
  for (size_t axis = 0; axis < pool.size.size(); ++axis) {
    const int64_t padding =
        std::max(pool.window.before[axis].bounds().high, pool.window.after[axis].bounds().high);
    if (padding >= pool.size[axis] ||
        (pool.window.dilations[axis] > 1 && (padding > 0 || pool.round_up)))
      return "a window might hold only padding";
  }
  return std::nullopt;
}

Reason against_mean(const Match& match) {
  if (match.op_of<ops::Mean>("head").axes == iota(2, std::ssize(match.type(match.value).shape)))
    return std::nullopt;
  return "it is not over the axes after the channels";
}

Reason against_matmul(const Match& match) {
  const auto is_vector = [&](Value value) { return match.type(value).shape.size() < 2; };
  if (std::ranges::none_of(match.uses->producer(match.value)->inputs, is_vector)) return {};
  return "it takes no vector as a factor";
}

Pattern with_tail(const Pattern& head) {
  Pattern pattern = head.named("head");
  for (int i = 0; i < kLongestTail; ++i) pattern = with_post_op(pattern) | head.named("head");
  return pattern.unless(against_types).unless(against_tail);
}

}  // namespace

std::optional<PostOp> as_post_op(const Node& node) {
  if (const auto* op = node.as<ops::Unary>()) {
    switch (op->function) {
      case UnaryFunction::Relu: return PostOp{Algorithm::Relu};
      case UnaryFunction::LeakyRelu: return PostOp{Algorithm::Relu, op->alpha};
      case UnaryFunction::Abs: return PostOp{Algorithm::Abs};
      case UnaryFunction::Tanh: return PostOp{Algorithm::Tanh};
      case UnaryFunction::Sigmoid: return PostOp{Algorithm::Logistic};
      case UnaryFunction::Swish: return PostOp{Algorithm::Swish, op->alpha};
      case UnaryFunction::HardSigmoid: return PostOp{Algorithm::HardSigmoid, op->alpha, op->beta};
      case UnaryFunction::HardSwish: return PostOp{Algorithm::HardSwish, 1.0 / 6, 0.5};
      case UnaryFunction::Gelu: return PostOp{Algorithm::Gelu};
      case UnaryFunction::GeluTanh: return PostOp{Algorithm::GeluTanh};
      default: return std::nullopt;
    }
  }
  const auto* op = node.as<ops::Binary>();
  if (op == nullptr) return std::nullopt;
  switch (op->function) {
    case BinaryFunction::Add: return PostOp{Algorithm::Add};
    case BinaryFunction::Sub: return PostOp{Algorithm::Subtract};
    case BinaryFunction::Mul: return PostOp{Algorithm::Multiply};
    case BinaryFunction::Div: return PostOp{Algorithm::Divide};
    case BinaryFunction::Max: return PostOp{Algorithm::Max};
    case BinaryFunction::Min: return PostOp{Algorithm::Min};
    default: return std::nullopt;
  }
}

std::vector<Tail> tail_of(const Match& match) {
  std::vector<Tail> tail;
  Value last = match["head"];
  for (const Node* node : drop(match.nodes, 1)) {
    const Values& inputs = node->inputs;
    tail.push_back({node, inputs.size() == 1 ? Value() : inputs[inputs[0] == last ? 1 : 0]});
    last = node->outputs[0];
  }
  return tail;
}

Backend backend() {
  const Pattern pool =
      Pattern::node([](const Node& node) { return node.as<ops::Pool>() != nullptr; }, {});
  const Pattern mean = Pattern::op("mean", {}).unless(against_mean);
  return {"dnnl",
          {{"conv", with_tail(Pattern::op("conv", {}).unless(against_window))},
           {"matmul", with_tail(Pattern::op("matmul", {}).unless(against_matmul))},
           {"pool", with_tail((pool.unless(against_pool) | mean).unless(against_window))}},
          [](Region& region) { return Code{"tenon_run_dnnl", {plan_for(region)}}; },
          [](const auto&) { return Linkage{.embedded = "dnnl.a", .check = "tenon_dnnl_check"}; }};
}

}  // namespace tenon::offload::dnnl
