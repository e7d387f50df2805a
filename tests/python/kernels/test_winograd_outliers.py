"""No result of Winograd's method depends on an input outside its window."""

import numpy as np
import pytest
from support.convolutions import CONVOLUTIONS
from support.low_precision import exact, results
from support.models import Net, noise
from support.oracle import kernel_calls, reference

import tenon

# The one that docs/onnx.md states.
BOUND = 1e-4
OUTLIERS = [np.nan, np.inf, -np.inf, 3e38, 1e9, -9999]


def convolution(shape, weights, attributes, operator="Conv"):
    net = Net()
    model = net.model(net.node(operator, net.input("x", shape), weights, **attributes))
    assert "winograd" in kernel_calls(model, target="x86-64-v3")
    return model


def largest_in_windows(x, weights, attributes):
    """For each result, the largest magnitude at the pixels that it reads."""
    window = {name: value for name, value in attributes.items() if name != "group"}
    pixels = np.abs(x).max(1, keepdims=True)
    largest = 0
    for tap in np.eye(np.prod(weights.shape[2:]), dtype=np.float32):
        net = Net()
        shift = net.Conv(
            net.input("x", pixels.shape), tap.reshape(1, 1, *weights.shape[2:]), **window
        )
        largest = np.maximum(largest, exact(net.model(shift), {"x": pixels})[0])
    return largest


def with_outliers(shape, seed):
    """Some spikes of any size, in one channel or in all, and a region that is faint or empty."""
    random = np.random.default_rng(seed)
    x = noise(*shape, seed=seed)
    for _ in range(1 + x[0, 0].size // 40):
        pixel = tuple(random.integers(shape[2:]))
        channels = random.choice([slice(None), random.integers(shape[1])])
        x[(0, channels, *pixel)] = random.choice([-1, 1]) * 2 ** random.uniform(0, 6) ** (
            1 + seed % 2
        )
    start = random.integers(shape[-1] // 2)
    x[..., start : start + shape[-1] // 3] *= [0, 1e-12, 0.05][seed % 3]
    return x


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_the_error_is_relative_to_a_results_own_window(name, is_symbolic):
    shape, weight_shape, attributes = CONVOLUTIONS[name]
    weights = noise(*weight_shape)
    declared = ["n", shape[1], *"hw"[: len(shape) - 2]] if is_symbolic else shape
    model = convolution(declared, weights, attributes)
    samples = [{"x": with_outliers(shape, seed)} for seed in range(6)]
    sizes = np.abs(weights).reshape(len(weights), -1).sum(1).reshape(-1, *[1] * (len(shape) - 2))
    for inputs, (found,) in zip(samples, results(model, samples, threads=2), strict=True):
        allowed = BOUND * sizes * largest_in_windows(inputs["x"], weights, attributes)
        assert (np.abs(found - exact(model, inputs)[0]) <= allowed).all()


def assert_only_readers_change(model, shape, target="host"):
    """With one element of each kind of outlier, somewhere."""
    clean = noise(*shape)
    samples = [{"x": clean.copy()} for _ in OUTLIERS]
    for seed, (inputs, value) in enumerate(zip(samples, OUTLIERS, strict=True)):
        inputs["x"][tuple(np.random.default_rng(seed).integers(shape))] = value
    for inputs, (found,) in zip(samples, results(model, samples, target), strict=True):
        np.testing.assert_allclose(found, reference(model, inputs)[0], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_an_outlier_reaches_only_the_results_that_read_it(name):
    shape, weights, attributes = CONVOLUTIONS[name]
    assert_only_readers_change(convolution(shape, noise(*weights) / 8, attributes), shape)


@pytest.mark.parametrize("target", ["x86-64-v2", "aarch64", "wasm", "x86-64-v2,x86-64-v3"])
@pytest.mark.parametrize("name", ["odd channels", "groups of 16"])
def test_other_targets(name, target):
    shape, weights, attributes = CONVOLUTIONS[name]
    assert_only_readers_change(convolution(shape, noise(*weights) / 8, attributes), shape, target)


def test_a_transposed_convolution():
    shape, attributes = (1, 64, 20, 20), {"strides": [2, 2], "pads": [1, 1, 1, 1]}
    model = convolution(shape, noise(64, 32, 4, 4) / 8, attributes, "ConvTranspose")
    assert_only_readers_change(model, shape)


@pytest.mark.parametrize("taps", [3, 5])
def test_a_masked_tap_reads_nothing(taps):
    weights = noise(32, 32, taps, taps) / 8
    weights.reshape(32, 32, -1)[..., taps * taps // 2 :] = 0
    model = convolution((1, 32, 24, 24), weights, {"pads": [taps // 2] * 4})
    compiled = tenon.compile(model)
    for place in range(8, 12):
        x = noise(1, 32, 24, 24)
        x[..., place, place] = 1e9
        np.testing.assert_allclose(compiled(x), exact(model, {"x": x})[0], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("size", [4, 8, 16, 32])
def test_a_hole_sums_to_zero_in_its_own_group(size):
    mask = np.ones((1, 96, 24, 24), np.float32)
    mask[:, size : 2 * size, 3:14, 6:19] = 0
    net, weights = Net(), np.ones((96, size, 3, 3), np.float32)
    model = net.model(net.Conv(net.input("x", mask.shape), weights, group=96 // size))
    np.testing.assert_array_equal(
        tenon.compile(model)(mask) == 0, exact(model, {"x": mask})[0] == 0
    )
