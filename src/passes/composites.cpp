#include <cmath>
#include <numbers>

#include "graph/pattern.h"
#include "graph/rewrite.h"
#include "ops/binary_logarithm.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using ops::BinaryFunction;
using ops::UnaryFunction;

template <typename T>
Pattern op(std::vector<Pattern> inputs, const std::function<bool(const T&)>& test = {}) {
  return Pattern::node(
      [test](const Node& node) {
        return node.as<T>() != nullptr && (!test || test(*node.as<T>()));
      },
      std::move(inputs));
}

Pattern call(UnaryFunction function, const Pattern& x) {
  return op<ops::Unary>({x}, [=](const ops::Unary& found) { return found.function == function; });
}

Pattern call(BinaryFunction function, const Pattern& x, const Pattern& y) {
  return op<ops::Binary>({x, y},
                         [=](const ops::Binary& found) { return found.function == function; });
}

Pattern reduce(Reducer reducer, const Pattern& x) {
  return op<ops::Reduce>({x}, [=](const ops::Reduce& found) { return found.reducer == reducer; });
}

Pattern either_order(BinaryFunction function, const Pattern& x, const Pattern& y) {
  return call(function, x, y) | call(function, y, x);
}

Pattern operator+(const Pattern& x, const Pattern& y) {
  return either_order(BinaryFunction::Add, x, y);
}
Pattern operator*(const Pattern& x, const Pattern& y) {
  return either_order(BinaryFunction::Mul, x, y);
}
Pattern operator-(const Pattern& x, const Pattern& y) { return call(BinaryFunction::Sub, x, y); }

Pattern operator/(const Pattern& x, const Pattern& y) {
  return call(BinaryFunction::Div, x, y) | x * call(UnaryFunction::Reciprocal, y);
}

Pattern power(const Pattern& x, int exponent) {
  return call(BinaryFunction::Pow, x, Pattern::near(exponent));
}

/// x * (1 + curve) / 2, however it is bracketed.
Pattern gated(const Pattern& x, const Pattern& curve) {
  const Pattern gate = curve + Pattern::near(1);
  const Pattern half = Pattern::near(0.5);
  return (x * gate) * half | (x * half) * gate | x * (gate * half);
}

/// If `pattern` matches, the operator that `replace` gives, if any, is applied to its capture "x".
struct Rule {
  Pattern pattern;
  std::function<std::optional<Op>(const Match&)> replace;
};

Rule gelu(const Pattern& x) {
  const Pattern scaled =
      x / Pattern::near(std::numbers::sqrt2) | x * Pattern::near(1 / std::numbers::sqrt2);
  return {gated(x, call(UnaryFunction::Erf, scaled)),
          [](const Match&) { return ops::Unary{UnaryFunction::Gelu}; }};
}

Rule gelu_tanh(const Pattern& x) {
  const Pattern cube = power(x, 3) | x * (x * x);
  const Pattern inner =
      (x + cube * Pattern::near(0.044715)) * Pattern::near(std::sqrt(2 / std::numbers::pi));
  return {gated(x, call(UnaryFunction::Tanh, inner)),
          [](const Match&) { return ops::Unary{UnaryFunction::GeluTanh}; }};
}

Rule layer_norm(const Pattern& x) {
  const Pattern centred = x - op<ops::Mean>({x}).named("mean");
  const Pattern variance = op<ops::Mean>({power(centred, 2) | centred * centred}).named("variance");
  return {centred / call(UnaryFunction::Sqrt, variance + Pattern::any("epsilon")),
          [](const Match& match) -> std::optional<Op> {
            const Integers& axes = match.op_of<ops::Mean>("mean").axes;
            const auto epsilon = scalar_value(*match.uses, match["epsilon"]);
            if (!epsilon || axes != match.op_of<ops::Mean>("variance").axes) return std::nullopt;
            return ops::LayerNorm{axes, *epsilon};
          }};
}

Rule softmax(const Pattern& x) {
  const Pattern powers = call(UnaryFunction::Exp, x - reduce(Reducer::Max, x).named("max"));
  return {powers / reduce(Reducer::Sum, powers).named("sum"),
          [](const Match& match) -> std::optional<Op> {
            const Integers& axes = match.op_of<ops::Reduce>("max").axes;
            if (axes != match.op_of<ops::Reduce>("sum").axes) return std::nullopt;
            return ops::Softmax{axes};
          }};
}

/// ONNX has no log2. Computed as log(x) / log(2), its floor would be one too low at some powers
/// of 2.
Rule binary_logarithm(const Pattern& x) {
  const Pattern natural = call(UnaryFunction::Log, x);
  return {natural / Pattern::near(std::numbers::ln2) | natural * Pattern::near(std::numbers::log2e),
          [](const Match& match) -> std::optional<Op> {
            if (match.type(match["x"]).dtype != DType::Float32) return std::nullopt;
            return ops::BinaryLogarithm{};
          }};
}

/// Exporters write a group norm as an instance norm of a reshaped tensor.
std::optional<Values> group_norm(Rewriter& rewriter, const Node& node, const ops::LayerNorm& norm) {
  const Node* reshape = rewriter.old_uses().producer(node.inputs[0]);
  if (reshape == nullptr || reshape->as<ops::Reshape>() == nullptr) return std::nullopt;
  Builder& b = rewriter.builder();
  const Value x = rewriter[reshape->inputs[0]];
  const Shape grouped = b.shape(rewriter[node.inputs[0]]);
  if (b.rank(x) < 3 || grouped.size() < 3 || norm.axes != iota(2, std::ssize(grouped)) ||
      grouped[0] != b.shape(x)[0])
    return std::nullopt;
  const int64_t groups = grouped[1].as_integer().value_or(0);
  // With a group for each channel, it may as well be a layer norm of merged heads.
  if (groups < 1 || b.shape(x)[1].as_integer().value_or(0) <= groups ||
      floor_mod(b.shape(x)[1], groups) != 0)
    return std::nullopt;
  return b.apply(ops::Reshape{grouped}, {b(ops::GroupNorm{groups, norm.epsilon}, {x})});
}

}  // namespace

Graph recognize_composites(const Graph& graph) {
  const Pattern x = Pattern::any("x");
  const std::vector<Rule> rules{gelu(x), gelu_tanh(x), layer_norm(x), softmax(x),
                                binary_logarithm(x)};
  return Rewriter::run(graph, [&](Rewriter& rewriter, const Node& node) -> std::optional<Values> {
    if (const auto* norm = node.as<ops::LayerNorm>()) return group_norm(rewriter, node, *norm);
    if (node.as<ops::Binary>() == nullptr) return std::nullopt;
    for (const Rule& rule : rules) {
      const auto match = rule.pattern.match(rewriter.old_uses(), node.outputs[0]);
      // A constant with one element may still add axes by broadcasting.
      if (!match || graph.type((*match)["x"]) != graph.type(node.outputs[0])) continue;
      if (const auto replacement = rule.replace(*match)) {
        return rewriter.builder().apply(*replacement, {rewriter[(*match)["x"]]});
      }
    }
    return std::nullopt;
  });
}

}  // namespace tenon
