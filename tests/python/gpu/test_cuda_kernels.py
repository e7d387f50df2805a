"""The source of CUDA's kernels, run on the CPU behind the mock driver."""

import os

import ml_dtypes
import numpy as np
import pytest
from support.gpu_cases import CASES, HALF_CASES, convolution, layers_for_cutlass, small_weights
from support.low_precision import stage
from support.models import Net, noise
from support.oracle import assert_same, reference
from support.random_graph import RandomGraph


def assert_right(mocked, model, samples, tolerance=1e-5, **options):
    for inputs, found in zip(samples, mocked(model, samples, **options)[0], strict=True):
        assert_same(found, reference(model, inputs), tolerance)


@pytest.mark.parametrize("case", CASES)
def test_each_template(case, mocked):
    assert_right(mocked, *case())


@pytest.mark.parametrize("case", HALF_CASES)
def test_each_template_on_tensor_cores(case, mocked):
    model, samples = case()
    assert "tenon_mma_float16(b" in stage(model, "source", target="cuda")
    assert_right(mocked, model, samples, 5e-3)


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("TENON_SEEDS", "0:6").split(":"))))
def test_random_graphs(seed, mocked):
    graph = RandomGraph(seed + 1000)
    assert_right(mocked, graph.model, graph.samples, 1e-4)


def product(rows, depth, columns, dtype=np.float32):
    net, w = Net(), noise(depth, columns, dtype=dtype)
    return net.model(net.MatMul(net.input("x", [rows, depth], dtype), w)), w


@pytest.mark.parametrize(
    ("dtype", "precision"), [(np.float16, None), (np.float32, "float16"), (np.float32, "bfloat16")]
)
@pytest.mark.parametrize(
    ("depth", "block"), [(131, {}), (200, {"block_rows": 128, "block_columns": 128, "parts": 1})]
)
def test_tensor_cores_round_only_their_operands(dtype, precision, depth, block, mocked):
    (model, w), x = product(70, depth, 45, dtype), noise(70, depth, dtype=dtype)
    (found,), _ = mocked(model, [{"x": x}], precision=precision, parameters={"n0": block})
    narrow = ml_dtypes.bfloat16 if precision == "bfloat16" else np.float16
    lhs, rhs = (each.astype(narrow).astype(np.float32) for each in (x, w))
    assert_same(found, [(lhs @ rhs).astype(dtype)])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_an_integer_convolution_is_padded_with_its_zero_point(dtype, mocked):
    net, w = Net(), (noise(24, 16, 3, 3) * 127).astype(np.int8)
    x = net.Transpose(net.input("x", [2, 6, 5, 16], dtype), perm=[0, 3, 1, 2])
    model = net.model(net.ConvInteger(x, w, dtype(7), pads=[1] * 4))
    assert "int8(b" in stage(model, "source", target="cuda")
    assert_right(mocked, model, [{"x": (noise(2, 6, 5, 16) * 60 + 64).astype(dtype)}])


def test_a_float16_network_keeps_its_halves_for_tensor_cores(mocked):
    model, samples = layers_for_cutlass(np.float16)
    kernels = stage(model, "source", target="cuda").split("__global__")[1:]
    products = [kernel for kernel in kernels if ") contraction_" in kernel]
    assert [("tenon_mma_float16" in kernel) for kernel in products] == [True] * 4
    assert_right(mocked, model, samples, 5e-3)


def test_small_weights_are_expanded_for_tensor_cores(mocked):
    assert_right(mocked, *small_weights(), 2e-3, precision="float16")


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_model_that_tenon_quantises(calibrated, mocked):
    model, samples = product(40, 256, 64)[0], [{"x": noise(40, 256)}]
    options = {"precision": "int8", "calibration": samples if calibrated else None}
    assert_right(mocked, model, samples, 3e-2, **options)


def test_float32_queries_stay_so_beside_a_float16_cache(mocked):
    net, half = Net(), np.float16
    k, v = (net.Cast(net.input(name, [9, 16], half), to=1) for name in "kv")
    model = net.model(
        net.MatMul(net.Softmax(net.MatMul(net.input("q", [5, 16]), net.Transpose(k))), v)
    )
    cache = {"k": noise(9, 16, dtype=half) / 1e4, "v": noise(9, 16, dtype=half)}
    assert_right(mocked, model, [{"q": noise(5, 16) * 1e5} | cache])


def test_the_parts_of_a_split_take_memory_only_for_few_rows(mocked):
    """Those of 4,096 rows would take 100 MB."""
    samples = [{"x": np.zeros((4096, 3072), np.float16)}]
    settings = {"MOCK_IDLE": "1", "MOCK_MEMORY": "50000000"}
    (found,), _ = mocked(product("rows", 3072, 768, np.float16)[0], samples, settings)
    assert found[0].shape == (4096, 768)


@pytest.fixture
def traced(mocked, tmp_path):
    """Gives each launch's groups and bank conflicts."""

    def run(model, samples, settings=None, **options):
        mocked(model, samples, {"MOCK_TRACE": "trace"} | (settings or {}), **options)
        return np.loadtxt(tmp_path / "trace", int, ndmin=2).T

    return run


@pytest.mark.parametrize(
    ("dtype", "rows", "columns"),
    [(np.float16, 128, 128), (np.float16, 64, 64), (np.float16, 64, 32), (np.float32, 128, 64)],
)
def test_a_tile_has_no_bank_conflicts(dtype, rows, columns, traced):
    block = {"block_rows": rows, "block_columns": columns, "parts": 1}
    samples = [{"x": noise(rows, 128, dtype=dtype)}]
    _, conflicts = traced(product(rows, 128, columns, dtype)[0], samples, parameters={"n0": block})
    assert conflicts.tolist() == [0]


def test_a_convolution_has_no_bank_conflicts(traced):
    assert not traced(*convolution(np.float16))[1].any()


@pytest.mark.parametrize(("depth", "columns"), [(768, 768), (768, 3072), (3072, 768)])
def test_the_tile_is_chosen_at_launch(depth, columns, traced):
    """Each size fills an H100, and a large one gets large tiles and no split."""
    samples = [{"x": np.zeros((rows, depth), np.float16)} for rows in (128, 1024, 4096)]
    groups, _ = traced(product("rows", depth, columns, np.float16)[0], samples, {"MOCK_IDLE": "1"})
    assert groups[0] >= 132
    assert groups[-2] >= 132
    assert groups[-1] == 4096 // 128 * columns // 128
