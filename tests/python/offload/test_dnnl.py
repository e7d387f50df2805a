"""oneDNN as a back end, against ONNX Runtime."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from support.models import Net, cnn_model, dense_model, ints, noise
from support.oracle import assert_agrees, assert_same, listing, reference
from support.text_models import parse

import tenon

DNNL = {"offload": ["dnnl"]}
WAYS = [{}, {"opt_level": 0, "executor": "vm", "threads": 1}]
(LIBRARY,) = (x.locate() for x in metadata.files("onednn-cpu-gomp") if x.name == "libdnnl.so.3")


def check(build, shape, composites, **others):
    """`others` are weights, and then inputs. Sizes after the channels are fixed, then symbolic."""
    for is_open, options in zip((False, True), WAYS, strict=True):
        net = Net()
        sizes = [f"s{i}" if is_open and i != 1 else size for i, size in enumerate(shape)]
        x = net.input("x", sizes)
        more = {k: net.input(k, v.shape) if is_open else v for k, v in others.items()}
        model = net.model(build(net, x, **more))
        assert listing(model, "offload", **DNNL).count("\n  dnnl.") == composites
        inputs = {"x": noise(*shape)} | (others if is_open else {})
        assert_agrees(model, inputs, inputs, **DNNL, **options)


@pytest.mark.parametrize(
    ("shape", "filters", "settings"),
    [
        ((2, 3, 9, 8), (20, 3, 3, 3), {"pads": [1, 0, 2, 1]}),
        ((1, 17, 7, 7), (33, 17, 1, 1), {"strides": [2, 2]}),
        ((1, 24, 9, 9), (24, 1, 3, 3), {"group": 24, "pads": [1] * 4}),
        ((1, 6, 11, 9), (8, 3, 3, 2), {"group": 2, "dilations": [2, 3]}),
        ((3, 5, 20), (7, 5, 4), {"strides": [3], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 5, 6, 7), (3, 2, 2, 3, 2), {"pads": [1] * 6}),
        ((1, 4, 2, 2), (16, 4, 1, 1), {"pads": [3] * 4}),
    ],
)
def test_convolutions(shape, filters, settings):
    weights = {"w": noise(*filters), "b": noise(filters[0])}
    check(lambda net, x, w, b: net.Relu(net.Conv(x, w, b, **settings)), shape, 1, **weights)


@pytest.mark.parametrize(
    "tail",
    [
        *(
            lambda net, y, z, name=name: net.node(name, y)
            for name in ["LeakyRelu", "Abs", "Tanh", "Sigmoid", "HardSigmoid", "HardSwish", "Gelu"]
        ),
        *(
            lambda net, y, z, name=name: net.node(name, y, z)
            for name in ["Add", "Sub", "Mul", "Div", "Max", "Min"]
        ),
        lambda net, y, z: net.Gelu(y, approximate="tanh"),
        lambda net, y, z: net.Clip(y, np.float32(0), np.float32(0.5)),
        lambda net, y, z: net.Relu(net.Mul(z, net.Add(y, noise(1, 6, 1, 1)))),
        lambda net, y, z: net.Sub(z, y),
        lambda net, y, z: net.Mul(y, net.Sigmoid(y)),
        lambda net, y, z: net.Add(y, noise(3, 1, 1, 1, 1)),
    ],
)
def test_post_ops(tail):
    operands = {"w": noise(6, 4, 1, 1), "z": noise(2, 6, 5, 3) + 2}
    check(lambda net, x, w, z: tail(net, net.Conv(x, w), z), (2, 4, 5, 3), 1, **operands)


@pytest.mark.parametrize(
    ("left", "right"),
    [((5, 7), (7, 9)), ((2, 3, 7), (7, 33)), ((3, 7), (2, 7, 4)), ((2, 1, 3, 4), (1, 5, 4, 6))],
)
def test_products(left, right):
    weights = {"w": noise(*right), "b": noise(right[-1])}
    check(lambda net, x, w, b: net.Gelu(net.Add(net.MatMul(x, w), b)), left, 1, **weights)


@pytest.mark.parametrize(
    ("name", "settings", "composites"),
    [
        ("MaxPool", {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}, 1),
        ("MaxPool", {"kernel_shape": [2, 3], "strides": [2, 3], "ceil_mode": 1}, 1),
        ("MaxPool", {"kernel_shape": [2, 2], "dilations": [2, 3]}, 1),
        ("AveragePool", {"kernel_shape": [3, 3], "pads": [1, 0, 2, 1]}, 1),
        ("AveragePool", {"kernel_shape": [3, 2], "strides": [3, 2], "ceil_mode": 1}, 1),
        ("AveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}, 1),
        ("AveragePool", {"kernel_shape": [2, 2], "ceil_mode": 1, "count_include_pad": 1}, 0),
        ("GlobalAveragePool", {}, 1),
    ],
)
def test_pooling(name, settings, composites):
    check(lambda net, x: net.node(name, x, **settings), (2, 5, 7, 8), composites)


def test_blocked_tensors_pass_between_steps_and_leave_row_major():
    net = Net()
    first = net.Relu(net.Conv(net.input("x", ["n", 3, "h", 8]), noise(19, 3, 3, 3), pads=[1] * 4))
    second = net.Add(net.Conv(first, noise(19, 19, 1, 1)), first)
    model = net.model(net.MaxPool(second, kernel_shape=[2, 2]), first, net.Cos(second))
    assert listing(model, "offload", **DNNL).startswith("dnnl: 1 region,")
    assert_agrees(model, {"x": noise(1, 3, 8, 8)}, {"x": noise(3, 3, 2, 8)}, **DNNL)


@pytest.mark.parametrize(
    "finish",
    [
        lambda net, y, z: net.MatMul(y, net.Transpose(z, perm=[0, 1, 3, 2])),
        lambda net, y, z: net.MatMul(net.MatMul(z, noise(5, 20)), y),
        lambda net, y, z: net.Add(net.Tanh(net.MatMul(z, noise(5, 5))), y),
        lambda net, y, z: net.Conv(noise(1, 40, 9), y, group=2),
    ],
)
def test_a_step_reads_the_result_of_another_in_another_shape(finish):
    net = Net()
    y = net.Relu(net.Conv(net.input("x", [2, 3, 5]), noise(20, 3, 1)))
    model = net.model(finish(net, y, net.input("z", [3, 2, 20, 5])))
    assert listing(model, "offload", **DNNL).startswith("dnnl: 1 region, with 100.0%")
    assert_agrees(model, {"x": noise(2, 3, 5), "z": noise(3, 2, 20, 5)}, **DNNL)


def test_windows_on_the_shortest_axes():
    check(lambda net, x: net.AveragePool(x, kernel_shape=[1], dilations=[2]), (1, 2, 1), 1)
    net = Net()
    model = net.model(net.Conv(net.input("x", [1, 3, "n"]), noise(2, 3, 1), noise(2), pads=[2, 0]))
    assert_agrees(model, {"x": noise(1, 3, 0)}, **DNNL)


def test_empty_products():
    net = Net()
    product = net.MatMul(net.input("x", ["m", "k"]), net.input("y", ["k", 3]))
    model = tenon.compile(net.model(net.Add(product, noise(3))), **DNNL)
    assert model(noise(0, 4), noise(4, 3)).shape == (0, 3)
    np.testing.assert_array_equal(model(noise(2, 0), noise(0, 3)), [noise(3)] * 2)


def test_more_shapes_than_are_cached():
    samples = [{"x": noise(rows, 24)} for rows in [*range(1, 22), 1, 21, 5]]
    assert_agrees(dense_model(), *samples, **DNNL)


def test_threads_share_a_model():
    model = tenon.compile(cnn_model(), **DNNL)
    samples = [{"x": noise(1 + i % 3, 3, 20, 20, seed=i)} for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for inputs, found in zip(samples, pool.map(model.run, samples), strict=True):
            assert_same(found, reference(cnn_model(), inputs))


def test_weights_that_change_in_a_loop_are_not_kept():
    model = parse("""(float[4,4] x, int64 turns) => (float[4,4] y) {
        y = Loop(turns, , x) <body = body (int64 i, bool go, float[4,4] a) => (bool on, b) {
            on = Identity(go)
            p = MatMul(x, a)
            b = Tanh(p)
        }>
    }""")
    assert "dnnl.matmul" in listing(model, "offload", **DNNL)
    assert_agrees(model, *({"x": noise(4, 4), "turns": np.array(n)} for n in (3, 0, 1)), **DNNL)


def test_other_types_are_declined_with_the_reason():
    net = Net()
    model = net.model(net.MatMul(net.input("x", [1, 2], np.int64), ints(1, 2).reshape(2, 1)))
    report = listing(model, "offload", **DNNL)
    assert "declined by dnnl.matmul: it takes float32, not int64" in report
    assert_agrees(model, {"x": ints(3, 4)[None]}, **DNNL)


def test_primitives_are_made_and_weights_reordered_once_for_each_shape(tmp_path):
    tenon.compile(cnn_model(), **DNNL).save(tmp_path / "m.so")
    script = """if True:
        import numpy as np, tenon
        model = tenon.load("m.so")
        for batch in (1, 2, 1):
            print("a run", flush=True)
            model(np.ones((batch, 3, 20, 20), np.float32))
    """
    env = os.environ | {"ONEDNN_VERBOSE": "2"}
    log = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env, text=True)
    _, first, _, again = log.split("a run")
    assert ",create" in first
    assert ",create" not in again
    assert again.count("exec,cpu,convolution") == 3
    # At most the image on its way in and the features on their way out.
    assert again.count("exec,cpu,reorder") <= 2 < first.count("exec,cpu,reorder")


def test_a_saved_model_needs_the_library(tmp_path):
    tenon.compile(cnn_model(), name="cnn", **DNNL).save(tmp_path / "cnn.so")
    images = noise(2, 3, 20, 20)
    (expected,) = reference(cnn_model(), {"x": images})
    program = Path(__file__).parents[1] / "artefact" / "classify.c"
    subprocess.run(["gcc", "-I.", program, "./cnn.so"], cwd=tmp_path, check=True)
    found = {"LD_LIBRARY_PATH": str(LIBRARY.parent)}
    printed = subprocess.check_output(["./a.out"], cwd=tmp_path, env=found, input=images.tobytes())
    assert_same([np.frombuffer(printed, np.float32).reshape(2, 10)], [expected])

    script = """if True:
        from importlib import metadata
        import tenon
        metadata.distributions = lambda name: []
        tenon.load("cnn.so")
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env={}, capture_output=True)
    assert re.search(rb"tenon.Error: .*needs oneDNN 3.*\[dnnl\]", done.stderr)
