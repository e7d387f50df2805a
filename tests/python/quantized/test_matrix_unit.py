"""Tenon's kernels on AMX: their values, and the counts that stand in for a measure of speed."""

import itertools

import numpy as np
import pytest
from support import tile_unit
from support.low_precision import assert_right, codes, eighths, exact, run_counted, stage
from support.models import Net, noise
from support.oracle import assert_same, reference

U8, S8 = np.uint8, np.int8
BFLOAT16 = {"precision": "bfloat16"}
each_kind = pytest.mark.parametrize("is_integer", [False, True], ids=["bfloat16", "int8"])


def layers(rows, sizes, is_integer=False):
    """Float layers pass their signs on, so that every value is exact in bfloat16."""
    net = Net()
    x = net.input("x", [rows, sizes[0]], U8 if is_integer else np.float32)
    for depth, columns in itertools.pairwise(sizes):
        if is_integer:
            scale = np.float32(2**-5)
            w = codes(S8, depth, columns)
            x = net.QLinearMatMul(x, scale, U8(100), w, scale, S8(0), np.float32(4), U8(128))
        else:
            x = net.MatMul(net.Clip(x, np.float32(-1), np.float32(1)), eighths(depth, columns) * 8)
    return net.model(x)


def sample(rows, depth, is_integer=False):
    return {"x": codes(U8, rows, depth) if is_integer else eighths(rows, depth)}


def options_for(is_integer):
    return {} if is_integer else BFLOAT16


@each_kind
@pytest.mark.parametrize("sizes", [(64, 128, 64), (70, 45, 19), (128, 192, 48)], ids=str)
def test_every_edge_of_a_patch(sizes, is_integer):
    """The second layer reads its lhs in place, if its rows are whole cache lines."""
    model = layers("rows", sizes, is_integer)
    options = {"target": tile_unit.TARGET, **options_for(is_integer)}
    assert "tile0 +=" in stage(model, "loops", **options)
    counts = (0, 1, 2, 15, 16, 17, 32, 33, 49, 64, 300)
    assert_right(model, *(sample(rows, sizes[0], is_integer) for rows in counts), **options)


@each_kind
@pytest.mark.parametrize("rows", [7, 48, 97])
def test_fixed_counts_of_rows(rows, is_integer):
    model = layers(rows, (64, 128, 80), is_integer)
    options = {"target": tile_unit.TARGET, **options_for(is_integer)}
    assert_right(model, sample(rows, 64, is_integer), **options)


def test_random_products_of_run_time_operands():
    net = Net()
    model = net.model(net.MatMul(net.input("x", ["b", "m", "k"]), net.input("y", ["b", "k", "n"])))
    sizes = np.random.default_rng(0).integers(1, [4, 80, 100, 80], (20, 4))
    samples = ({"x": eighths(b, m, k), "y": eighths(b, k, n, seed=1)} for b, m, k, n in sizes)
    assert_right(model, *samples, target=tile_unit.TARGET, **BFLOAT16)


@tile_unit.needs_emulation
@each_kind
@pytest.mark.parametrize("threads", [1, 2])
def test_whole_patches_waste_nothing(threads, is_integer):
    rows, sizes = 128, (256, 512, 256)
    model, inputs = layers(rows, sizes, is_integer), sample(rows, 256, is_integer)
    outputs, counts = run_counted(model, inputs, threads=threads, **options_for(is_integer))
    assert np.abs(outputs[0].astype(float) - exact(model, inputs)[0]).max() <= is_integer
    assert counts.multiply_adds == 2 * rows * 256 * 512
    assert counts.loads == counts.products
    assert counts.straddling_rows == 0
    assert counts.configurations == counts.releases
    if threads == 1:
        assert counts.configurations == 2


@tile_unit.needs_emulation
def test_a_convolution_pads_little():
    net = Net()
    x = net.Conv(net.input("x", [1, 32, 14, 14]), noise(64, 32, 1, 1) / 4)
    model = net.model(net.Conv(net.Relu(x), noise(64, 64, 3, 3) / 16, pads=[1] * 4))
    inputs = {"x": noise(1, 32, 14, 14)}
    outputs, counts = run_counted(model, inputs, **BFLOAT16)
    assert_same(outputs, reference(model, inputs), 1e-2)
    assert 1 <= counts.multiply_adds / (196 * 64 * (32 + 9 * 64)) < 1.1
    assert counts.loads <= 1.1 * counts.products
    assert counts.straddling_rows == 0


@tile_unit.needs_emulation
def test_one_row_stays_on_the_vector_units():
    _, counts = run_counted(layers("rows", (256, 256)), sample(1, 256), **BFLOAT16)
    assert (counts.products, counts.configurations) == (0, 0)


@each_kind
def test_without_permission_the_next_level_runs(is_integer):
    model, inputs = layers(40, (64, 64), is_integer), sample(40, 64, is_integer)
    options = {"target": f"{tile_unit.TARGET},x86-64-v3", **options_for(is_integer)}
    (theirs,), _ = run_counted(model, inputs, **options)
    (ours,), counts = run_counted(model, inputs, refuse=True, **options)
    np.testing.assert_array_equal(ours, theirs)
    assert counts.permission_requests > 0
    assert counts.configurations == 0


def test_without_permission_a_single_level_names_the_feature():
    with pytest.raises(RuntimeError, match="lacks: amx_tile"):
        run_counted(layers(40, (64, 64)), sample(40, 64), refuse=True, **BFLOAT16)


@tile_unit.needs_emulation
def test_the_host_asks_for_tiles_only_if_the_model_could_use_them():
    code = (
        "import sys, tenon\n"
        "tenon.compile(dense_model(64, 64, 64), precision=sys.argv[1] or None)(noise(64, 64))"
    )
    assert tile_unit.run_python(code, "").counts.permission_requests == 0
    assert tile_unit.run_python(code, "auto").counts.products == 32
