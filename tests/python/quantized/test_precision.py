"""The keyword `precision` of `tenon.compile`."""

import ml_dtypes
import numpy as np
import pytest
from support.low_precision import assert_right, exact, native
from support.models import Net, dense_model, noise

import tenon

F = np.float32
each_target = pytest.mark.parametrize(
    "target", ["aarch64+bf16", native("x86-64-v4+bf16", "avx512_bf16")]
)


def rounded(x):
    return x.astype(F).astype(ml_dtypes.bfloat16).astype(float)


def assert_rounds(model, *samples, expected, tolerance=1e-4, **options):
    def oracle(_, inputs):
        return [expected(**inputs).astype(F)]

    assert_right(
        model, *samples, oracle=oracle, tolerance=tolerance, precision="bfloat16", **options
    )


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_target_with_no_such_instruction_stays_float32_and_says_so(precision):
    model, x = dense_model(depth=128, columns=64), noise(9, 128)
    with pytest.warns(UserWarning, match="float32"):
        compiled = tenon.compile(model, target="x86-64-v2", precision=precision)
    np.testing.assert_array_equal(compiled(x), tenon.compile(model, target="x86-64-v2")(x))


def test_an_unknown_precision_is_refused_with_the_known_ones():
    with pytest.raises(tenon.Error) as caught:
        tenon.compile(dense_model(), precision="half")
    assert all(name in str(caught.value) for name in ("half", "bfloat16", " float16"))


@each_target
@pytest.mark.parametrize("depth", [128, 101])
def test_a_product_rounds_its_factors_and_nothing_else(depth, target):
    net, w, bias = Net(), noise(depth, 70), 10 * noise(70)
    model = net.model(net.Add(net.MatMul(net.input("x", ["rows", depth]), w), bias))
    samples = ({"x": noise(rows, depth)} for rows in (0, 1, 2, 23))
    assert_rounds(model, *samples, expected=lambda x: rounded(x) @ rounded(w) + bias, target=target)


@each_target
def test_an_odd_depth_takes_no_nan_from_the_next_row(target):
    net = Net()
    model = net.model(net.MatMul(net.input("x", ["m", "k"]), net.input("y", ["k", "n"])))
    samples = [{"x": noise(9, k), "y": noise(k, 35)} for k in (1, 33, 64)]
    for inputs in samples:
        inputs["x"][4, 0] = np.nan
    assert_rounds(model, *samples, expected=lambda x, y: rounded(x) @ rounded(y), target=target)


@each_target
@pytest.mark.parametrize(("channels", "stride"), [(32, 1), (19, 2)])
def test_a_convolution(channels, stride, target):
    def convolution(w):
        net = Net()
        x = net.input("x", [2, channels, 9, 8])
        return net.model(net.Conv(x, w, noise(27), pads=[1] * 4, strides=[stride] * 2))

    w = noise(27, channels, 3, 3)
    assert_rounds(
        convolution(w),
        {"x": noise(2, channels, 9, 8)},
        expected=lambda x: exact(convolution(rounded(w)), {"x": rounded(x)})[0],
        target=target,
        opt_level=1,
    )


@each_target
def test_attention_of_symbolic_length(target):
    """A probability that lies near a tie may round either way, which takes some tolerance."""
    net = Net()
    q = net.input("q", [2, "queries", 32])
    k, v = (net.input(name, [2, "keys", 32]) for name in "kv")
    scores = net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]))
    model = net.model(net.MatMul(net.Softmax(scores), v))

    def expected(q, k, v):
        weights = np.exp(rounded(q) @ rounded(k).swapaxes(1, 2))
        return rounded(weights / weights.sum(-1, keepdims=True)) @ rounded(v)

    *samples, single = (
        {
            "q": noise(2, queries, 32),
            "k": noise(2, keys, 32, seed=1),
            "v": noise(2, keys, 32, seed=2),
        }
        for queries, keys in [(2, 1), (13, 13), (40, 67), (1, 37)]
    )
    assert_rounds(model, *samples, expected=expected, tolerance=5e-4, target=target)
    # One query reads keys and values where they lie, and so need not round them.
    assert_rounds(model, single, expected=expected, tolerance=1e-2, target=target)
