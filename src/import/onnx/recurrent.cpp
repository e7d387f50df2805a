// RNN, GRU and LSTM. The input's projection is one matmul over all time steps, and each direction
// is then a loop over time.

#include <cctype>

#include "import/onnx/converters.h"
#include "import/onnx/quantization.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

using ops::add;
using ops::mul;
using ops::UnaryFunction;

// The positions of the inputs.
constexpr size_t kX = 0;
constexpr size_t kWeights = 1;
constexpr size_t kRecurrence = 2;
constexpr size_t kBias = 3;
constexpr size_t kLengths = 4;
constexpr size_t kFirstState = 5;
constexpr size_t kPeepholes = 7;
// DynamicQuantizeLSTM has a scale and a zero point for the weights, and then for the recurrence.
constexpr size_t kFirstScale = 8;

using Activation = std::function<Value(Builder& b, Value x)>;

/// A list of parameters, from which each activation takes the next if it needs one.
class Parameters {
 public:
  Parameters(Call& call, std::string_view attribute)
      : values_(call.has(attribute) ? call.reals(attribute) : std::vector<double>()) {}

  double next(double otherwise) { return taken_ < values_.size() ? values_[taken_++] : otherwise; }

 private:
  std::vector<double> values_;
  size_t taken_ = 0;
};

Activation unary_activation(UnaryFunction function, double alpha = 0, double beta = 0) {
  return [=](Builder& b, Value x) { return b(ops::Unary{function, alpha, beta}, {x}); };
}

Activation formula_activation(Expr (*formula)(const Expr& x, const Expr& alpha, const Expr& beta),
                              double alpha, double beta = 0) {
  return [=](Builder& b, Value x) {
    return ops::map_elements(b, {x}, [&](const Exprs& elements) {
      return formula(elements[0], real(b.dtype(x), alpha), real(b.dtype(x), beta));
    });
  };
}

Activation activation_named(std::string_view given_name, Parameters& alphas, Parameters& betas) {
  std::string name(given_name);
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  if (name == "sigmoid") return unary_activation(UnaryFunction::Sigmoid);
  if (name == "tanh") return unary_activation(UnaryFunction::Tanh);
  if (name == "relu") return unary_activation(UnaryFunction::Relu);
  if (name == "softplus") return unary_activation(UnaryFunction::Softplus);
  if (name == "softsign") return unary_activation(UnaryFunction::Softsign);
  if (name == "leakyrelu") return unary_activation(UnaryFunction::LeakyRelu, alphas.next(0.01));
  if (name == "elu") return unary_activation(UnaryFunction::Elu, alphas.next(1), 1);
  if (name == "hardsigmoid") {
    return unary_activation(UnaryFunction::HardSigmoid, alphas.next(0.2), betas.next(0.5));
  }
  using In = const Expr&;
  if (name == "thresholdedrelu") {
    return formula_activation([](In x, In alpha, In) { return select(x >= alpha, x, 0); },
                              alphas.next(1));
  }
  if (name == "affine") {
    return formula_activation([](In x, In alpha, In beta) { return alpha * x + beta; },
                              alphas.next(1), betas.next(0));
  }
  if (name == "scaledtanh") {
    return formula_activation(
        [](In x, In alpha, In beta) { return alpha * unary(Kind::Tanh, beta * x); }, alphas.next(1),
        betas.next(1));
  }
  unsupported("activation {} is not supported", quote(given_name));
}

/// Takes entry `position` of axis 0, and drops that axis.
Value entry(Builder& b, Value x, const Expr& position) {
  return b.compute(drop(b.shape(x), 1),
                   [&](const Exprs& at) { return b.load(x, concat({position}, at)); });
}

bool is_quantized(const Call& call) { return call.node().op_type == "DynamicQuantizeLSTM"; }

/// Quantises `x`, and multiplies it by one direction of the matrix at `input`, which is `[K, N]`.
Value quantized_product(Builder& b, const Call& call, Value x, size_t input, int64_t direction) {
  const auto own = [&](size_t position) {
    const Value both = call.input(position);
    return entry(b, &b == &call.b ? both : b.capture(both), direction);
  };
  const size_t scale = kFirstScale + 2 * (input - kWeights);
  return product_as_floats(b, quantize_dynamically(b, x), {own(input), own(scale), own(scale + 1)});
}

/// One time step in one direction, as a cell sees it.
struct Step {
  /// Slices `count` gates, starting at gate `first`, from the last axis.
  Value gates(Value x, int64_t first, int64_t count = 1) const {
    return ops::slice_axis(b, x, b.rank(x) - 1, first * hidden, count * hidden);
  }

  /// Slices an input for this direction. Doing so inside the loop keeps weights constant there.
  Value parameter(size_t input) const { return entry(b, b.capture(call.input(input)), direction); }

  /// The recurrent contribution of `state` to `count` gates, starting at gate `first`.
  Value recur(Value state, int64_t first, int64_t count) const {
    if (is_quantized(call)) return quantized_product(b, call, state, kRecurrence, direction);
    const Value matrix = b(ops::Transpose{{1, 0}}, {parameter(kRecurrence)});
    return b(ops::MatMul{}, {state, gates(matrix, first, count)});
  }

  /// Clips a gate, and applies an activation.
  Value activate(size_t which, Value x) const {
    if (clip) {
      x = apply(b, ops::BinaryFunction::Max, x, ops::number(b, x, -*clip));
      x = apply(b, ops::BinaryFunction::Min, x, ops::number(b, x, *clip));
    }
    return activations[which](b, x);
  }

  Builder& b;
  const Call& call;
  int64_t direction;
  Expr hidden;
  std::vector<Activation> activations;
  std::optional<double> clip;
  /// The contribution of the input and the biases to the gates, `[batch, gates * hidden]`.
  Value projected;
};

struct Cell {
  int64_t gates;
  int64_t states;
  std::vector<std::string_view> default_activations;
  /// Gives the next states, of which the first is the output.
  std::function<Values(const Step& step, const Values& states)> advance;
  /// Whether `advance` adds the recurrent bias of the last gate itself.
  bool adds_last_bias = false;
};

class Layer {
 public:
  Layer(Call& call, Cell cell)
      : call_(call),
        b_(call.b),
        cell_(std::move(cell)),
        direction_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        is_batch_first_(call.opset() >= 14 && call.flag("layout")) {
    read_sizes();
    check_inputs();
    read_activations();
  }

  Values build() {
    std::vector<Values> parts(1 + cell_.states);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const ops::LoopValues values = run(direction);
      if (call_.wants_output(0)) parts[0].push_back(in_time_order(values.stacked[0], direction));
      for (int64_t i = 0; i < cell_.states; ++i) parts[1 + i].push_back(last(values.carried[i]));
    }
    Values outputs(1);
    if (call_.wants_output(0)) {
      outputs[0] = b_(ops::Concat{1}, parts[0]);
      if (is_batch_first_) outputs[0] = b_(ops::Transpose{{2, 0, 1, 3}}, {outputs[0]});
    }
    for (const Values& part : drop(parts, 1)) outputs.push_back(swapped(b_(ops::Concat{0}, part)));
    return outputs;
  }

 private:
  /// Converts either way between the node's layout and the layout with the batch on axis 1.
  Value swapped(Value x) { return is_batch_first_ ? b_(ops::Transpose{{1, 0, 2}}, {x}) : x; }

  bool is_reversed(int64_t direction) const { return direction == 1 || direction_ == "reverse"; }

  void read_sizes() {
    ops::shape_of_rank(b_, call_.input(kX), 3, "X");
    x_ = swapped(call_.input(kX));
    hidden_ = ops::shape_of_rank(b_, call_.input(kRecurrence), 3, "R")[is_quantized(call_) ? 1 : 2];
    if (call_.has("hidden_size")) {
      const int64_t size = call_.integer("hidden_size");
      if (size < 0 || size > kLargestSize) model_error("the hidden size is {}", size);
      hidden_ = size;
    }
  }

  Expr length() const { return b_.shape(x_)[0]; }
  Expr batch() const { return b_.shape(x_)[1]; }

  void check_inputs() {
    const auto check = [&](size_t position, const Shape& shape, std::string_view what) {
      ops::common_type(b_, {x_, call_.input(position)}, ops::Domain::Float);
      ops::expect_shape(b_, call_.input(position), shape, what);
    };
    const Expr width = cell_.gates * hidden_;
    if (is_quantized(call_)) {
      ops::expect_shape(b_, call_.input(kRecurrence), {directions_, hidden_, width}, "R");
      ops::expect_shape(b_, call_.input(kWeights), {directions_, b_.shape(x_)[2], width}, "W");
      for (const int64_t i : iota(kFirstScale, kFirstScale + 4)) {
        const Value given = call_.input(i);
        ops::expect_shape(b_, given, take(Shape{directions_, width}, b_.rank(given) > 1 ? 2 : 1),
                          "a scale or zero point");
      }
    } else {
      check(kRecurrence, {directions_, width, hidden_}, "R");
      check(kWeights, {directions_, width, b_.shape(x_)[2]}, "W");
    }
    if (call_.has_input(kBias)) check(kBias, {directions_, 2 * cell_.gates * hidden_}, "B");
    if (call_.has_input(kPeepholes)) check(kPeepholes, {directions_, 3 * hidden_}, "P");
    Shape state{directions_, batch(), hidden_};
    if (is_batch_first_) std::swap(state[0], state[1]);
    for (int64_t i = 0; i < cell_.states; ++i) {
      if (call_.has_input(kFirstState + i)) check(kFirstState + i, state, "an initial state");
    }
    if (call_.has_input(kLengths)) {
      ops::expect_shape(b_, call_.input(kLengths), {batch()}, "sequence_lens");
      ops::expect_between(b_, call_.input(kLengths), 0, length(), "a sequence length");
    }
    hidden_ = b_.resolve(hidden_);
  }

  void read_activations() {
    const auto& defaults = cell_.default_activations;
    const auto names =
        call_.has("activations") ? call_.strings("activations") : concat(defaults, defaults);
    // A layer with one direction may be given the activations for two.
    if (names.size() != defaults.size() * directions_ && names.size() != defaults.size() * 2) {
      model_error("it needs {} activations, but is given {}", defaults.size() * directions_,
                  names.size());
    }
    Parameters alphas(call_, "activation_alpha");
    Parameters betas(call_, "activation_beta");
    for (const std::string_view name : names) {
      activations_.push_back(activation_named(name, alphas, betas));
    }
    if (call_.has("clip")) clip_ = call_.real("clip", 0);
    if (clip_ && *clip_ < 0) model_error("clip is negative");
  }

  Value multiply_input(int64_t direction) {
    if (is_quantized(call_)) return quantized_product(b_, call_, x_, kWeights, direction);
    const Value weights = b_(ops::Transpose{{1, 0}}, {entry(b_, call_.input(kWeights), direction)});
    return b_(ops::MatMul{}, {x_, weights});
  }

  /// Computes the input's contribution to the gates, for all time steps in one matmul.
  Value project(int64_t direction) {
    const Value product = multiply_input(direction);
    if (!call_.has_input(kBias)) return product;
    const Expr width = cell_.gates * hidden_;
    const Expr summed = cell_.adds_last_bias ? width - hidden_ : width;
    const Value bias = b_.compute({width}, [&](const Exprs& at) {
      const Value both = call_.input(kBias);
      return b_.load(both, {direction, at[0]}) +
             select(at[0] < summed, b_.load(both, {direction, width + at[0]}), 0);
    });
    return add(b_, product, bias);
  }

  /// Selects `x` for each sequence that is longer than `time`, and else `otherwise` or zeros.
  Value while_running(Builder& b, const Expr& time, Value lengths, Value x,
                      Value otherwise = {}) const {
    return b.compute({batch(), hidden_}, [&](const Exprs& at) {
      const Expr is_running =
          cast(DType::Int64, time) < cast(DType::Int64, b.load(lengths, {at[0]}));
      return select(is_running, b.load(x, at), otherwise.defined() ? b.load(otherwise, at) : 0);
    });
  }

  ops::LoopValues run(int64_t direction) {
    const Value projected = project(direction);
    const Values initial = map(iota(kFirstState, kFirstState + cell_.states), [&](int64_t input) {
      return call_.has_input(input) ? entry(b_, swapped(call_.input(input)), direction)
                                    : ops::zeros_of(b_, b_.dtype(x_), {batch(), hidden_});
    });
    const size_t count = cell_.default_activations.size();
    const auto activations = slice(activations_, direction * count, (direction + 1) * count);
    const auto body = [&](Builder& b, const Expr& iteration, const Values& states) {
      const Expr time = is_reversed(direction) ? length() - 1 - iteration : iteration;
      const Value now = entry(b, b.capture(projected), time);
      Values next = cell_.advance({b, call_, direction, hidden_, activations, clip_, now}, states);
      Value output = next[0];
      if (call_.has_input(kLengths)) {
        const Value lengths = b.capture(call_.input(kLengths));
        output = while_running(b, time, lengths, output);
        for (size_t i = 0; i < next.size(); ++i) {
          next[i] = while_running(b, time, lengths, next[i], states[i]);
        }
      }
      return ops::LoopValues{next, call_.wants_output(0) ? Values{output} : Values{}};
    };
    return ops::build_loop(b_, length(), initial, body);
  }

  /// Arranges the stacked outputs in time order, as `[length, 1, batch, hidden]`.
  Value in_time_order(Value stack, int64_t direction) {
    return b_.compute({length(), 1, batch(), hidden_}, [&](const Exprs& at) {
      return b_.load(stack, {is_reversed(direction) ? length() - 1 - at[0] : at[0], at[2], at[3]});
    });
  }

  /// The final state, as `[1, batch, hidden]`. It is zero for a sequence of length 0.
  Value last(Value state) {
    if (call_.has_input(kLengths)) state = while_running(b_, 0, call_.input(kLengths), state);
    return b_(ops::Reshape{{1, batch(), hidden_}}, {state});
  }

  Call& call_;
  Builder& b_;
  Cell cell_;
  std::string_view direction_;
  int64_t directions_;
  bool is_batch_first_;
  Value x_;
  Expr hidden_;
  std::vector<Activation> activations_;
  std::optional<double> clip_;
};

Value complement(Builder& b, Value gate) { return ops::sub(b, ops::number(b, gate, 1), gate); }

Values rnn(Call& call) {
  const auto advance = [](const Step& step, const Values& states) {
    return Values{step.activate(0, add(step.b, step.recur(states[0], 0, 1), step.projected))};
  };
  return Layer(call, {1, 1, {"Tanh"}, advance}).build();
}

/// The gates are update, reset and candidate.
Values gru(Call& call) {
  const bool resets_last = call.flag("linear_before_reset");
  const auto advance = [=](const Step& step, const Values& states) {
    Builder& b = step.b;
    const Value recurred = step.recur(states[0], 0, resets_last ? 3 : 2);
    const auto gate = [&](int64_t which) {
      return step.activate(0,
                           add(b, step.gates(recurred, which), step.gates(step.projected, which)));
    };
    Value memory;
    if (resets_last) {
      memory = step.gates(recurred, 2);
      if (step.call.has_input(kBias)) memory = add(b, memory, step.gates(step.parameter(kBias), 5));
      memory = mul(b, gate(1), memory);
    } else {
      memory = step.recur(mul(b, gate(1), states[0]), 2, 1);
    }
    const Value candidate = step.activate(1, add(b, memory, step.gates(step.projected, 2)));
    const Value update = gate(0);
    const Value kept = mul(b, update, states[0]);
    return Values{add(b, mul(b, complement(b, update), candidate), kept)};
  };
  return Layer(call, {3, 1, {"Sigmoid", "Tanh"}, advance, resets_last}).build();
}

/// The gates are input, output, forget and candidate.
Values lstm(Call& call) {
  const bool is_coupled = call.flag("input_forget");
  const auto advance = [=](const Step& step, const Values& states) {
    Builder& b = step.b;
    const Value sums = add(b, step.recur(states[0], 0, 4), step.projected);
    const auto gate = [&](int64_t which, Value cell) {
      Value sum = step.gates(sums, which);
      if (step.call.has_input(kPeepholes)) {
        sum = add(b, sum, mul(b, cell, step.gates(step.parameter(kPeepholes), which)));
      }
      return step.activate(0, sum);
    };
    const Value input = gate(0, states[1]);
    const Value kept = mul(b, is_coupled ? complement(b, input) : gate(2, states[1]), states[1]);
    const Value cell = add(b, kept, mul(b, input, step.activate(1, step.gates(sums, 3))));
    const Value output = gate(1, cell);
    return Values{mul(b, output, step.activations[2](b, cell)), cell};
  };
  return Layer(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, advance}).build();
}

}  // namespace

Converters recurrent_converters() {
  return concat(map(Converters{{"GRU", 6, gru}, {"LSTM", 8, lstm}, {"RNN", 6, rnn}}, multiplying),
                {{"com.microsoft.DynamicQuantizeLSTM", 12, lstm}});
}

}  // namespace tenon::onnx
