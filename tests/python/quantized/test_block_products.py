"""Products of block-quantised weights, whose activations `precision="int8"` rounds in groups."""

from math import ceil

import numpy as np
import pytest
from support.low_precision import MICROSOFT, codes, native, results, saved_size
from support.models import Net, ints, noise
from support.oracle import assert_agrees, assert_same, kernel_calls

import tenon

F = np.float32
TARGETS = [
    "x86-64-v2",
    "aarch64+dotprod",
    "aarch64+i8mm",
    native("x86-64-v3+vnni", "avx_vnni"),
    native("x86-64-v4", "avx512bw", "avx512vl"),
    native("x86-64-v4+vnni", "avx512_vnni"),
]


def product(bits, group=32, depth=128, columns=70, zero=False, rows="rows"):
    """A model, and its weights in float64. The first columns have the extreme codes throughout."""
    random = np.random.default_rng([bits, group])
    half = 1 << (bits - 1)
    steps = random.integers(-half, half, (depth, columns)).astype(np.int8)
    steps[:, :2] = -half, half - 1
    scales = noise(depth // group, columns)
    zeros = random.integers(-half, half, scales.shape).astype(np.int8) * np.int8(zero)
    net = Net(21)
    weights = net.DequantizeLinear(steps, scales, zeros, axis=0, block_size=group)
    source = net.model(net.Relu(net.MatMul(net.input("x", [rows, depth]), weights)))
    return source, (steps.astype(float) - zeros.repeat(group, 0)) * scales.repeat(group, 0)


def whole_steps(rows, group, depth=128):
    """Activations that int8 holds exactly. The first rows have the extreme codes throughout."""
    random = np.random.default_rng(rows)
    steps = random.integers(-127, 128, (rows, depth // group, group))
    steps[..., 3] = 127
    steps[:1], steps[1:2] = 127, -127
    return (steps * 2.0 ** random.integers(-3, 3, (*steps.shape[:2], 1))).reshape(rows, depth)


def assert_exact(bits, group, target="host", counts=(1, 3, 4, 9), **shape):
    source, weights = product(bits, group, **shape)
    options = {"precision": "int8"}
    assert set(kernel_calls(source, target=target, **options)) <= {"blocks"}
    samples = [whole_steps(rows, group) for rows in counts]
    found = results(source, [{"x": x.astype(F)} for x in samples], target, **options)
    for x, outputs in zip(samples, found, strict=True):
        assert_same(outputs, [np.maximum(x @ weights, 0).astype(F)], 2e-6)


@pytest.mark.parametrize("zero", [False, True])
@pytest.mark.parametrize(("bits", "group"), [(4, 32), (5, 32), (6, 16), (8, 32), (4, 64), (5, 16)])
def test_integers_are_summed_exactly(bits, group, zero):
    assert_exact(bits, group, zero=zero, counts=(1, 3, 4, 9, 600, 0))


@pytest.mark.filterwarnings("ignore:.*multiplies int8 no faster")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("bits", [4, 5, 8])
def test_other_targets(bits, target):
    assert_exact(bits, 32, target, zero=bits == 5)


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_fixed_shapes(rows):
    assert_exact(4, 32, rows=rows, counts=[rows], columns=64)


def test_rounding_is_small_and_stays_in_its_row():
    source, weights = product(8)
    x = noise(6, 128) * F([[1], [1e-20], [1e20], [0], [1], [1]])
    x[4, 5], x[5, 70] = np.nan, np.inf
    (found,) = tenon.compile(source, precision="int8").run({"x": x})
    for ours, row in zip(found[:4], x, strict=False):
        expected = row @ weights
        np.testing.assert_allclose(ours, np.maximum(expected, 0), atol=0.01 * abs(expected).max())
    assert np.isnan(found[4]).all()
    assert not np.isfinite(found[5][found[5] != 0]).any()


def test_by_default_activations_are_not_rounded_to_bytes():
    assert "blocks" not in kernel_calls(product(8)[0])


@pytest.mark.parametrize("bits", [4, 5, 6])
def test_codes_take_only_their_bits(bits, tmp_path):
    def size(bits):
        return saved_size(product(bits, 32, 1024, 2048)[0], tmp_path, precision="int8")

    assert size(8) - size(bits) == pytest.approx((8 - bits) * 1024 * 2048 / 8, abs=70_000)


@pytest.mark.parametrize("has_zero", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_table_in_blocks(bits, has_zero):
    zeros = [codes(np.uint8, 9, ceil(3 * bits / 8))] * has_zero
    net = Net()
    ids = net.input("ids", ["batch", "n"], np.int64)
    inputs = codes(np.uint8, 9, 96 * bits // 8), ids, noise(9, 3), *zeros
    source = net.model(
        net.GatherBlockQuantized(*inputs, bits=bits, block_size=32, domain=MICROSOFT)
    )
    for level in (0, 2):
        assert_agrees(source, {"ids": ints(8, 0, -2, 3).reshape(2, 2)}, opt_level=level)
    with pytest.raises(tenon.InputError, match="out of range"):
        tenon.compile(source).run({"ids": ints(9)[None]})


@pytest.mark.parametrize(
    ("options", "bits", "error"),
    [
        ({"weights": "float16"}, 16, 1e-3),
        ({"weights": "int8"}, 8, 0.02),
        ({"weights": "int4-g32"}, 9, 0.02),
        ({"weights": "int4-g32", "precision": "int8"}, 9, 0.03),
    ],
    ids=str,
)
def test_a_tied_table_is_stored_once(options, bits, error, tmp_path):
    """Its first column is what all the rows share, which stays in float32."""
    table = noise(8200, 320)
    table[:, 0] += 5
    net = Net()
    weights = net.weight(table)
    rows = net.Gather(weights, net.input("ids", ["n"], np.int64))
    source = net.model(net.MatMul(net.Tanh(rows), net.Transpose(weights)))
    assert saved_size(source, tmp_path, **options) < table.size * bits / 8 + 250_000
    samples = [{"ids": ints(*range(8199, 0, -step))} for step in (9000, 3000, 300)]
    assert_agrees(source, *samples, tolerance=error, **options)
