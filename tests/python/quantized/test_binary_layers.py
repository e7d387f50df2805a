"""Layers whose inputs and weights are signs, as binarised networks have them."""

import numpy as np
import pytest
from support.low_precision import assert_right, native, stage
from support.models import Net, ints, noise

F = np.float32
PADS = [1, 1, 1, 1]


def by_where(net, x):
    return net.Where(net.GreaterOrEqual(x, F(0)), F(1), F(-1))


def by_larq(net, x):
    return net.Sign(net.Add(net.Sign(x), F(0.1)))


def by_sign(net, x):
    return net.Sign(x)


def signs(*shape, seed=0):
    return np.where(noise(*shape, seed=seed + 1) < 0, F(-1), F(1))


def scaled_signs(outputs, *shape):
    return signs(outputs, *shape) * (noise(outputs, *[1] * len(shape)) + 2) / 10


def sample(*shape):
    """With both zeros and both infinities."""
    x = noise(*shape)
    for start, value in enumerate([0.0, -0.0, np.inf, -np.inf]):
        x.flat[start::23] = value
    return {"x": x}


def batch_norm(net, x, channels):
    """Half of the gains are negative, and one is zero."""
    gain, bias, mean, variance = (noise(channels, seed=seed) for seed in range(4))
    gain[1] = 0
    return net.BatchNormalization(x, gain, bias, 5 * mean, 20 * variance + 30)


def popcounts(model):
    return sum("differing_bits" in line for line in stage(model, "formulas").splitlines())


def assert_binary(model, *samples, layers=1, **options):
    assert_right(model, *samples, **options)
    assert popcounts(model) >= layers


@pytest.mark.parametrize("binarize", [by_where, by_larq, by_sign])
def test_each_spelling_before_a_dense_layer(binarize):
    net = Net()
    model = net.model(net.MatMul(binarize(net, net.input("x", ["rows", 100])), signs(100, 37)))
    samples = [sample(rows, 100) for rows in (0, 1, 2, 7, 50)]
    assert_binary(model, *samples, {"x": noise(5, 100)})


@pytest.mark.parametrize("binarize", [by_larq, by_sign])
def test_each_spelling_before_a_convolution(binarize):
    net = Net()
    x = binarize(net, net.input("x", [1, 64, 6, 7]))
    model = net.model(net.Conv(x, scaled_signs(20, 64, 3, 3), noise(20), pads=PADS))
    assert_binary(model, sample(1, 64, 6, 7), {"x": noise(1, 64, 6, 7)})


@pytest.mark.parametrize("channels", [32, 33, 100, 256])
def test_counts_of_channels(channels):
    net = Net()
    x = by_where(net, net.input("x", [2, channels, 5, 6]))
    model = net.model(net.Conv(x, signs(19, channels, 3, 3), pads=PADS))
    assert_binary(model, sample(2, channels, 5, 6), tolerance=0)


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((24, 96, 1, 1), {}),
        ((24, 96, 3, 2), {"strides": [2, 3], "pads": [1, 0, 2, 1]}),
        ((24, 96, 3, 3), {"dilations": [2, 1], "pads": [4, 3, 2, 1]}),
        ((24, 32, 3, 3), {"group": 3, "pads": PADS}),
        ((10, 48, 3, 3), {"group": 2, "pads": PADS}),
    ],
    ids=["pointwise", "strided", "dilated", "groups-of-32", "groups-of-48"],
)
def test_windows(shape, window):
    net = Net()
    x = by_where(net, net.input("x", [1, 96, 7, 8]))
    assert_binary(net.model(net.Conv(x, scaled_signs(*shape), **window)), sample(1, 96, 7, 8))


@pytest.mark.parametrize(("value", "pads"), [(1, [0] * 4), (-1, [0] * 4), (0, [0] * 4), (1, PADS)])
def test_a_pad_before_the_convolution(value, pads):
    net = Net()
    x = net.Pad(
        by_where(net, net.input("x", [1, 40, 5, 6])), ints(0, 0, 1, 2, 0, 0, 1, 0), F(value)
    )
    model = net.model(net.Conv(x, signs(17, 40, 3, 3), pads=pads))
    assert_binary(model, sample(1, 40, 5, 6), layers=0 if value == 0 or any(pads) else 1)


def test_weights_that_are_the_sign_of_a_constant():
    net = Net()
    x = by_where(net, net.input("x", [5, 70]))
    w = net.Mul(net.Sign(noise(33, 70)), noise(33, 1))
    assert_binary(net.model(net.Gemm(x, w, noise(33), transB=1)), sample(5, 70))


def two_layers(shape, binarize=by_where):
    net = Net()
    x = net.Conv(binarize(net, net.input("x", shape)), scaled_signs(70, 33, 3, 3), pads=PADS)
    x = binarize(net, batch_norm(net, x, 70))
    x = net.Conv(x, signs(21, 70, 3, 3), pads=PADS, strides=[2, 2])
    return net.model(batch_norm(net, x, 21))


@pytest.mark.parametrize(
    "target",
    [
        "host",
        "x86-64-v2",
        "aarch64",
        "c",
        "x86-64-v2,x86-64-v3",
        native("x86-64-v4", "avx512bw", "avx512vl"),
        native("x86-64-v4+vpopcnt", "avx512_vpopcntdq"),
    ],
)
def test_two_layers_with_batch_norms(target):
    assert_binary(two_layers([2, 33, 8, 7]), sample(2, 33, 8, 7), layers=2, target=target)


@pytest.mark.parametrize("options", [{"opt_level": 0}, {"executor": "interpreter"}], ids=str)
def test_two_layers_compiled_in_other_ways(options):
    assert_right(two_layers([1, 33, 4, 3]), sample(1, 33, 4, 3), **options)


@pytest.mark.parametrize("binarize", [by_larq, by_sign])
def test_two_layers_of_symbolic_size(binarize):
    sizes = [(0, 3, 3), (1, 1, 1), (2, 2, 9), (1, 20, 17)]
    samples = (sample(n, 33, h, w) for n, h, w in sizes)
    assert_binary(two_layers(["n", 33, "h", "w"], binarize), *samples, layers=2, threads=2)


@pytest.mark.parametrize("binarize", [by_where, by_sign])
def test_a_sum_that_lies_exactly_on_its_threshold(binarize):
    net = Net()
    x = net.MatMul(by_where(net, net.input("x", [40, 64])), signs(64, 64))
    means = 2 * np.rint(3 * noise(64))
    x = net.BatchNormalization(x, signs(64), np.zeros(64, F), means, np.full(64, 3, F), epsilon=1.0)
    model = net.model(net.MatMul(binarize(net, x), signs(64, 9)))
    assert_binary(model, sample(40, 64), layers=2, tolerance=0)


def test_pooling_and_flattening_before_a_dense_layer():
    net = Net()
    x = net.Conv(by_where(net, net.input("x", ["n", 32, 8, 8])), signs(40, 32, 3, 3))
    x = batch_norm(net, net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 40)
    model = net.model(net.MatMul(net.Flatten(by_where(net, x)), signs(360, 10)))
    assert_binary(model, sample(1, 32, 8, 8), sample(5, 32, 8, 8), layers=2)


def test_signs_that_something_else_reads_too():
    net = Net()
    x = by_where(net, net.input("x", [1, 32, 5, 5]))
    y = net.Conv(x, signs(32, 32, 3, 3), pads=PADS)
    assert_binary(net.model(net.Add(x, y), x, net.Conv(x, noise(8, 32, 1, 1))), sample(1, 32, 5, 5))


@pytest.mark.parametrize("target", ["host", "x86-64-v2", "aarch64"])
def test_counts_do_not_overflow_where_every_bit_differs(target):
    net = Net()
    depth = 70_000
    w = np.tile(F([1, -1]), (depth, 4))
    model = net.model(net.MatMul(by_where(net, net.input("x", [2, depth])), w))
    assert_binary(model, {"x": np.tile(F([[1], [-1]]), depth)}, tolerance=0, target=target)


def test_a_nan_is_not_at_least_zero():
    net = Net()
    model = net.model(net.MatMul(by_where(net, net.input("x", [3, 64])), signs(64, 9)))
    x = noise(3, 64)
    x[0, :9], x[1, :9] = np.nan, -np.nan
    assert_binary(model, {"x": x})


@pytest.mark.parametrize("second", [by_where, by_larq, by_sign])
@pytest.mark.parametrize("first", [by_where, by_larq, by_sign])
@pytest.mark.parametrize("shape", [[2, 64, 9, 8], ["n", 64, "h", "w"]], ids=str)
def test_a_nan_goes_as_far_as_in_floats(first, second, shape):
    net = Net()
    y = net.Conv(first(net, net.input("x", shape)), scaled_signs(64, 32, 3, 3), pads=PADS, group=2)
    y = net.Conv(second(net, batch_norm(net, y, 64)), signs(40, 64, 3, 3), strides=[2, 2])
    z = net.Conv(second(net, batch_norm(net, y, 40)), signs(33, 40, 1, 1))
    x = noise(2, 64, 9, 8)
    x[1, 40, 0, 7] = np.nan
    assert_binary(net.model(y, z), {"x": x}, layers=3)


def test_a_nan_that_arises_between_two_layers():
    net = Net()
    y = net.MatMul(by_sign(net, net.input("x", [6, 64])), signs(64, 32))
    y = net.Mul(y, np.where(np.arange(32) == 3, F(np.inf), F(1)))
    model = net.model(net.MatMul(by_sign(net, y), signs(32, 9)))
    x = noise(6, 64)
    x[2] = 0
    with np.errstate(invalid="ignore"):
        assert_binary(model, {"x": x}, layers=2)


@pytest.mark.parametrize("value", [0, 0.5, 1.001])
def test_weights_that_are_not_two_valued_stay_floats(value):
    net, w = Net(), signs(64, 20)
    w[63, 19] = value
    model = net.model(net.MatMul(by_where(net, net.input("x", [3, 64])), w))
    assert_right(model, sample(3, 64))
    assert not popcounts(model)


def test_near_misses_keep_their_values():
    net = Net()
    x, w = net.input("x", [3, 64]), signs(64, 64)
    test = net.GreaterOrEqual(x, F(0))
    lefts = [
        net.Where(test, F(1), F(0)),
        net.Where(test, F(-1), F(1)),
        net.Where(test, F(2), F(-2)),
    ]
    lefts += [net.Sign(net.Add(net.Sign(x), F(shift))) for shift in (1, -0.1)]
    outputs = [net.MatMul(left, w) for left in lefts]
    outputs.append(net.MatMul(by_where(net, x), w * noise(64, 1)))
    assert_right(net.model(*outputs), sample(3, 64))


def test_padding_before_the_second_sign():
    net = Net()
    y = net.Conv(by_where(net, net.input("x", [1, 32, 6, 6])), signs(32, 32, 1, 1))
    y = by_where(net, net.Pad(y, ints(0, 0, 1, 1, 0, 0, 1, 1), F(0)))
    assert_binary(net.model(net.Conv(y, signs(32, 32, 3, 3))), sample(1, 32, 6, 6), layers=2)
