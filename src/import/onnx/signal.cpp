// Fourier transforms, and the windows and filters that go with them.

#include <numbers>

#include "import/onnx/converters.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/fourier.h"
#include "ops/movement.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

Expr number(double value) { return real(DType::Float64, value); }
Expr widen(const Expr& x) { return cast(DType::Float64, x); }

/// Input 0, with a last axis of fixed size: 1 if it is real and 2 if complex.
Value signal_input(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  ops::common_type(b, {x}, ops::Domain::Float);
  ops::require_rank_at_least(b, x, 2);
  Shape shape = b.shape(x);
  const Expr parts = shape.back();
  b.require((parts >= 1) & (parts <= 2),
            Message("the last axis of shape {} must hold a real or a complex number", shape));
  if (parts.is_constant()) return x;
  shape.back() = 2;
  return b.compute(shape, [&](const Exprs& at) {
    return guarded(at.back() < parts, b.load(x, at), real(b.dtype(x), 0));
  });
}

/// Cuts the last axis but one to `length`, or pads it with zeros.
Value with_length(Builder& b, Value x, const Expr& length) {
  Shape shape = b.shape(x);
  const size_t axis = shape.size() - 2;
  const Expr given = std::exchange(shape[axis], length);
  if (given == length) return x;
  return b.compute(shape, [&](const Exprs& at) {
    return guarded(at[axis] < given, b.load(x, at), real(b.dtype(x), 0));
  });
}

/// Rebuilds the full spectrum of a real signal of `length` from its lower half.
Value mirror_spectrum(Builder& b, Value x, const Expr& length) {
  const Value half = with_length(b, x, floor_div(length, 2) + 1);
  Shape shape = b.shape(x);
  const size_t axis = shape.size() - 2;
  shape[axis] = length;
  return b.compute(shape, [&](Exprs at) {
    const Expr is_conjugated = (2 * at[axis] > length) & (at.back() > 0);
    at[axis] = min(at[axis], length - at[axis]);
    return select(is_conjugated, -b.load(half, at), b.load(half, at));
  });
}

Value lower_half(Builder& b, Value spectrum) {
  const int64_t axis = b.rank(spectrum) - 2;
  return ops::slice_axis(b, spectrum, axis, 0, floor_div(b.shape(spectrum)[axis], 2) + 1);
}

Value transform_along(Call& call, Value input, int64_t axis) {
  Builder& b = call.b;
  const bool inverse = call.flag("inverse");
  const bool one_sided = call.flag("onesided");
  const int64_t last = b.rank(input) - 1;
  Integers order = iota(0, last + 1);
  std::swap(order[axis], order[last - 1]);
  const Value x = b(ops::Transpose{order}, {input});
  const Expr given = b.shape(x)[last - 1];
  const Expr usual = inverse && one_sided ? 2 * (given - 1) : given;
  const Expr length = call.has_input(1) ? call.index(1) : usual;
  b.require(length > 0, Message("the transform has length {}", length));
  Value result;
  if (inverse && one_sided) {
    result = ops::fourier_transform(b, mirror_spectrum(b, x, length), true);
    result = ops::slice_axis(b, result, last, 0, 1);
  } else {
    result = ops::fourier_transform(b, with_length(b, x, length), inverse);
    if (one_sided) result = lower_half(b, result);
  }
  return b(ops::Transpose{order}, {result});
}

Value dft(Call& call) {
  const Value x = signal_input(call);
  const int64_t rank = call.b.rank(x);
  int64_t axis = call.opset() < 20 ? call.integer("axis", 1) : -2;
  if (call.has_input(2)) {
    if (call.opset() < 20) model_error("before opset 20, axis is an attribute");
    call.replace_input(2, call.scalar_input(2));
    axis = call.constant_integers(2)[0];
  }
  axis = ops::normalize_axis(axis, rank);
  if (axis == rank - 1) model_error("the last axis holds complex numbers, and has no transform");
  return transform_along(call, x, axis);
}

Value stft(Call& call) {
  Builder& b = call.b;
  // PyTorch's exporter leaves out the last axis of a real signal.
  if (const Value real = call.input(0); b.rank(real) == 2)
    call.replace_input(0, b(ops::Reshape{concat(b.shape(real), {1})}, {real}));
  const Value x = signal_input(call);
  const Shape shape = b.shape(x);
  if (shape.size() != 3) model_error("the signal must have 3 axes, but is {}", b.type(x));
  const Expr step = call.index(1);
  Expr length = call.has_input(3) ? call.index(3) : shape[1];
  if (call.has_input(2)) {
    ops::common_type(b, {x, call.input(2)});
    const Shape window = b.shape(call.input(2));
    if (window.size() != 1) model_error("the window has shape {}", b.type(call.input(2)));
    if (call.has_input(3)) {
      b.require(equal(length, window[0]),
                Message("the window has length {}, but a frame has {}", window[0], length));
    }
    if (!call.has_input(3) || !length.is_constant()) length = window[0];
  }
  b.require((step > 0) & (length > 0) & (length <= shape[1]),
            Message("frames of {}, {} apart, do not fit a signal of {}", length, step, shape[1]));
  const Expr count = floor_div(shape[1] - length, step) + 1;
  const Value frames = b.compute({shape[0], count, length, shape[2]}, [&](const Exprs& at) {
    const Expr sample = b.load(x, {at[0], at[1] * step + at[2], at[3]});
    return call.has_input(2) ? sample * b.load(call.input(2), {at[2]}) : sample;
  });
  const Value spectra = ops::fourier_transform(b, frames, false);
  return call.flag("onesided", true) ? lower_half(b, spectra) : spectra;
}

Value as_output_type(Call& call, Value x) {
  return call.b(ops::Cast{to_dtype(call.integer("output_datatype", 1))}, {x});
}

/// A cosine-sum window, whose term `k` is `coefficients[k] * cos(k * angle)`.
Value cosine_window(Call& call, const std::vector<double>& coefficients) {
  const Expr size = call.index(0);
  const Expr period = widen(call.flag("periodic", true) ? size : size - 1);
  return as_output_type(call, call.b.compute({size}, [&](const Exprs& at) {
    const Expr angle = number(2 * std::numbers::pi) * widen(at[0]) / period;
    Expr sum = number(coefficients[0]);
    for (size_t k = 1; k < coefficients.size(); ++k) {
      sum = sum + number(coefficients[k]) * unary(Kind::Cos, widen(k) * angle);
    }
    return sum;
  }));
}

Value hamming_window(Call& call) {
  if (call.opset() < 29) return cosine_window(call, {25.0 / 46, -21.0 / 46});
  return cosine_window(call, {call.real("alpha", 0.54), -call.real("beta", 0.46)});
}

Value mel_weight_matrix(Call& call) {
  constexpr double kCornerHertz = 700;
  Builder& b = call.b;
  const Expr bands = call.index(0);
  const Expr length = call.index(1);
  const Expr rate = call.index(2);
  b.require((bands >= 0) & (length >= 0) & (rate > 0),
            Message("cannot make {} bands for length {} and sample rate {}", bands, length, rate));
  const Values limits = map(Integers{3, 4}, [&](int64_t position) {
    return b(ops::Cast{DType::Float64}, {call.scalar_input(position)});
  });
  // The bins at which the triangles start, peak and end. The mel scale's factor cancels.
  const Value corners = b.compute({bands + 2}, [&](const Exprs& at) {
    const auto mel = [&](Value hertz) {
      return log(number(1) + b.load(hertz, {}) / number(kCornerHertz));
    };
    const Expr step = (mel(limits[1]) - mel(limits[0])) / widen(bands + 2);
    const Expr hertz =
        number(kCornerHertz) * (exp(mel(limits[0]) + widen(at[0]) * step) - number(1));
    const Expr exact = select(at[0] < 1, b.load(limits[0], {}), hertz);
    return unary(Kind::Floor, widen(length + 1) * exact / widen(rate));
  });
  return as_output_type(call, b.compute({floor_div(length, 2) + 1, bands}, [&](const Exprs& at) {
    const Expr bin = widen(at[0]);
    const Expr peak = b.load(corners, {at[1] + 1});
    const Expr foot = select(bin < peak, b.load(corners, {at[1]}), b.load(corners, {at[1] + 2}));
    const Expr is_between = abs(bin - peak) < abs(foot - peak);
    return select(equal(bin, peak), number(1),
                  select(is_between, (bin - foot) / (peak - foot), number(0)));
  }));
}

}  // namespace

Converters signal_converters() {
  return {
      {"BlackmanWindow", 1, [](Call& call) { return cosine_window(call, {0.42, -0.5, 0.08}); }},
      {"DFT", 3, dft},
      {"HammingWindow", 1, hamming_window},
      {"HannWindow", 1, [](Call& call) { return cosine_window(call, {0.5, -0.5}); }},
      taking_narrow({"MelWeightMatrix", 5, mel_weight_matrix}),
      {"STFT", 4, stft},
  };
}

}  // namespace tenon::onnx
