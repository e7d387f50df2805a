"""The keyword `weights` of `tenon.compile`."""

import numpy as np
import pytest
from support.low_precision import BFLOAT16_TARGETS, assert_right, codes, eighths, saved_size, stage
from support.models import Net, dense_model, ints, noise
from support.oracle import assert_same, reference

import tenon

F = np.float32
FORMATS = ["float16", "int8", "int4-g32", "int4-g128"]
each_format = pytest.mark.parametrize("weights", FORMATS)


def held_exactly(weights, depth, columns):
    """A matrix that the format holds with no error, with a scale of its own wherever it may be."""
    if weights == "float16":
        return noise(depth, columns).astype(np.float16).astype(F)
    group = depth if weights == "int8" else int(weights.removeprefix("int4-g"))
    values = codes(np.int8, depth // group, group, columns, limit=127 if weights == "int8" else 7)
    values[:, 5] = -127 if weights == "int8" else -8
    scales = codes(np.int8, depth // group, 1, columns, limit=15) | 1
    return (values * (scales / F(2**11 if weights == "int8" else 2**7))).reshape(depth, columns)


def filters_held_exactly(weights, outputs, *shape):
    """Half of the codes are the extreme one, so that they are exact however they are grouped."""
    if weights == "float16":
        return noise(outputs, *shape).astype(np.float16).astype(F) / 8
    extreme = 128 if weights == "int8" else 8
    values = codes(np.int8, outputs, *shape, limit=extreme - 1)
    values[noise(outputs, *shape) < 0] = max(-127, -extreme)
    scales = codes(np.int8, outputs, *[1] * len(shape), limit=15) | 1
    return values * scales.astype(F) / (128 * extreme)


def product(rows, w):
    net = Net()
    return net.model(net.MatMul(net.input("x", [rows, len(w)]), w))


def as_stored(w, weights, **options):
    return tenon.compile(product(len(w), w), weights=weights, **options)(np.eye(len(w), dtype=F))


def int8_bound(w):
    return 0.501 * np.abs(w).max(0) / 127


def plain_int4(w, group):
    """Rounded with no search: each group's signed peak is the code -8."""
    groups = w.reshape(-1, group, w.shape[1])
    step = np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1) / -8
    return (np.clip(np.rint(groups / step), -8, 7) * step).reshape(w.shape)


def assert_within(found, w, bound):
    """The errors must also come near the bound, lest the format be a finer one."""
    assert 0.9 < (np.abs(found - w) / bound).max() <= 1


@each_format
def test_weights_that_the_format_holds_give_the_float_result(weights):
    samples = ({"x": noise(rows, 256)} for rows in (0, 1, 2, 3, 7, 11, 12, 100, 300))
    assert_right(product("rows", held_exactly(weights, 256, 77)), *samples, weights=weights)


@pytest.mark.parametrize("weights", FORMATS[:3])
def test_fixed_counts_of_rows(weights):
    net, w = Net(), held_exactly(weights, 128, 50)
    inputs = {f"x{rows}": noise(rows, 128) for rows in (1, 3, 7, 100)}
    outputs = [net.MatMul(net.input(name, x.shape), w) for name, x in inputs.items()]
    assert_right(net.model(*outputs), inputs, weights=weights)


@pytest.mark.parametrize("target", ["x86-64-v2", "aarch64", "c", "x86-64-v2,x86-64-v3"])
@pytest.mark.parametrize("weights", FORMATS[:3])
def test_other_targets(weights, target):
    samples = ({"x": noise(rows, 128)} for rows in (1, 9, 30))
    model = product("rows", held_exactly(weights, 128, 45))
    assert_right(model, *samples, weights=weights, target=target)


@pytest.mark.parametrize("target", BFLOAT16_TARGETS)
@pytest.mark.parametrize("weights", FORMATS[:3])
def test_a_precision_combines_with_a_format(weights, target, tmp_path):
    w, options = held_exactly(weights, 1024, 520), {"weights": weights, "target": target}
    samples = ({"x": eighths(rows, 1024)} for rows in (1, 3, 12, 45))
    model = product("rows", w)
    assert_right(model, *samples, tolerance=4e-3, precision="bfloat16", **options)
    size = saved_size(model, tmp_path, precision="bfloat16", **options)
    assert size < 1.2 * saved_size(model, tmp_path, **options)


@pytest.mark.parametrize("weights", FORMATS[:3])
def test_a_matrix_unit_multiplies_compressed_weights(weights):
    model = product("rows", held_exactly(weights, 128, 64))
    options = {"weights": weights, "precision": "bfloat16", "target": "x86-64-v4+amx"}
    assert "tdpbf16ps" in stage(model, "asm", **options)


@pytest.mark.parametrize("weights", FORMATS[:3])
def test_float16_products_combine_with_a_format(weights):
    model = product("rows", held_exactly(weights, 128, 50))
    samples = ({"x": eighths(rows, 128)} for rows in (1, 3, 20))
    options = {"weights": weights, "precision": "float16", "target": "aarch64+fp16"}
    assert_right(model, *samples, tolerance=4e-3, **options)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64"])
@pytest.mark.parametrize("weights", FORMATS[:2])
def test_kernels_for_one_row_a_few_and_many_share_their_weights(weights, target, tmp_path):
    w = held_exactly(weights, 1536, 1536)
    options = {"weights": weights, "target": target}
    assert stage(product("rows", w), "fused", **options).count("expanded") == 1
    assert saved_size(product("rows", w), tmp_path, **options) < 1.1 * w.size * (
        2 - (weights == "int8")
    )


@pytest.mark.parametrize("weights", ["int8", "int4-g128"])
def test_large_weights_on_two_threads(weights):
    model = product("rows", held_exactly(weights, 8192, 150))
    assert_right(model, *({"x": noise(n, 8192)} for n in (1, 3, 70)), weights=weights, threads=2)


@pytest.mark.filterwarnings("ignore:.*cannot use Winograd")
@pytest.mark.parametrize("weights", FORMATS[:3])
def test_a_convolution_and_a_gemm(weights):
    net = Net()
    filters = filters_held_exactly(weights, 16, 64, 3, 3)
    y = net.Conv(net.input("x", [2, 64, 4, 4]), filters, noise(16), pads=[1] * 4)
    y = net.Gemm(net.Flatten(y), held_exactly(weights, 256, 30).T.copy(), noise(30), transB=1)
    assert_right(net.model(y), {"x": noise(2, 64, 4, 4)}, weights=weights)


@pytest.mark.parametrize("weights", FORMATS[:3])
def test_an_lstm(weights):
    net = Net()
    w, r = (filters_held_exactly(weights, 256, depth)[None] for depth in (96, 64))
    model = net.model(net.LSTM(net.input("x", ["steps", 2, 96]), w, r, hidden_size=64))
    assert_right(model, {"x": noise(5, 2, 96)}, oracle=reference, weights=weights)


def test_float16_rounds_to_nearest():
    w = noise(100, 70) * np.logspace(-7, 4, 70, dtype=F)
    np.testing.assert_array_equal(as_stored(w, "float16"), w.astype(np.float16))


def test_int8_has_a_scale_for_each_output():
    w = noise(101, 70) * np.logspace(-6, 6, 70, dtype=F)
    assert_within(as_stored(w, "int8"), w, int8_bound(w))


@pytest.mark.parametrize(
    ("weights", "depth", "group"),
    [("int4-g32", 128, 32), ("int4-g128", 256, 128), ("int4-g128", 192, 64), ("int4-g32", 80, 16)],
)
def test_int4_has_a_scale_for_each_group(weights, depth, group):
    gains = np.repeat(10 ** (2 * noise(depth // group, 70)), group, 0)
    w = noise(depth, 70) * gains
    stored = as_stored(w, weights)
    found, plain = (np.linalg.norm((x - w) / gains) for x in (stored, plain_int4(w, group)))
    assert 0.8 * plain < found < 0.99 * plain
    assert len(np.unique(stored[:group, 0])) <= 16


@pytest.mark.parametrize("depth", [72, 101])
def test_groups_under_16_give_way_to_int8(depth):
    w = noise(depth, 70)
    assert_within(as_stored(w, "int4-g32"), w, int8_bound(w))


@pytest.mark.parametrize("weights", FORMATS[:3])
def test_every_executor_and_level_stores_the_same(weights):
    w = noise(64, 64)
    stored = as_stored(w, weights)
    assert not np.array_equal(stored, w)
    for options in ({"executor": "interpreter"}, {"opt_level": 0}):
        assert_same([as_stored(w, weights, **options)], [stored], 1e-6, str(options))


def test_small_weights_are_left_as_they_are():
    w = noise(64, 63)
    np.testing.assert_array_equal(as_stored(w, "int4-g32"), w)


def test_weights_that_are_not_constant_float32_factors_are_left_as_they_are():
    net, w = Net(), noise(64, 64)
    x, wide = net.input("x", [64, 64]), net.input("wide", [3, 64], np.float64)
    model = net.model(net.Add(x, w), net.MatMul(x, x), net.MatMul(wide, w.astype(np.float64)))
    inputs = {"x": noise(64, 64, seed=1), "wide": noise(3, 64, dtype=np.float64)}
    assert_right(model, inputs, oracle=reference, weights="int8")


def test_a_factor_that_is_also_added_is_added_as_it_is():
    net, w = Net(), noise(64, 64)
    x, shared = net.input("x", [64, 64]), net.weight(w)
    model = net.model(net.Add(x, shared), net.MatMul(x, shared))
    added, multiplied = tenon.compile(model, weights="int8")(np.eye(64, dtype=F))
    np.testing.assert_array_equal(added, np.eye(64, dtype=F) + w)
    assert_within(multiplied, w, int8_bound(w))


@pytest.mark.parametrize(
    ("weights", "value"),
    [
        ("float16", 1e5),
        ("float16", np.nan),
        ("int8", np.nan),
        ("int8", np.inf),
        ("int4-g32", -np.inf),
    ],
)
def test_weights_that_the_format_cannot_hold_are_left_as_they_are(weights, value):
    w, x = noise(64, 70), noise(3, 64)
    w[9, 69] = value
    found = tenon.compile(product(3, w), weights=weights)(x)
    np.testing.assert_allclose(found, (x[..., None].astype(float) * w).sum(1), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("weights", ["int8", "int4-g32"])
def test_channels_and_groups_of_zeros(weights):
    w = held_exactly(weights, 128, 40)
    w[:, 3] = w[32:64, 7] = 0
    w[:, 9] *= F(2**-100)
    w[:, 11] *= F(2**100)
    np.testing.assert_allclose(as_stored(w, weights), w, rtol=1e-6)


@pytest.mark.parametrize(
    ("weights", "bytes_each"),
    [("float16", 2), ("int8", 1), ("int4-g32", 0.5 + 4 / 32), ("int4-g128", 0.5 + 4 / 128)],
)
def test_the_artefact_shrinks(weights, bytes_each, tmp_path):
    size = saved_size(dense_model(depth=1024, columns=960), tmp_path, weights=weights)
    assert size < bytes_each * 1024 * 960 + 100_000
    x, loaded = noise(3, 1024), tenon.load(tmp_path / "sized.so")
    expected = reference(dense_model(depth=1024, columns=960), {"x": x})
    assert_same([loaded(x)], expected, 0.1)


@pytest.mark.parametrize("weights", FORMATS[:3])
def test_a_large_table_is_stored_by_row(weights, tmp_path):
    table = noise(4000, 384) * np.logspace(-2, 2, 4000, dtype=F)[:, None]
    net = Net()
    model = net.model(net.Gather(table, net.input("ids", ["n"], np.int64)))
    bytes_each = 2 if weights == "float16" else 1
    assert saved_size(model, tmp_path, weights=weights) < bytes_each * table.size + 100_000
    compiled, ids = tenon.load(tmp_path / "sized.so"), ints(0, 3999, -1, 17, 2000, 17)
    if weights == "float16":
        np.testing.assert_array_equal(compiled(ids), table[ids].astype(np.float16))
    else:
        assert_within(compiled(ids).T, table[ids].T, int8_bound(table[ids].T))
    with pytest.raises(tenon.InputError, match="out of range"):
        compiled(ints(4000))


@pytest.mark.parametrize("name", ["int3", "int4-g0", "INT8"])
def test_an_unknown_format_is_refused_with_the_known_ones(name):
    with pytest.raises(tenon.Error) as caught:
        tenon.compile(dense_model(), weights=name)
    assert all(known in str(caught.value) for known in [name, *FORMATS])


def test_what_all_channels_share_is_not_rounded():
    w, x = noise(64, 512) / 100, noise(3, 64)
    w[5] += 1
    x[:, 5] = 200
    errors = tenon.compile(product(3, w), weights="int4-g32")(x) - x @ w
    assert np.abs(errors).max() < 200 * np.abs(w - w.mean(1, keepdims=True)).max() / 4


def test_a_narrow_table_keeps_16_bits():
    net, table = Net(), np.sin(noise(512, 64))
    model = net.model(net.Gather(table, net.input("rows", [3], np.int64)))
    found = tenon.compile(model, weights="int4-g32")(np.array([0, 511, 7]))
    np.testing.assert_array_equal(found, table[[0, 511, 7]].astype(np.float16))
