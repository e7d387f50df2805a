import numpy as np
import pytest
from support.models import Net, noise
from support.oracle import assert_agrees, kernel_calls, reference

import tenon

# The input's shape, the weights' shape, and the attributes.
CONVOLUTIONS = {
    "3x3": ((1, 32, 19, 22), (40, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
    "unpadded": ((2, 32, 18, 13), (32, 32, 3, 3), {}),
    "lopsided padding": ((1, 32, 16, 16), (32, 32, 3, 3), {"pads": [0, 2, 1, 0]}),
    "odd channels": ((1, 37, 20, 20), (109, 37, 3, 3), {"pads": [1, 1, 1, 1]}),
    "many blocks": ((1, 32, 70, 101), (32, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
    "small and deep": ((1, 256, 7, 7), (256, 256, 3, 3), {"pads": [1, 1, 1, 1]}),
    "dilated": ((1, 32, 25, 31), (32, 32, 3, 3), {"pads": [2, 3, 2, 3], "dilations": [2, 3]}),
    "5x5": ((1, 32, 21, 21), (48, 32, 5, 5), {"pads": [2, 2, 2, 2]}),
    "7x1": ((1, 64, 30, 9), (64, 64, 7, 1), {"pads": [3, 0, 3, 0]}),
    "1-D": ((2, 64, 100), (64, 64, 3), {"pads": [1, 1]}),
    "1-D, long and dilated": ((1, 64, 300), (64, 64, 11), {"pads": [15, 15], "dilations": [3]}),
    "groups of 4": ((1, 64, 24, 24), (64, 4, 3, 3), {"pads": [1, 1, 1, 1], "group": 16}),
    "groups of 32": ((1, 96, 24, 24), (192, 32, 3, 3), {"pads": [1, 1, 1, 1], "group": 3}),
}


def convolution(shape, weights, attributes):
    net = Net()
    scale = np.float32(np.prod(weights[1:]) ** -0.5)
    y = net.Conv(net.input("x", shape), noise(*weights) * scale, noise(weights[0]), **attributes)
    return net.model(net.Add(net.Relu(y), net.Tanh(y)))


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_fixed_sizes(name):
    shape, weights, attributes = CONVOLUTIONS[name]
    model = convolution(shape, weights, attributes)
    assert "winograd" in kernel_calls(model, target="x86-64-v3")
    assert_agrees(model, {"x": noise(*shape)}, threads=3)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_symbolic_sizes(name):
    shape, weights, attributes = CONVOLUTIONS[name]
    model = convolution(["n", shape[1], *"hw"[: len(shape) - 2]], weights, attributes)
    assert "winograd" in kernel_calls(model, target="x86-64-v3")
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


def test_level_one_keeps_a_nan_within_its_windows():
    model = convolution(*CONVOLUTIONS["3x3"])
    x = noise(1, 32, 19, 22)
    x[0, 3, 9, 9] = np.nan
    assert "winograd" not in kernel_calls(model, opt_level=1)
    assert np.isnan(reference(model, {"x": x})[0]).sum() == 9 * 40
    assert_agrees(model, {"x": x}, opt_level=1)


@pytest.mark.parametrize(
    ("weights", "attributes"),
    [((32, 32, 3, 3), {"strides": [2, 2]}), ((32, 1, 3, 3), {"group": 32})],
    ids=["strided", "depthwise"],
)
def test_other_convolutions_are_direct(weights, attributes):
    assert "winograd" not in kernel_calls(convolution((1, 32, 40, 40), weights, attributes))
