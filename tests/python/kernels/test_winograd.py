import numpy as np
import pytest
from support.convolutions import CONVOLUTIONS
from support.models import Net, noise
from support.oracle import assert_agrees, kernel_calls

import tenon


def convolution(shape, weights, attributes):
    net = Net()
    scale = np.float32(np.prod(weights[1:]) ** -0.5)
    y = net.Conv(net.input("x", shape), noise(*weights) * scale, noise(weights[0]), **attributes)
    return net.model(net.Add(net.Relu(y), net.Tanh(y)))


def uses_winograd(model, **options):
    return "winograd" in kernel_calls(model, target="x86-64-v3", **options)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_fixed_sizes(name):
    shape, weights, attributes = CONVOLUTIONS[name]
    model = convolution(shape, weights, attributes)
    assert uses_winograd(model)
    assert_agrees(model, {"x": noise(*shape)}, threads=3)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_symbolic_sizes(name):
    shape, weights, attributes = CONVOLUTIONS[name]
    model = convolution(["n", shape[1], *"hw"[: len(shape) - 2]], weights, attributes)
    assert uses_winograd(model)
    sizes = [shape, (3, shape[1], *weights[2:]), (1, shape[1], *(n + 1 for n in shape[2:]))]
    assert_agrees(model, *({"x": noise(*size)} for size in sizes), threads=2)


def test_results_do_not_depend_on_the_threads():
    model = convolution(*CONVOLUTIONS["many blocks"])
    x = noise(1, 32, 70, 101)
    np.testing.assert_array_equal(*(tenon.compile(model, threads=n)(x) for n in (1, 5)))


def test_a_run_does_not_see_the_last_runs_inputs():
    shape, weights, attributes = CONVOLUTIONS["small and deep"]
    samples = ({"x": noise(*shape, seed=seed)} for seed in range(2))
    assert_agrees(convolution(shape, weights, attributes), *samples)


def test_level_one_leaves_it_out():
    model = convolution(*CONVOLUTIONS["3x3"])
    assert [uses_winograd(model, opt_level=level) for level in (1, 2)] == [False, True]


@pytest.mark.parametrize(
    ("weights", "attributes"),
    [((32, 32, 3, 3), {"strides": [2, 2]}), ((32, 1, 3, 3), {"group": 32})],
    ids=["strided", "depthwise"],
)
def test_other_convolutions_are_direct(weights, attributes):
    assert not uses_winograd(convolution((1, 32, 40, 40), weights, attributes))
