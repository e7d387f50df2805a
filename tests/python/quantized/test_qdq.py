"""Float operators between DequantizeLinear and QuantizeLinear, as quantisers write them."""

import numpy as np
import pytest
from onnx import TensorProto
from support.low_precision import (
    INTEGER_TARGETS,
    assert_right,
    codes,
    exact,
    passed_types,
    results,
    stage,
    sum_types,
)
from support.models import Net, ints, noise
from support.oracle import assert_same, reference

import tenon

F, U8, S8 = np.float32, np.uint8, np.int8
PADS = [1, 1, 1, 1]


class Quantizer(Net):
    """Calibrates each activation on its sample, so that the codes span their type."""

    def __init__(self, dtype, per_channel):
        super().__init__()
        self.dtype, self.per_channel = dtype, per_channel
        self.sample, self.grids = {}, {}

    def dequantized(self, x, *grid):
        y = self.DequantizeLinear(x, *grid)
        self.grids[y] = grid
        return y

    def given(self, *shape, declared=None):
        name = f"x{len(self.sample)}"
        self.sample[name] = codes(self.dtype, *shape, seed=len(self.sample))
        x = self.input(name, declared or shape, self.dtype)
        return self.dequantized(x, F(0.021), self.dtype(np.iinfo(self.dtype).min + 117))

    def grid(self, x):
        (values,) = exact(self.model(x), self.sample)
        scale = (values.max(initial=0) - values.min(initial=0)) / F(254.3)
        return scale, self.dtype(np.iinfo(self.dtype).min + round(-values.min(initial=0) / scale))

    def requantized(self, x, grid=None):
        grid = grid or self.grid(x)
        return self.dequantized(self.QuantizeLinear(x, *grid), *grid)

    def finish(self, x, channels_last):
        y = self.QuantizeLinear(x, *self.grid(x))
        return self.model(self.Transpose(y, perm=[0, 2, 3, 1]) if channels_last else y)

    def factor(self, *shape, axis=0):
        """The weights and their scale."""
        scale = (noise(shape[axis]) + 2) / 1000 if self.per_channel else F(0.002)
        w = codes(S8, *shape, seed=len(self.nodes))
        return self.DequantizeLinear(w, scale, np.zeros_like(scale, S8), axis=axis), scale

    def layer(self, op, x, shape, axis=0, **attributes):
        w, scale = self.factor(*shape, axis=axis)
        bias = codes(np.int32, shape[axis], limit=9000)
        bias = self.DequantizeLinear(bias, scale * self.grids[x][0], axis=0)
        return self.node(op, x, w, bias, **attributes)

    def conv(self, x, *shape, **attributes):
        return self.layer("Conv", x, shape, **attributes)


def convolution(net):
    return net.Relu(net.conv(net.given(2, 18, 9, 8), 21, 18, 3, 3, pads=PADS))


def stem(net):
    y = net.conv(net.given(1, 3, 21, 20), 16, 3, 7, 7, pads=[3] * 4, strides=[2, 2])
    return net.Clip(y, F(-1), F(2))


def depthwise(net):
    return net.conv(net.given(1, 35, 9, 11), 35, 1, 3, 3, group=35, pads=PADS, strides=[1, 2])


def transposed(net):
    x = net.given(1, 10, 5, 6)
    return net.layer("ConvTranspose", x, (10, 9, 4, 3), axis=1, strides=[2, 2], pads=[1, 0, 1, 1])


def matmul(net):
    return net.Add(net.MatMul(net.given(2, 7, 45), net.factor(45, 33, axis=1)[0]), noise(33))


def gemm(net):
    return net.layer("Gemm", net.given(9, 50), (27, 50), transB=1, alpha=0.5)


def two_activations(net):
    keys = net.Transpose(net.given(2, 13, 18), perm=[0, 2, 1])
    return net.MatMul(net.given(2, 11, 18), keys)


def residual_block(net, declared=None):
    x = net.given(1, 16, 10, 9, declared=declared)
    x = net.requantized(net.Relu(net.conv(x, 24, 16, 1, 1)))
    y = net.requantized(net.Relu(net.conv(x, 24, 24, 3, 3, pads=PADS)))
    y = net.requantized(net.conv(y, 24, 24, 3, 3, pads=PADS))
    return net.Relu(net.Add(x, y))


def inverted_residual(net, stride=1):
    x = net.given(1, 16, 61, 70)
    y = net.requantized(net.Clip(net.conv(x, 96, 16, 1, 1), F(0), F(6)))
    y = net.conv(y, 96, 1, 3, 3, group=96, pads=PADS, strides=[stride] * 2)
    y = net.conv(net.requantized(net.Clip(y, F(0), F(6))), 16, 96, 1, 1)
    return net.Add(x, net.requantized(y)) if stride == 1 else y


def classifier(net):
    x = net.requantized(net.conv(net.given(3, 8, 12, 12), 16, 8, 3, 3))
    x = net.requantized(net.MaxPool(x, kernel_shape=[3, 3], pads=PADS), net.grids[x])
    y = net.requantized(net.Relu(net.conv(x, 8, 16, 1, 1)))
    x = net.requantized(net.Concat(x, y, axis=1))
    x = net.requantized(net.AveragePool(x, kernel_shape=[3, 3], strides=[3, 3]))
    x = net.requantized(net.Flatten(x), net.grids[x])
    return net.layer("Gemm", x, (40, 216), transB=1)


PRODUCTS = [convolution, stem, depthwise, transposed, matmul, gemm, two_activations]
SCHEMES = pytest.mark.parametrize(("dtype", "per_channel"), [(U8, True), (S8, False)])


def built(build, dtype=U8, per_channel=True, channels_last=False, **keywords):
    """An image that is output channels-last needs no kernel to transpose it."""
    net = Quantizer(dtype, per_channel)
    return net.finish(build(net, **keywords), channels_last), net.sample


@SCHEMES
@pytest.mark.parametrize("build", [*PRODUCTS, residual_block, classifier])
def test_codes_are_within_a_step(build, dtype, per_channel):
    assert_right(*built(build, dtype, per_channel))


@pytest.mark.parametrize("build", [convolution, transposed, gemm])
def test_codes_are_within_a_step_unoptimised(build):
    assert_right(*built(build, S8), opt_level=0)


@pytest.mark.parametrize("target", INTEGER_TARGETS[1:])
def test_a_block_on_each_target(target):
    assert_right(*built(residual_block, S8), target=target)


def test_a_block_of_symbolic_size():
    model, sample = built(residual_block, declared=["n", 16, "h", "w"])
    others = ({"x0": codes(U8, n, 16, h, w)} for n, h, w in [(0, 2, 2), (1, 1, 1), (2, 17, 5)])
    assert_right(model, sample, *others)


@pytest.mark.parametrize(("dtype", "stride", "threads"), [(U8, 1, 2), (S8, 2, 1)])
def test_an_inverted_residual_block_on_a_big_image(dtype, stride, threads):
    model, sample = built(inverted_residual, dtype, channels_last=True, stride=stride)
    assert_right(model, sample, threads=threads)
    assert passed_types(model) <= {"uint8", "int8"}


@SCHEMES
@pytest.mark.parametrize("build", [build for build in PRODUCTS if build is not depthwise])
def test_a_product_sums_integers(build, dtype, per_channel):
    assert set(sum_types(built(build, dtype, per_channel)[0])) == {"int32"}


@SCHEMES
@pytest.mark.parametrize("build", [residual_block, classifier])
def test_kernels_pass_each_other_8_bits(build, dtype, per_channel):
    model, _ = built(build, dtype, per_channel, channels_last=build is residual_block)
    assert passed_types(model) <= {"uint8", "int8"}


@pytest.mark.parametrize("dtype", [U8, S8])
def test_operators_that_are_not_products(dtype):
    net = Quantizer(dtype, per_channel=False)
    x = net.given(2, 19, 7, 8)
    y = net.requantized(net.given(2, 19, 7, 8), (F(0.0337), dtype(90)))
    window = {"kernel_shape": [3, 3], "pads": PADS, "strides": [2, 1]}
    floats = [net.Add(x, y), net.Mul(x, y), net.Concat(x, y, axis=1), net.GlobalAveragePool(x)]
    floats += [net.MaxPool(x, **window), net.AveragePool(x, **window)]
    assert_right(net.model(*(net.QuantizeLinear(z, *net.grid(z)) for z in floats)), net.sample)


def test_an_activation_bites_where_the_codes_reach_beyond_it():
    net = Quantizer(U8, per_channel=True)
    y = net.conv(net.given(1, 8, 6, 6), 17, 8, 1, 1)
    grid = net.grid(y)
    outputs = [net.QuantizeLinear(z, *grid) for z in (net.Relu(y), net.Clip(y, F(-0.3), F(0.4)))]
    narrow = net.QuantizeLinear(y, grid[0] / 8, grid[1])
    assert_right(net.model(*outputs, narrow, y), net.sample)


def test_scales_along_the_summed_axis():
    net = Quantizer(U8, per_channel=True)
    x, image = net.given(9, 40), net.given(1, 6, 7, 7)
    by_depth = net.DequantizeLinear("x0", (noise(40) + 2) / 100, codes(U8, 40), axis=1)
    by_channel = net.DequantizeLinear("x1", (noise(6) + 2) / 100, codes(U8, 6), axis=1)
    floats = [
        net.MatMul(x, net.factor(40, 40, axis=0)[0]),
        net.MatMul(by_depth, net.factor(40, 40, axis=1)[0]),
        net.Conv(image, net.factor(6, 6, 3, 3, axis=1)[0], pads=PADS),
        net.Conv(by_channel, net.factor(6, 6, 3, 3)[0], pads=PADS),
        net.Conv(by_channel, net.factor(6, 1, 3, 3)[0], pads=PADS, group=6),
    ]
    assert_right(net.model(*(net.QuantizeLinear(y, *net.grid(y)) for y in floats)), net.sample)


def test_unsigned_weights_with_zero_points_and_padding_that_is_not_zero():
    net = Quantizer(U8, per_channel=True)
    x = net.given(1, 10, 6, 7)
    w = net.DequantizeLinear(codes(U8, 9, 10, 3, 3), noise(9) / 100, codes(U8, 9), axis=0)
    padded = net.Pad(x, np.int64([0, 0, 1, 1] * 2), F(0.5))
    assert_right(net.model(net.Conv(x, w, noise(9), pads=PADS), net.Conv(padded, w)), net.sample)


def test_a_dequantised_sum_may_exceed_32_bits():
    """MatMulInteger would wrap, but this product is of floats."""
    net = Net()
    x = net.DequantizeLinear(net.input("x", [2, 70000], U8), F(0.5))
    w = net.DequantizeLinear(np.full((70000, 8), -128, S8), F(0.25))
    assert_right(net.model(net.MatMul(x, w)), {"x": np.full((2, 70000), 255, U8)}, tolerance=1e-2)


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"target": "aarch64+i8mm"}], ids=str)
def test_dynamic_quantisation(options):
    net = Net()
    x, scale, zero = net.DynamicQuantizeLinear(net.input("x", [1, "n", 70]), outputs=3)
    sums = net.MatMulInteger(x, codes(S8, 70, 37), zero, np.zeros(37, S8))
    y = net.Mul(net.Cast(sums, to=TensorProto.FLOAT), net.Mul(scale, (noise(37) + 2) / 100))
    samples = [{"x": noise(1, n, 70) + F(shift)} for n, shift in [(1, 0.3), (7, 2), (30, -2)]]
    assert_right(net.model(net.Add(y, noise(37))), *samples, **options)


@pytest.mark.parametrize("target", ["host", "x86-64-v2", "aarch64"])
def test_quantising_floats_rounds_ties_to_even_and_saturates(target):
    """Multiplying by the reciprocal of 7 or of 0.1 would miss ties that dividing finds."""
    halves = np.arange(-300, 300, dtype=F) + F(0.5)
    extremes = F([np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31), 2**32, 2**23 + 1, -0.0])
    grids = [(F(0.25), U8(131)), (F(7), S8(-3)), (F(0.1), U8(0)), (F(1), np.int16(32767))]
    ties = np.concatenate([halves * scale for scale, _ in grids])
    x = np.concatenate([extremes, ties, np.nextafter(ties, F(np.inf)), np.nextafter(ties, F(0))])
    net = Net(opset=21)
    net.input("x", ["n"])
    model = net.model(*(net.QuantizeLinear("x", *grid) for grid in grids))
    (found,) = results(model, [{"x": x}], target)
    for ours, (scale, zero) in zip(found, grids, strict=True):
        with np.errstate(over="ignore"):
            steps = np.rint(x / scale) + zero
        limits = np.iinfo(zero.dtype)
        assert_same([ours], [np.clip(steps, limits.min, limits.max).astype(zero.dtype)])


def test_a_scale_for_each_row_is_not_read_for_rows_of_padding():
    net = Net()
    x = net.DequantizeLinear(net.input("x", [4, 32], S8), net.input("scale", [4]), axis=0)
    w = net.DequantizeLinear(codes(S8, 32, 16), F(0.01))
    model = net.model(net.MatMul(net.Pad(x, ints(0, 0, 4, 0)), w))
    scale = F([0.1] * 4 + [np.nan] * 4)[:4]
    assert_right(model, {"x": codes(S8, 4, 32), "scale": scale}, oracle=reference)


def test_a_division_of_plain_integers_keeps_its_ties():
    net, x = Net(), np.arange(60000, dtype=np.int32)
    y = net.Round(net.Div(net.Cast(net.input("x", x.shape, x.dtype), to=1), F(14)))
    model = net.model(net.Cast(net.Clip(y, F(0), F(65535)), to=6))
    assert_right(model, {"x": x}, oracle=reference)


def test_a_scale_of_zero_saturates():
    net = Net()
    x = net.DequantizeLinear(net.input("x", [2, 2], U8), F(0.1), U8(100))
    model = tenon.compile(net.model(net.QuantizeLinear(x, F([0.1, 0]), S8([0, 0]), axis=1)))
    assert model(U8([[0, 0], [200, 200]])).tolist() == [[-100, -128], [100, 127]]


@pytest.mark.parametrize("name", ["quantized", "requantize"])
def test_a_pass_can_be_left_out(name):
    model, inputs = built(residual_block)
    assert stage(model, "formulas", disable_passes=[name]) != stage(model, "formulas")
    assert_right(model, inputs, disable_passes=[name])
