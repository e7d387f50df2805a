"""Models of float32 on Vulkan and OpenCL, many of whose devices have no float64."""

import re

import numpy as np
import pytest
from onnx import TensorProto
from support.low_precision import stage
from support.models import Net, ints, noise
from support.oracle import assert_same

import tenon


def compiled(model, target="vulkan"):
    kernels = stage(model, "source", target=target)
    assert not re.search(r"\bdouble|\dlf\b", kernels)
    return tenon.compile(model, target=target)


def resize(mode, **attributes):
    net = Net()
    x, sizes = net.input("x", [1, 1, "h", 3]), net.input("sizes", [1], np.int64)
    model = net.model(net.Resize(x, "", "", sizes, axes=[2], mode=mode, **attributes))
    pairs = [(6, 9), (14, 4), (7, 49)]
    return model, [{"x": noise(1, 1, h, 3), "sizes": ints(size)} for h, size in pairs]


def nearest():
    return resize("nearest")


def cubic():
    return resize("cubic", antialias=1)


def counting():
    net = Net()
    model = net.model(net.Exp(net.Range(*(net.input(name, []) for name in "abc"))))
    return model, [dict(zip("abc", map(np.array, np.float32([0.1, 1, 0.3])), strict=True))]


def powers():
    net = Net()
    x = net.input("x", [5])
    model = net.model(net.Pow(x, net.input("n", [5], np.int64)), net.Pow(x, np.array(5)))
    return model, [{"x": np.float32([-2, 0.5, -1, 0, -1.5]), "n": ints(3, -2, 2**40 + 1, 0, 4)}]


def normal():
    net = Net()
    x = net.input("x", [50])
    return net.model(net.Add(x, net.RandomNormalLike(x, seed=1.0))), [{"x": noise(50)}]


def fourier():
    net = Net()
    return net.model(net.DFT(net.input("x", [1, "n", 1]))), [{"x": noise(1, 11, 1)}]


def running_sum():
    net = Net()
    model = net.model(net.CumSum(net.input("x", ["n"]), np.array(0)))
    return model, [{"x": np.full(20_000, 0.1, np.float32)}]


@pytest.mark.parametrize(
    ("case", "target"),
    [
        *((x, "vulkan") for x in (nearest, cubic, counting, powers, normal, fourier, running_sum)),
        (nearest, "opencl"),
    ],
)
def test_an_operator_gives_what_it_does_on_the_cpu(case, target):
    model, samples = case()
    ours, on_cpu = compiled(model, target), tenon.compile(model)
    for inputs in samples:
        assert_same(ours.run(inputs), on_cpu.run(inputs), 1e-6)


@pytest.mark.parametrize("target", ["vulkan", "opencl"])
def test_sine_and_cosine_of_any_size(target):
    net = Net()
    model = net.model(net.Sin(net.input("x", ["n"])), net.Cos("x"))
    sizes = noise(4000) * 2.0 ** np.linspace(-30, 127, 4000)
    x = np.float32([*sizes, *np.arange(500) * np.pi / 2, -0.0, np.inf, np.nan])
    for found, function in zip(compiled(model, target)(x), (np.sin, np.cos), strict=True):
        with np.errstate(invalid="ignore"):
            expected = function(x.astype(np.float64)).astype(np.float32)
        np.testing.assert_array_max_ulp(found[:-2], expected[:-2], 3)
        assert np.isnan(found[-2:]).all()


def doubles(count, seed):
    """Floats of all sizes, some of which are close enough to cancel, and the special ones."""
    random = np.random.default_rng(seed)
    bits = random.integers(0, 2**64, count, np.uint64).view(np.float64)
    near = np.ldexp(random.integers(-(2**53), 2**53, count), random.integers(-60, 14, count))
    halves = random.integers(-9, 9, count) / 2
    special = random.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e-308, 1e308], count)
    return random.permutation(np.concatenate([bits, near, near * 2.0**-1010, halves, special]))


def test_float64_within_a_model_is_exact():
    net = Net(opset=26)
    x, y = (net.BitCast(net.input(name, ["n"], np.int64), to=TensorProto.DOUBLE) for name in "xy")
    wide = [net.node(name, x, y) for name in ("Add", "Sub", "Mul", "Div", "Min", "Max")]
    wide += [net.node(name, x) for name in ("Floor", "Ceil", "Round", "Neg", "Abs")]
    single = net.Cast(x, to=TensorProto.FLOAT)
    wide += [net.Cast(each, to=TensorProto.DOUBLE) for each in ("x", single)]
    outputs = [net.BitCast(each, to=TensorProto.INT64) for each in [*wide, net.Sin(x), net.Cos(x)]]
    outputs += [net.node(name, x, y) for name in ("Less", "LessOrEqual", "Equal")]
    outputs += [net.Cast(x, to=to) for to in (TensorProto.INT64, TensorProto.UINT8)]
    model = net.model(*outputs)
    inputs = {"x": doubles(4000, 0).view(np.int64), "y": doubles(4000, 1).view(np.int64)}
    pairs = zip(compiled(model).run(inputs), tenon.compile(model).run(inputs), strict=True)
    for position, (found, expected) in enumerate(pairs):
        if position < len(wide) + 2:
            found, expected = found.view(np.float64), expected.view(np.float64)
        if position in (len(wide), len(wide) + 1):
            with np.errstate(invalid="ignore"):
                expected = (np.sin, np.cos)[position - len(wide)](inputs["x"].view(np.float64))
            np.testing.assert_allclose(found, expected, rtol=0, atol=2e-16)
            continue
        np.testing.assert_array_equal(found, expected, str(position))
        assert (np.signbit(found) == np.signbit(expected))[expected == 0].all(), position


def test_a_model_of_float64_keeps_the_type():
    net = Net()
    model = net.model(net.Mul(net.input("x", [2], np.float64), "x"))
    assert "double" in stage(model, "source", target="opencl")
