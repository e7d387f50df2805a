"""TensorRT needs a GPU, so `mock_tensorrt` builds the engines, and runs them under the shim."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.low_precision import stage
from support.models import AWKWARD_NAME, Net, awkwardly_named_model, dense_model, ints, noise
from support.offload_cases import CASES, RANGES, encoder, residual_network
from support.oracle import assert_same, reference

import tenon
from tenon.offload import Size
from tenon.offload._tensorrt import sdk, sizes

MOCK = Path(__file__).with_name("mock_tensorrt")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdk")
    (folder / "include").symlink_to(MOCK / "include")
    (folder / "lib").mkdir()
    flags = ["-shared", "-fPIC", f"-I{MOCK}/include", f"-I{sdk._cuda_headers()}"]
    output = ["-o", folder / "lib" / sdk.LIBRARY]
    subprocess.run(["c++", *flags, MOCK / "library.cpp", *output], check=True)
    return folder


@pytest.fixture
def trt(root, monkeypatch):
    """The stand-in's module. It hides a real TensorRT, also from a test's other processes."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "tensorrt"]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.syspath_prepend(MOCK)
    monkeypatch.setenv("PYTHONPATH", str(MOCK), prepend=":")
    monkeypatch.setenv("TENSORRT_ROOT", str(root))
    monkeypatch.setattr(sdk, "PACKAGES", ())
    yield importlib.import_module("tensorrt")
    for name in ("tensorrt", "tensorrt.layers", "tensorrt.plan"):
        del sys.modules[name]


def report(model):
    return stage(model, "offload", target="cuda", offload=["tensorrt"])


def left_to_tenon(model):
    return set(re.findall(r"(?m)^  (\w+): ", report(model)))


def types_of(trt, *kinds):
    return {dtype for plan in trt.built for kind, dtype in plan.types if kind[4:] in kinds}


def assert_right(mocked, model, samples, tolerance=2e-5, offload=RANGES):
    results, log = mocked(model, samples, offload=[offload])
    assert not isinstance(results, str), results
    for inputs, found in zip(samples, results, strict=True):
        assert_same(found, reference(model, inputs), tolerance)
    return log


@pytest.mark.parametrize("case", CASES)
def test_one_engine_computes_the_model_at_each_size(case, trt, mocked):
    model, samples = case()
    log = assert_right(mocked, model, samples)
    events = [log.count(event) for event in ("load engine", "region", "end engine")]
    assert events == [1, len(samples), 1]
    assert log.count("allocate") == log.count("free")
    assert trt.built[0].flags == set()
    takes_integers = any(x.dtype == np.int64 for x in samples[0].values())
    assert left_to_tenon(model) <= ({"gather", "reshape", "cast"} if takes_integers else set())


def test_fixed_sizes_need_no_ranges(trt, mocked):
    assert_right(mocked, *residual_network(batch=2), offload="tensorrt")
    assert not types_of(trt, "shape")


@pytest.mark.parametrize("case", [residual_network, encoder])
def test_a_float16_model_multiplies_in_float16_and_normalises_in_float32(case, trt, mocked):
    assert_right(mocked, *case(np.float16), tolerance=2e-2)
    assert len(trt.built) == 1
    assert types_of(trt, "convolution_nd", "matrix_multiply", "softmax") == {"float16"}
    assert types_of(trt, "normalization_v2", "reduce") == {"float32"}


def test_what_a_float16_model_computes_in_float32_does_not_overflow(trt, mocked):
    net = Net()
    product = net.MatMul(net.input("x", [2, 8], np.float16), noise(8, 8, dtype=np.float16))
    wide = net.Cast(product, to=1)
    squares = net.ReduceMean(net.Mul(wide, wide), ints(1))
    scores = net.MatMul(wide, net.Transpose(wide))
    model = net.model(net.Cast(net.Div(wide, net.Sqrt(squares)), to=10), scores)
    inputs = {"x": noise(2, 8, dtype=np.float16) * 1000}
    assert reference(model, inputs)[1].max() > 65504
    assert_right(mocked, model, [inputs], tolerance=2e-3)
    assert ("add_matrix_multiply", "float16") in trt.built[0].types


def test_bfloat16(trt, mocked):
    net, dtype = Net(), ml_dtypes.bfloat16
    x, w = noise(3, 8, dtype=dtype), noise(8, 8, dtype=dtype)
    model = net.model(net.Tanh(net.MatMul(net.input("x", [3, 8], dtype), w)))
    ((found,),), _ = mocked(model, [{"x": x}], offload=["tensorrt"])
    assert_same([found], [np.tanh(x.astype(float) @ w.astype(float)).astype(dtype)], 1e-2)
    assert types_of(trt, "matrix_multiply") == {"bfloat16"}


def test_regions_take_turns_with_tenons_kernels(trt, mocked):
    net = Net()
    hidden = net.MatMul(net.input("x", ["n", 5]), noise(5, 7))
    model = net.model(net.Add(net.MatMul(net.CumSum(hidden, np.int64(1)), noise(7, 7)), hidden))
    log = assert_right(mocked, model, [{"x": noise(n, 5)} for n in (3, 3, 3, 0, 1)])
    # An empty run needs no engine, so it may lie outside the range.
    assert (len(trt.built), log.count("region")) == (2, 8)


@pytest.mark.usefixtures("trt")
def test_a_size_past_its_range_fails_the_run(mocked):
    message, log = mocked(dense_model("n"), [{"x": noise(4, 24)}], offload=[RANGES])
    assert "the size 'n' is 4, but its engine was built for 1 to 3" in message
    assert "region" not in log


@pytest.mark.usefixtures("trt")
def test_a_models_names_stay_out_of_the_code(mocked):
    samples = [{f"in{AWKWARD_NAME}": noise(2)}]
    assert_right(mocked, awkwardly_named_model(), samples, offload="tensorrt:input_size0=1..2")


@pytest.mark.usefixtures("trt")
def test_an_engine_that_does_not_load_fails_the_run(mocked):
    samples = [{"x": noise(2, 24)}]
    message, _ = mocked(dense_model(2), samples, {"MOCK_OTHER_GPU": "1"}, offload=["tensorrt"])
    assert re.search("TensorRT cannot load an engine.*: the plan is for another GPU", message)


def compile_dense(offload="tensorrt:rows=1..4"):
    return tenon.compile(dense_model(), target="cuda+sm_90", offload=[offload])


def test_the_profile_has_the_three_points_of_a_range(trt, tmp_path):
    compile_dense("tensorrt:rows=2..3..5").save(tmp_path / "m.so")
    assert [*trt.built[0].profile.values()] == [((2, 24), (3, 24), (5, 24))]
    listing = subprocess.check_output(["nm", "-D", "--defined-only", tmp_path / "m.so"], text=True)
    assert "tensorrt" not in listing


@pytest.mark.usefixtures("trt")
@pytest.mark.parametrize(
    ("offload", "message"),
    [
        ("tensorrt", "needs a range for the size 'rows': offload to 'tensorrt:rows=1..32'"),
        ("tensorrt:row=1..2", "needs a range for the size 'rows'"),
        ("tensorrt:rows=4..2", "'rows=4..2' is no range"),
        ("tensorrt:rows=4", "'rows=4' is no range"),
        ("tensorrt:rows=1..2,rows=1..3", "two ranges"),
    ],
)
def test_wrong_ranges_are_refused(offload, message):
    with pytest.raises(tenon.Error, match=message):
        compile_dense(offload)


@pytest.mark.usefixtures("trt")
def test_a_failure_to_build_has_tensorrts_reason():
    net = Net()
    model = net.model(net.Conv(net.input("x", [1, 1, "h", 3]), noise(1, 1, 3, 3), name="first"))
    with pytest.raises(tenon.Error, match=r"cannot build .* node 'first' .*: ValueError.*window"):
        tenon.compile(model, target="cuda+sm_90", offload=["tensorrt:h=1..8"])


def test_without_tensorrt_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(tenon.Error, match=r"pip install 'tenon-compiler\[tensorrt\]'"):
        compile_dense("tensorrt")
    assert "1 region, with 100.0%" in report(dense_model())


@pytest.mark.parametrize(
    ("variable", "version", "message"),
    [
        (("TENSORRT_ROOT", "/nowhere"), "11.1.0", "headers.*libnvinfer-headers-dev"),
        (("MOCK_DEVICES", "0"), "11.1.0", "needs an NVIDIA GPU.*: no device"),
        (("MOCK_DEVICES", "1"), "10.9.0", "needs TensorRT 11, not 10.9.0"),
        (("MOCK_DEVICES", "1"), "11.0.0", "no newer than its Python module, 11.0"),
    ],
)
def test_a_broken_installation_is_explained(variable, version, message, trt, monkeypatch):
    monkeypatch.setenv(*variable)
    monkeypatch.setattr(trt, "__version__", version)
    with pytest.raises(tenon.Error, match=message):
        compile_dense()


def test_an_attention_node_stays_whole():
    net = Net(23)
    x = net.MatMul(net.input("x", [1, 2, 5, 8]), noise(8, 8))
    text = report(net.model(net.MatMul(net.Attention(x, x, x), noise(8, 8))))
    taken, left = text.split("Left to Tenon")
    assert "2 regions" in taken
    assert "(Attention)" not in taken
    assert "Tenon fuses an attention node" in left


def test_near_matches_are_explained():
    net = Net()
    x = net.input("x", [1, 2, 6, "w"])
    results = {
        "conv: its weights and bias must be constant": net.Conv(x, net.input("k", [2, 2, 1, 1])),
        "max_pool: it takes no dilation": net.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 1]),
        "max_pool: it rounds up only known": net.MaxPool(x, kernel_shape=[2, 2], ceil_mode=1),
        "average_pool: an average must": net.AveragePool(x, kernel_shape=[2, 2], pads=[1, 0, 0, 0]),
        "pad: its pads must be known, and not": net.Pad(x, ints(0, 0, -1, 0, 0, 0, 0, 0)),
        "resize: it must enlarge": net.Resize(net.input("y", [2, 6]), "", np.float32([1, 0.5])),
        "matmul: it takes no vectors": net.MatMul(net.input("v", [3]), noise(3, 2)),
        "div: it takes float32": net.Div(net.input("i", [3], np.int32), np.int32(3)),
    }
    text = report(net.model(*results.values()))
    assert "0 regions" in text
    assert [x for x in results if f"declined by tensorrt.{x}" not in text] == []


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a - b - 1", 3),
        ("(a + 1) // 2 * b + a % b", 13),
        ("a * -2 + max(min(a, 5), 'b')", -9),
        ("select(a < b | not(b == 0) & b <= a, ($0 = a + b), 0) * $0", 100),
    ],
)
def test_formulas_of_sizes(text, value):
    assert sizes.evaluate(sizes.formula_of(Size(text, 0)), {"a": 7, "b": 3}.get) == value


def test_a_size_that_falls_as_its_symbol_rises_is_refused():
    with pytest.raises(tenon.Error, match="'9 - a' 8, 5 and 5"):
        sizes.range_of(Size("9 - a", 0), sizes.read_ranges("a=1..4"))
