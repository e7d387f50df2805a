"""TFLite's quantised operators, beside LiteRT's reference kernels."""

import numpy as np
import pytest
from support.low_precision import sum_types
from support.tflite_files import (
    RELU,
    RELU6,
    SAME,
    VALID,
    File,
    Tensor,
    assert_agrees,
    given,
    options,
    result,
    sample,
    schema,
)

F, S8, U8, S16 = np.float32, np.int8, np.uint8, np.int16
WINDOW = {"padding": SAME, "strideH": 2, "strideW": 1}


class Scheme:
    """Scales and zero points are given as for int8."""

    def __init__(self, dtype):
        self.dtype = dtype
        self.x, self.other = self.given(2, 7, 6, 8), self.given(2, 7, 6, 8, scale=0.02, zero=30)

    def grid(self, scale, zero):
        if self.dtype == S16:
            return scale / 256, 0
        return scale, zero + 128 * (self.dtype == U8)

    def given(self, *shape, scale=0.031, zero=-9):
        return given(sample(shape, self.dtype, seed=abs(zero)), *self.grid(scale, zero))

    def op(self, kind, *inputs, scale=0.031, zero=-9, by=None, count=1):
        return kind, inputs, [result(self.dtype, *self.grid(scale, zero)) for _ in range(count)], by

    def layer(self, *shape, axis=0):
        """Weights and a bias."""
        if self.dtype == U8:
            weights = Tensor(sample(shape, U8), scale=0.002, zero=119)
        else:
            scales = np.linspace(0.001, 0.003, shape[axis])
            weights = Tensor(np.maximum(sample(shape, S8), -127), scale=scales, axis=axis)
        bias = sample((shape[axis],), np.int64 if self.dtype == S16 else np.int32) * 99
        return weights, Tensor(bias, scale=weights.scale * self.x.scale)


def products(s):
    conv = options("Conv2D", fusedActivationFunction=RELU6, **WINDOW)
    depthwise = options("DepthwiseConv2D", depthMultiplier=2, dilationWFactor=2, **WINDOW)
    dense = options("FullyConnected", fusedActivationFunction=RELU)
    weights, bias = s.layer(5, 3, 3, 8)
    yield s.op("CONV_2D", s.x, weights, bias, scale=0.06, by=conv)
    yield s.op("DEPTHWISE_CONV_2D", s.x, *s.layer(1, 3, 3, 16, axis=3), by=depthwise)
    yield s.op("FULLY_CONNECTED", s.x, *s.layer(9, 48), scale=0.05, by=dense)
    by = options("TransposeConv", fusedActivationFunction=RELU, **WINDOW)
    yield s.op("TRANSPOSE_CONV", [2, 14, 6, 5], weights, s.x, bias, scale=0.05, by=by)
    if s.dtype != U8:
        yield s.op("BATCH_MATMUL", s.x, s.other, scale=0.3, by=options("BatchMatMul", adjY=True))


def elementwise(s):
    for kind in ("ADD", "SUB", "MUL"):
        by = options(kind.title(), fusedActivationFunction=RELU * (kind == "ADD"))
        yield s.op(kind, s.x, s.other, scale=0.07, zero=5, by=by)
    for kind in ("RELU", "RELU6", "QUANTIZE"):
        yield s.op(kind, s.x, scale=0.025, zero=-100)
    yield s.op("LEAKY_RELU", s.x, by=options("LeakyRelu", alpha=0.2))
    yield s.op("MAXIMUM", s.x, s.given(8))
    yield s.op("QUANTIZE", given(sample((99,))))
    yield "DEQUANTIZE", [s.x], [result()]
    if s.dtype != S16:
        yield s.op("LOGISTIC", s.x, scale=1 / 256, zero=-128)
        yield s.op("TANH", s.x, scale=1 / 128, zero=0)
        yield s.op("HARD_SWISH", s.x, scale=0.02, zero=-100)
        yield s.op("PRELU", s.x, s.given(8, scale=0.004))
        yield "GREATER", [s.x, s.other], [result(bool)]
    if s.dtype == S8:
        yield s.op("ABS", s.x, scale=0.02, zero=-128)
        yield s.op("EXP", s.x, scale=0.2, zero=-128)
        yield s.op("GELU", s.x, by=options("Gelu"))
        yield s.op("SQUARED_DIFFERENCE", s.x, s.other, scale=0.2, zero=-128)
        yield s.op("RSQRT", given(sample((50,), S8) | 1, 0.03, -128), scale=0.02, zero=-128)


def reductions(s):
    for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        for padding in (SAME, VALID):
            window = WINDOW | {"padding": padding, "filterHeight": 2, "filterWidth": 3}
            yield s.op(kind, s.x, by=options("Pool2D", **window))
    for flags in [{}, {"alignCorners": True}, {"halfPixelCenters": True}]:
        yield s.op("RESIZE_BILINEAR", s.x, [23, 17], by=options("ResizeBilinear", **flags))
    yield s.op("MEAN", s.x, [1, 2], scale=0.01, zero=3, by=options("Reducer"))
    yield s.op("SUM", s.x, [3], scale=0.2, by=options("Reducer"))
    yield s.op("REDUCE_MAX", s.x, [1], by=options("Reducer"))
    if s.dtype != S16:
        yield s.op("SOFTMAX", s.x, scale=1 / 256, zero=-128, by=options("Softmax", beta=1))
        yield s.op("LOG_SOFTMAX", s.x, scale=1 / 16, zero=127)
        yield s.op("L2_NORMALIZATION", s.x, scale=1 / 128, zero=0, by=options("L2Norm"))
    if s.dtype == U8:
        yield s.op("CONCATENATION", s.x, s.other, by=options("Concatenation", axis=3))


def movement(s):
    yield s.op("PAD", s.x, [[0, 0], [1, 2], [0, 1], [0, 0]])
    yield s.op("RESHAPE", s.x, [-1, 8])
    yield s.op("CONCATENATION", s.x, s.x, by=options("Concatenation", axis=3))
    yield s.op("SPLIT", 3, s.x, count=2, by=options("Split", numSplits=2))
    yield s.op("GATHER", s.x, [3, 1], by=options("Gather", axis=2))
    yield s.op("SPACE_TO_BATCH_ND", s.x, [2, 2], [[1, 0], [0, 0]])
    yield s.op("RESIZE_NEAREST_NEIGHBOR", s.x, [9, 9], by=options("ResizeNearestNeighbor"))


def together(operators):
    operators = [*operators]
    return File(*operators, outputs=[y for operator in operators for y in operator[2]])


@pytest.mark.parametrize("dtype", [S8, U8, S16])
@pytest.mark.parametrize("family", [products, elementwise, reductions, movement])
def test_each_operator_is_within_a_step(family, dtype, tmp_path):
    file = together(family(Scheme(dtype)))
    assert_agrees(file.save(tmp_path), file.samples, steps=int(family is not movement))


@pytest.mark.parametrize("dtype", [S8, U8])
def test_products_sum_integers(dtype, tmp_path):
    assert set(sum_types(together(products(Scheme(dtype))).save(tmp_path))) == {"int32"}


def test_small_weights_with_float_inputs(tmp_path):
    """LiteRT rounds the inputs to 8 bits too, so these are already on its grid."""
    x = sample((3, 16), S8).clip(-127, 127).astype(F)
    x[:, 0] = 127
    weights, half = Scheme(S8).layer(5, 16)[0], result()
    half.fields["shape"] = [5, 16]
    file = together(
        [
            ("FULLY_CONNECTED", [given(x), weights, sample((5,))], [result()]),
            ("DEQUANTIZE", [sample((5, 16), np.float16)], [half]),
            ("FULLY_CONNECTED", [given(x), half, None], [result()]),
            ("EMBEDDING_LOOKUP", [given(np.int32([4, 1])), weights], [result()]),
        ]
    )
    assert_agrees(file.save(tmp_path), file.samples)


def test_weights_of_4_bits(tmp_path):
    scheme = Scheme(S8)
    weights, bias = scheme.layer(5, 3, 3, 8)
    weights.data = sample((180,), U8)
    weights.fields = {"shape": [5, 3, 3, 8], "type": schema.TensorType.INT4}
    by = options("Conv2D", **WINDOW)
    file = File(scheme.op("CONV_2D", scheme.x, weights, bias, scale=0.004, by=by))
    assert_agrees(file.save(tmp_path), file.samples, steps=1)
