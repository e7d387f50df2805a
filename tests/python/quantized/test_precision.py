"""The keyword `precision` of `tenon.compile`."""

import ml_dtypes
import numpy as np
import pytest
from support.low_precision import (
    BFLOAT16_TARGETS,
    CPU_FEATURES,
    assert_right,
    eighths,
    exact,
    native,
    results,
    saved_size,
    stage,
)
from support.models import Net, dense_model, noise
from support.oracle import kernel_calls
from support.systems import Linux, drive

import tenon

F = np.float32
each_target = pytest.mark.parametrize("target", BFLOAT16_TARGETS)
ZEN = native("x86-64-v4+bf16", "avx512_bf16")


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
    assert all(name in str(caught.value) for name in ("half", "auto", "bfloat16", " float16"))


@each_target
@pytest.mark.parametrize("depth", [128, 101])
def test_a_product_rounds_its_factors_and_nothing_else(depth, target):
    net, w, bias = Net(), noise(depth, 70), 10 * noise(70)
    model = net.model(net.Add(net.MatMul(net.input("x", ["rows", depth]), w), bias))
    samples = ({"x": noise(rows, depth)} for rows in (0, 2, 23, 75))
    assert_rounds(model, *samples, expected=lambda x: rounded(x) @ rounded(w) + bias, target=target)
    # The kernel for one row need not round it.
    row = {"x": eighths(1, depth)}
    assert_rounds(model, row, expected=lambda x: x @ rounded(w) + bias, target=target)


@each_target
def test_an_odd_depth_takes_no_nan_from_the_next_row(target):
    net = Net()
    model = net.model(net.MatMul(net.input("x", ["m", "k"]), net.input("y", ["k", "n"])))
    samples = [{"x": noise(9, k), "y": noise(k, 35)} for k in (0, 1, 33, 64)]
    for inputs in samples:
        inputs["x"][4, :1] = np.nan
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


def window(channels, side, outputs=None, fill=noise, **attributes):
    net = Net()
    x = net.input("x", [1, channels, side, side])
    w = fill(outputs or channels, channels, 3, 3) / 8
    return net.model(net.Conv(x, w, pads=[1] * 4, **attributes))


@pytest.mark.parametrize("target", [ZEN])
@pytest.mark.parametrize("rounds", [0, 1])
def test_winograd_s_algorithm_in_either_type(rounds, target):
    """The transforms of eighths are exact in bfloat16 too."""
    model = window(48, 13, 40, eighths, name="conv")
    parameters = {"conv": {"winograd": 1, "round_transforms": rounds}}
    options = {"precision": "bfloat16", "target": target, "parameters": parameters}
    assert "winograd" in kernel_calls(model, **options)
    assert ("vdpbf16ps" in stage(model, "asm", **options)) == rounds
    x = eighths(1, 48, 13, 13)
    with_outliers = x.copy()
    with_outliers[0, 3, 4, 4], with_outliers[0, :, 9:] = 2.0**20, 0
    assert_right(model, {"x": x}, **options)
    ((found,),) = results(model, [{"x": with_outliers}], **options)
    errors = np.abs(found - exact(model, {"x": with_outliers})[0])
    assert errors[..., 3:6, 3:6].max() < 1
    errors[..., 3:6, 3:6] = 0
    assert errors.max() < 1e-4


def test_a_matrix_unit_takes_the_direct_sum_where_float32_takes_winograd_s():
    model = window(64, 56)
    assert "winograd" in kernel_calls(model, target="x86-64-v4+amx")
    assert "winograd" not in kernel_calls(model, target="x86-64-v4+amx", precision="bfloat16")


@pytest.mark.parametrize("target", ["x86-64-v4+bf16", "x86-64-v4+amx", "aarch64+bf16"])
def test_weights_and_embeddings_are_stored_once_in_16_bits(target, tmp_path):
    net, table, w = Net(), noise(500, 512), noise(512, 1024)
    model = net.model(net.MatMul(net.Gather(table, net.input("ids", ["n"], np.int64)), w))
    size = saved_size(model, tmp_path, target=target, precision="bfloat16")
    assert 0.5 < size / (table.nbytes + w.nbytes) < 0.56


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86-64-v3", "vfmadd231ps"),
        ("x86-64-v4+bf16", "vdpbf16ps"),
        ("x86-64-v4+amx", "tdpbf16ps"),
        ("aarch64+fp16", ".8h"),
        ("aarch64+bf16+fp16", "bfmmla"),
    ],
)
def test_auto_takes_the_fastest_and_never_warns(target, instruction):
    assert instruction in stage(dense_model(96, 256, 192), "asm", target=target, precision="auto")


def test_intel_s_cores_never_get_the_slow_instruction():
    model = dense_model("rows", 256, 192)
    assert "vdpbf16ps" not in stage(model, "asm", target="x86-64-v4+amx", precision="bfloat16")


def test_several_levels_multiply_in_bfloat16_only_where_that_is_faster():
    model, x = dense_model(20, 128, 64), noise(20, 128)
    compiled = tenon.compile(model, target="x86-64-v4+bf16,x86-64-v3", precision="bfloat16")
    ((found,),) = drive(compiled, [{"x": x}], Linux())
    is_rounded = np.abs(found - exact(model, {"x": x})[0]).max() > 1e-3
    assert is_rounded == ({"avx512_bf16", "AuthenticAMD"} <= CPU_FEATURES)


@pytest.mark.parametrize(("depth", "columns"), [(64, 32), (203, 45), (1000, 9)])
def test_float16_on_arm(depth, columns):
    net = Net()
    model = net.model(net.MatMul(net.input("x", ["rows", depth]), eighths(depth, columns)))
    samples = [{"x": eighths(rows, depth)} for rows in (0, 1, 2, 19)]
    assert_right(model, *samples, target="aarch64+fp16", precision="float16")


def test_a_long_sum_of_float16_products_neither_stalls_nor_overflows():
    net, depth = Net(), 20_000
    model = net.model(net.MatMul(net.input("x", [5, depth]), np.full((depth, 16), 2, F)))
    inputs = {"x": np.full((5, depth), 4, F)}
    assert_right(model, inputs, target="aarch64+fp16", precision="float16")


def test_a_convolution_in_float16_on_arm():
    model = window(24, 9, 20, eighths, strides=[2, 2])
    inputs = {"x": eighths(1, 24, 9, 9)}
    assert_right(model, inputs, target="aarch64+fp16", precision="float16")
