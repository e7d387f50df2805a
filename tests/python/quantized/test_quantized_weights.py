"""Float products whose weights the model itself holds in a few bits."""

import ml_dtypes
import numpy as np
import pytest
from support.low_precision import (
    INTEGER_TARGETS,
    MICROSOFT,
    assert_right,
    codes,
    results,
    saved_size,
)
from support.models import Net, dense_model, noise
from support.oracle import reference

import tenon

F, U8 = np.float32, np.uint8


def packed(values, bits):
    """Along the last axis, with the first value in the lowest bits."""
    planes = np.unpackbits(values[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(planes.reshape(*values.shape[:-1], -1), axis=-1, bitorder="little")


class NBits:
    """The operands of a MatMulNBits, and the weights that they stand for."""

    def __init__(self, bits=4, block=32, depth=96, columns=21, zeros=None, bias=False, dtype=F):
        blocks = -(-depth // block)
        values = codes(U8, columns, blocks, block) >> (8 - bits)
        scales = (noise(columns, blocks) / 2**bits).astype(dtype)
        points = np.full((columns, blocks), 2 ** (bits - 1))
        self.operands = {"b": packed(values, bits), "scales": scales}
        self.operands |= {"zeros": "", "g_idx": "", "bias": ""}
        if zeros == "packed":
            points = codes(U8, columns, blocks, seed=1) >> (8 - bits)
            self.operands["zeros"] = packed(points, bits)
        if zeros == "float":
            points = self.operands["zeros"] = (points + noise(columns, blocks)).astype(dtype)
        if bias:
            self.operands["bias"] = noise(columns, dtype=dtype)
        weights = (values.astype(float) - points[..., None]) * scales[..., None]
        self.weights = weights.reshape(columns, -1)[:, :depth].T
        self.bias = self.operands["bias"] if bias else 0
        self.attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        self.depth, self.dtype = depth, dtype

    def model(self, *rows, run_time=()):
        net = Net()
        x = net.input("x", [*rows, self.depth], self.dtype)
        operands = [
            net.input(name, value.shape, value.dtype) if name in run_time else value
            for name, value in self.operands.items()
        ]
        return net.model(net.MatMulNBits(x, *operands, domain=MICROSOFT, **self.attributes))

    def oracle(self, _, inputs):
        return [(inputs["x"] @ self.weights + self.bias).astype(self.dtype)]

    def check(self, **options):
        samples = ({"x": noise(2, rows, self.depth, dtype=self.dtype)} for rows in (0, 1, 3, 50))
        assert_right(self.model(2, "rows"), *samples, oracle=self.oracle, **options)


@pytest.mark.parametrize(
    ("bits", "block", "depth", "zeros"),
    [
        (4, 32, 96, None),
        (4, 16, 75, "packed"),
        (4, 64, 128, "float"),
        (4, 128, 300, "packed"),
        (4, 128, 7, None),
        (2, 16, 80, "packed"),
        (2, 64, 130, None),
        (8, 32, 96, "packed"),
        (8, 128, 129, None),
        (8, 16, 40, "float"),
    ],
)
def test_matmul_nbits(bits, block, depth, zeros):
    NBits(bits, block, depth, zeros=zeros, bias=zeros == "packed").check()


@pytest.mark.parametrize(
    "options",
    [{"opt_level": 0}, {"executor": "interpreter"}, {"target": "x86-64-v2"}, {"target": "aarch64"}],
    ids=str,
)
def test_matmul_nbits_compiled_in_other_ways(options):
    NBits(depth=80, zeros="packed", bias=True).check(**options)


@pytest.mark.parametrize(
    ("bits", "zeros"), [(2, "packed"), (4, "packed"), (4, "float"), (8, "packed"), (8, None)]
)
def test_the_packing_is_that_of_onnx_runtime(bits, zeros):
    case = NBits(bits, depth=80, zeros=zeros, bias=True)
    assert_right(case.model(1), {"x": noise(1, 80)}, oracle=reference)


def test_matmul_nbits_of_float16():
    NBits(zeros="float", bias=True, dtype=np.float16).check(tolerance=4e-3)


def test_scales_and_zero_points_may_be_flat():
    case = NBits(zeros="packed")
    case.operands |= {name: case.operands[name].ravel() for name in ("scales", "zeros")}
    assert_right(case.model(3), {"x": noise(3, 96)}, oracle=case.oracle)


def test_the_operands_of_matmul_nbits_may_come_at_run_time():
    case = NBits(zeros="packed")
    given = {name: case.operands[name] for name in ("b", "scales", "zeros")}
    assert_right(case.model(3, run_time=given), given | {"x": noise(3, 96)}, oracle=case.oracle)


def test_large_weights_on_two_threads():
    case = NBits(depth=2048, columns=1100)
    samples = ({"x": noise(rows, 2048)} for rows in (1, 2, 70))
    assert_right(case.model("rows"), *samples, oracle=case.oracle, threads=2)


@pytest.mark.parametrize(
    ("depth", "zeros"),
    [(1024, None), (1024, "float"), (1024, "packed"), (992, "packed"), (1000, None), (1001, None)],
)
def test_packed_weights_stay_packed(depth, zeros, tmp_path):
    assert saved_size(NBits(depth=depth, columns=500, zeros=zeros).model(3), tmp_path) < depth * 500


@pytest.mark.parametrize(
    "change",
    [
        {"K": 64},
        {"N": 20},
        {"N": -21},
        {"block_size": 0},
        {"block_size": 16},
        {"bits": 8},
        {"b": codes(U8, 21, 3, 15)},
        {"b": noise(21, 3, 16)},
        {"scales": noise(21, 2)},
        {"zeros": codes(U8, 21, 1)},
        {"zeros": noise(21, 2)},
        {"bias": noise(20)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_operands_that_do_not_fit_are_a_model_error(change):
    case = NBits()
    (case.attributes if change.keys() <= case.attributes.keys() else case.operands).update(change)
    with pytest.raises(tenon.ModelError, match="MatMulNBits"):
        tenon.compile(case.model(3))


def test_a_permutation_of_groups_is_refused():
    case = NBits()
    case.operands["g_idx"] = np.arange(96, dtype=np.int32) % 3
    with pytest.raises(tenon.UnsupportedError, match="g_idx"):
        tenon.compile(case.model(3))


@pytest.mark.parametrize(
    ("dtype", "block", "has_zeros"),
    [
        (np.int8, 0, False),
        (np.uint8, 0, True),
        (np.int8, 64, True),
        (ml_dtypes.int4, 0, False),
        (ml_dtypes.int4, 32, False),
        (ml_dtypes.uint4, 48, True),
    ],
)
def test_weights_that_are_dequantised_stay_small(dtype, block, has_zeros, tmp_path):
    depth, columns, limits = 1024, 500, ml_dtypes.iinfo(dtype)
    random = np.random.default_rng(0)
    shape = (-(-depth // block), columns) if block else (columns,)
    values = random.integers(limits.min, limits.max + 1, (depth, columns))
    scales, zeros = noise(*shape) / 100, has_zeros * random.integers(0, 8, shape)
    groups = np.arange(depth) // block if block else ...
    weights = (values - zeros[groups]) * scales[groups].astype(float)

    net = Net(opset=21)
    operands = values.astype(dtype), scales, zeros.astype(dtype) if has_zeros else ""
    w = net.DequantizeLinear(*operands, axis=0 if block else 1, block_size=block)
    model = net.model(net.MatMul(net.input("x", ["rows", depth]), w))
    samples = ({"x": noise(rows, depth)} for rows in (1, 3, 40))
    assert_right(model, *samples, oracle=lambda _, inputs: [F(inputs["x"] @ weights)])
    size = saved_size(model, tmp_path) - saved_size(dense_model(1, 1, 1), tmp_path)
    assert size < (limits.bits / 8 + 0.4) * depth * columns


def test_dequantised_filters_and_transposed_weights():
    net = Net()
    scales = noise(40) / 100
    filters = net.DequantizeLinear(codes(np.int8, 40, 32, 3, 3), scales, axis=0)
    y = net.Conv(net.input("x", [2, 32, 6, 5]), filters, noise(40), pads=[1] * 4)
    w = net.DequantizeLinear(codes(U8, 40, 1200), scales, codes(U8, 40), axis=0)
    assert_right(net.model(net.Gemm(net.Flatten(y), w, transB=1)), {"x": noise(2, 32, 6, 5)})


@pytest.mark.parametrize("target", INTEGER_TARGETS)
def test_a_large_product_rounds_its_floats_to_16_bits(target):
    NBits(depth=300, columns=250, zeros="packed").check(target=target, tolerance=1e-4)


def test_fixed_point_keeps_to_its_bound_and_can_be_left_out():
    case = NBits(depth=256, columns=256)
    x = noise(6, 256) * F([[1], [1e-25], [1e25], [0], [1e15], [1]])
    found = tenon.compile(case.model(6))(x)
    largest = np.abs(x).reshape(6, -1, 32).max(-1).repeat(32, -1)
    errors = np.abs(found - x @ case.weights)
    assert (errors <= largest / 2**16 @ np.abs(case.weights)).all()
    for options in ({"opt_level": 1}, {"disable_passes": ["fixed-point"]}):
        exact = tenon.compile(case.model(6), **options)(x)
        assert np.abs(exact[0] - x[0] @ case.weights).max() < errors[0].max() / 5


@pytest.mark.parametrize("target", ["host", "x86-64-v2", "aarch64", "x86-64-v2,x86-64-v3"])
@pytest.mark.parametrize("zeros", [None, "packed"])
def test_a_row_that_fixed_point_cannot_hold_stays_in_floats(zeros, target):
    case = NBits(depth=512, columns=139, zeros=zeros)
    x = noise(8, 512)
    x[0, 7], x[1, 200], x[2, [3, 5]], x[3, [9, 400]] = np.inf, np.nan, np.inf, -np.inf
    x[4, 33], x[5, [70, 300]], x[6, 511] = -9999, 1e9, 3e38
    with np.errstate(invalid="ignore"):
        expected = (x[..., None] * case.weights).sum(1)
        # Rounding is relative to the terms that a column sums.
        allowed = 3e-5 * (np.abs(x[..., None] * case.weights)).sum(1)
    samples = [{"x": x}, *({"x": row[None]} for row in x)]
    whole, *rows = results(case.model("rows"), samples, target)
    for found in (whole[0], np.concatenate([row for (row,) in rows])):
        is_finite = np.isfinite(expected)
        np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
        assert (np.abs(found[is_finite] - expected[is_finite]) <= allowed[is_finite]).all()


def test_an_outlier_in_every_group_does_not_hide_the_rest():
    case, x = NBits(depth=256, columns=256), noise(3, 256)
    # The first code of each group is its zero point.
    case.operands["b"][..., 0] = case.operands["b"][..., 0] & 0xF0 | 8
    x[:, ::32] = 0
    expected = x @ case.weights
    x[:, ::32] = 1e9
    np.testing.assert_allclose(tenon.compile(case.model(3))(x), expected, atol=1e-5)


@pytest.mark.parametrize(("dtype", "zero"), [(U8, 128), (np.uint16, 32768)])
def test_a_zero_point_cancels_before_the_sum(dtype, zero):
    steps = codes(np.int8, 4096, 24, limit=40).astype(int)
    steps[0] = 0
    x = np.abs(noise(3, 4096))
    x[:, 0] = 1e6
    net = Net()
    w = net.DequantizeLinear((steps + zero).astype(dtype), F(1 / 64), dtype(zero))
    model = net.model(net.MatMul(net.input("x", x.shape), w))
    assert_right(model, {"x": x}, oracle=lambda *_: [F(x @ steps / 64)])


@pytest.mark.parametrize("is_quantized", [False, True])
def test_the_weights_of_a_float16_model_stay_small(is_quantized, tmp_path):
    steps, scale = codes(np.int8, 1024, 960), np.float16(1 / 512)
    net, x = Net(), noise(5, 1024, dtype=np.float16)
    w = net.DequantizeLinear(steps, scale) if is_quantized else steps * scale
    model = net.model(net.MatMul(net.input("x", x.shape, x.dtype), w))
    assert_right(
        model, {"x": x}, oracle=lambda *_: [np.float16(F(x) @ steps / 512)], tolerance=1e-4
    )
    assert saved_size(model, tmp_path) < steps.size * (2 - is_quantized) + 100_000
