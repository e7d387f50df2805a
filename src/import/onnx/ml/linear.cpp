// The linear models and support vector machines of `ai.onnx.ml`.

#include "import/onnx/converters.h"
#include "import/onnx/ml/common.h"
#include "ops/broadcast.h"
#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "support/error.h"

namespace tenon::onnx {
namespace ml {
namespace {

constexpr DType kReal = DType::Float32;

/// The attribute as a matrix of `count` rows, each as wide as those of `x`.
Value rows_like(Call& call, std::string_view attribute, int64_t count, Value x) {
  Builder& b = call.b;
  const Reals elements = call.reals(attribute);
  if (count < 1 || std::ssize(elements) % count != 0)
    model_error("{} has {} elements, which are not {} rows", attribute, elements.size(), count);
  const int64_t width = std::ssize(elements) / count;
  b.require(equal(b.shape(x)[1], width),
            Message("it takes {} features, not {}", width, b.shape(x)[1]));
  return table(b, kReal, {count, width}, elements);
}

/// The product of each row of `x` with each of `rows`.
Value dot_products(Builder& b, Value x, Value rows) {
  return b(ops::MatMul{}, {x, b(ops::Transpose{{1, 0}}, {rows})});
}

Value vector_attribute(Call& call, std::string_view attribute, int64_t count) {
  const Reals elements = call.reals(attribute);
  if (std::ssize(elements) != count)
    model_error("{} has {} elements, not {}", attribute, elements.size(), count);
  return table(call.b, kReal, {count}, elements);
}

Value linear_scores(Call& call, int64_t count) {
  const Value x = feature_rows(call);
  const Value scores = dot_products(call.b, x, rows_like(call, "coefficients", count, x));
  if (call.reals("intercepts", {}).empty()) return scores;
  return ops::add(call.b, scores, vector_attribute(call, "intercepts", count));
}

Value linear_regressor(Call& call) {
  return transformed(call.b, linear_scores(call, call.integer("targets", 1)), post_transform(call));
}

Items linear_classifier(Call& call) {
  Builder& b = call.b;
  call.integer("multi_class", 0);  // It says how the model was trained.
  const Item labels = class_labels(call, "classlabels_ints");
  const Transform transform = post_transform(call);
  const int64_t classes = b.as_constant(labels.tensor)->size();
  if (classes == 2 && call.reals("intercepts", {}).size() == 1)
    unsupported("one score for two classes has no agreed meaning; give each class coefficients");
  if (classes < 2) model_error("it needs two classes or more");
  const Value scores = linear_scores(call, classes);
  return {labels_at(b, labels, best_classes(b, scores)), transformed(b, scores, transform)};
}

/// The kernel function of each row of `x` with each of `count` support vectors.
Value kernel_values(Call& call, Value x, int64_t count) {
  Builder& b = call.b;
  const Value vectors = rows_like(call, "support_vectors", count, x);
  const std::string_view kind = call.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  const Reals parameters = call.reals("kernel_params", {0, 0, 0});
  if (parameters.size() != 3) model_error("kernel_params must hold gamma, coef0 and the degree");
  const Expr gamma = real(kReal, parameters[0]);
  if (kind == "RBF") {
    // Expanding the square into products would cancel for features that are far from 0.
    const Value columns = b(ops::Transpose{{1, 0}}, {vectors});
    const Value distances = b.reduce(Reducer::Sum, {b.shape(x)[0], count}, {b.shape(x)[1]},
                                     [&](const Exprs& at, const Exprs& k) {
                                       const Expr difference = b.load(x, {at[0], k[0]}) -
                                                               b.load(columns, {k[0], at[1]});
                                       return difference * difference;
                                     });
    return ops::map_elements(b, {distances}, [&](const Exprs& d) { return exp(-gamma * d[0]); });
  }
  const Value products = dot_products(b, x, vectors);
  if (kind == "LINEAR") return products;
  const Value affine = ops::map_elements(
      b, {products}, [&](const Exprs& p) { return gamma * p[0] + real(kReal, parameters[1]); });
  if (kind == "SIGMOID") return apply(b, ops::UnaryFunction::Tanh, affine);
  return apply(b, ops::BinaryFunction::Pow, affine, ops::number(b, affine, parameters[2]));
}

Value svm_regressor(Call& call) {
  Builder& b = call.b;
  Value x = feature_rows(call);
  if (const int64_t count = call.integer("n_supports", 0); count > 0) {
    x = kernel_values(call, x, count);
  } else {
    call.choice("kernel_type", {"LINEAR"});
    call.reals("kernel_params", {});
    call.reals("support_vectors", {});
  }
  const Value score = ops::add(b, dot_products(b, x, rows_like(call, "coefficients", 1, x)),
                               vector_attribute(call, "rho", 1));
  call.choice("post_transform", {"NONE"});
  if (!call.flag("one_class")) return score;
  return ops::map_elements(
      b, {score}, [](const Exprs& s) { return select(s[0] > 0, real(kReal, 1), real(kReal, -1)); });
}

/// libsvm's classifier, which has a decision function for each pair of classes.
class OneVersusOne {
 public:
  explicit OneVersusOne(Call& call)
      : call_(call),
        b_(call.b),
        labels_(class_labels(call, "classlabels_ints")),
        classes_(b_.as_constant(labels_.tensor)->size()),
        pairs_(classes_ * (classes_ - 1) / 2) {}

  Items build() {
    const Value decisions = decide();
    rows_ = b_.shape(decisions)[0];
    const Value votes = b_.reduce(
        Reducer::Sum, {rows_, classes_}, {classes_}, [&](const Exprs& at, const Exprs& other) {
          const Expr is_first = b_.load(decisions, {at[0], pair_of(at[1], other[0])}) > 0;
          return cast(kReal, select(is_first, at[1]<other[0], at[1]> other[0]));
        });
    const Item label = labels_at(b_, labels_, best_classes(b_, votes));
    const Transform transform = post_transform(call_);
    call_.reals("prob_b", {});
    if (!call_.reals("prob_a", {}).empty())
      return {label, transformed(b_, probabilities(decisions), transform)};
    if (classes_ > 2) return {label, transformed(b_, decisions, transform)};
    call_.choice("post_transform", {"NONE"});
    return {label, binary_outputs(b_, labels_, decisions, transform, false)[1]};
  }

 private:
  /// The number of the pair of two classes. It is in range even if they are the same.
  Expr pair_of(const Expr& one, const Expr& other) const {
    const Expr low = min(one, other);
    const Expr earlier = floor_div(low * (2 * classes_ - 1 - low), 2);
    return clamp(earlier + max(one, other) - low - 1, 0, pairs_ - 1);
  }

  /// For each row and pair, a margin that is positive for the pair's first class.
  Value decide() {
    const Integers counts = call_.integers("vectors_per_class", {});
    if (counts.empty()) unsupported("it has no support vectors; export it as a LinearClassifier");
    const Reals coefficients = call_.reals("coefficients");
    Integers starts{0};
    for (const int64_t count : counts) {
      if (count < 0 || count > std::ssize(coefficients)) model_error("a count is {}", count);
      starts.push_back(starts.back() + count);
    }
    const int64_t vectors = starts.back();
    if (std::ssize(counts) != classes_ || classes_ < 2 ||
        std::ssize(coefficients) != (classes_ - 1) * vectors)
      model_error("its coefficients do not fit {} classes and {} vectors", classes_, vectors);
    const Value offsets = vector_attribute(call_, "rho", pairs_);
    const Value kernels = kernel_values(call_, feature_rows(call_), vectors);

    // Each class's vectors have a row of coefficients for each other class.
    const Value all = table(b_, kReal, {classes_ - 1, vectors}, coefficients);
    const Values parts = map(iota(0, classes_), [&](int64_t own) {
      const auto own_columns = [&](Value x) {
        return ops::slice_axis(b_, x, 1, starts[own], counts[own]);
      };
      return dot_products(b_, own_columns(kernels), own_columns(all));
    });
    const Value sums = b_(ops::Concat{1}, parts);
    Integers columns;
    for (int64_t i = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j)
        columns.insert(columns.end(), {i * (classes_ - 1) + j - 1, j * (classes_ - 1) + i});
    }
    const Value sides = table(b_, DType::Int32, {pairs_, 2}, columns);
    return b_.compute({b_.shape(sums)[0], pairs_}, [&](const Exprs& at) {
      const auto side = [&](int64_t which) {
        return b_.load(sums, {at[0], cast(DType::Index, b_.load(sides, {at[1], which}))});
      };
      return side(0) + side(1) + b_.load(offsets, {at[1]});
    });
  }

  /// Platt's scaling of each pair, and then the second coupling method of Wu, Lin and Weng (2004).
  /// It minimises `p Q p` one coordinate at a time, and stops each row where libsvm does.
  Value probabilities(Value decisions) {
    constexpr int64_t kMostSweeps = 100;
    const Value q = coupling_matrix(decisions);
    const Value uniform = b_.compute({rows_, classes_}, [&](const Exprs&) {
      return real(kReal, 1 / static_cast<double>(classes_));
    });
    const auto sweep = [&](Builder& b, const Expr& /*iteration*/, const Values& carried) {
      const Value matrix = b.capture(q);
      const Value is_open = unconverged(b, matrix, carried[1]);
      const auto step = [&](Builder& inner, const Expr& i, const Values& p) {
        return ops::LoopValues{
            {improved(inner, inner.capture(matrix), p[0], i, inner.capture(is_open))}};
      };
      const Value count = b.reduce(Reducer::Sum, {}, {rows_}, [&](const Exprs&, const Exprs& row) {
        return cast(DType::Int64, b.load(is_open, row));
      });
      const Value goes_on = b.compute({}, [&](const Exprs&) { return b.load(count, {}) > 0; });
      return ops::LoopValues{
          {goes_on, ops::build_loop(b, classes_, {carried[1]}, step).carried[0]}};
    };
    return ops::build_loop(b_, kMostSweeps, {b_.scalar(boolean(true)), uniform}, sweep, true)
        .carried[1];
  }

  Value coupling_matrix(Value decisions) {
    constexpr double kLeast = 1e-7;
    const Value scaled = ops::mul(b_, decisions, vector_attribute(call_, "prob_a", pairs_));
    const Value logits = ops::add(b_, scaled, vector_attribute(call_, "prob_b", pairs_));
    const Value wins = b_.compute({rows_, classes_, classes_}, [&](const Exprs& at) {
      const Expr first = clamp(1 / (1 + exp(b_.load(logits, {at[0], pair_of(at[1], at[2])}))),
                               real(kReal, kLeast), real(kReal, 1 - kLeast));
      return select(at[1] < at[2], first, select(at[1] > at[2], 1 - first, 0));
    });
    const Value losses = b_(ops::Transpose{{0, 2, 1}}, {wins});
    const Value diagonal = b_(ops::Reduce{Reducer::Sum, {2}}, {ops::mul(b_, losses, losses)});
    return b_.compute(b_.shape(wins), [&](const Exprs& at) {
      return select(equal(at[1], at[2]), b_.load(diagonal, {at[0], at[1], 0}),
                    -b_.load(wins, at) * b_.load(losses, at));
    });
  }

  /// `p Q p - Q p`, which is 0 at the minimum.
  Value residuals(Builder& b, Value q, Value p) const {
    const Value qp =
        b.reduce(Reducer::Sum, b.shape(p), {classes_}, [&](const Exprs& at, const Exprs& j) {
          return b.load(q, {at[0], at[1], j[0]}) * b.load(p, {at[0], j[0]});
        });
    return ops::sub(b, b(ops::Reduce{Reducer::Sum, {1}}, {ops::mul(b, p, qp)}), qp);
  }

  Value unconverged(Builder& b, Value q, Value p) const {
    constexpr double kTolerance = 0.005;
    const Value sizes = apply(b, ops::UnaryFunction::Abs, residuals(b, q, p));
    const Value largest = b(ops::Reduce{Reducer::Max, {1}}, {sizes});
    return b.compute({rows_}, [&](const Exprs& at) {
      return b.load(largest, {at[0], 0}) >= real(kReal, kTolerance / static_cast<double>(classes_));
    });
  }

  Value improved(Builder& b, Value q, Value p, const Expr& i, Value is_open) const {
    const Value left = residuals(b, q, p);
    return b.compute(b.shape(p), [&](const Exprs& at) {
      const Expr step =
          select(b.load(is_open, {at[0]}), b.load(left, {at[0], i}) / b.load(q, {at[0], i, i}), 0);
      return (b.load(p, at) + select(equal(at[1], i), step, 0)) / (1 + step);
    });
  }

  Call& call_;
  Builder& b_;
  Item labels_;
  int64_t classes_;
  int64_t pairs_;
  Expr rows_;
};

}  // namespace
}  // namespace ml

Converters ml_linear_converters() {
  const Converters converters{
      {"ai.onnx.ml.LinearClassifier", 1, ml::linear_classifier},
      {"ai.onnx.ml.LinearRegressor", 1, ml::linear_regressor},
      {"ai.onnx.ml.SVMClassifier", 1, [](Call& call) { return ml::OneVersusOne(call).build(); }},
      {"ai.onnx.ml.SVMRegressor", 1, ml::svm_regressor},
  };
  return map(converters, taking_narrow);
}

}  // namespace tenon::onnx
