"""Vulkan and OpenCL, on whatever devices there are. Software ones will do."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from support.gpu_cases import CASES, attention, cnn, products, selections
from support.low_precision import stage
from support.models import Net, dense_model, embedding_model, ints, noise
from support.oracle import assert_agrees, assert_same, kernel_calls, reference
from support.random_graph import RandomGraph
from support.terminal import TENON

import tenon
import trees

each_target = pytest.mark.parametrize("target", ["vulkan", "opencl"])


@each_target
@pytest.mark.parametrize("case", CASES)
def test_each_template(case, target):
    model, samples = case()
    assert_agrees(model, *samples, target=target)


@pytest.mark.parametrize("case", [products, attention, selections])
def test_unoptimised_and_in_the_vm(case):
    model, samples = case()
    assert_agrees(model, *samples, target="vulkan", opt_level=0, executor="vm")


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("TENON_SEEDS", "0:12").split(":"))))
def test_random_graphs(seed):
    graph = RandomGraph(seed)
    target = "opencl" if seed % 6 == 5 else "vulkan"
    assert_agrees(graph.model, *graph.samples, tolerance=1e-4, target=target)


@pytest.mark.parametrize("length", [19, "n"])
def test_attention_is_the_primitive(length):
    assert "attend" in kernel_calls(attention(length)[0], target="vulkan")


def test_a_models_own_rounding_of_the_softmax_is_kept():
    net = Net()
    q, k, v = (net.input(name, [8, 8]) for name in "qkv")
    rounded = net.Cast(net.Softmax(net.MatMul(q, k)), to=onnx.TensorProto.BFLOAT16)
    model = net.model(net.MatMul(net.Cast(rounded, to=onnx.TensorProto.FLOAT), v))
    assert_agrees(model, {x: noise(8, 8, seed=ord(x)) for x in "qkv"}, target="vulkan")


def test_parameters_set_by_hand():
    model, inputs = dense_model(70, 300, 70), {"x": noise(70, 300)}
    for values in (
        {"block_rows": 128, "block_columns": 128, "block_depth": 16, "parts": 1},
        {"block_rows": 16, "block_columns": 16, "rows": 8, "columns": 2, "parts": 4},
    ):
        assert_agrees(model, inputs, target="vulkan", parameters={"n0": values})
    values = {"block_rows": 128, "block_columns": 128, "block_depth": 32}
    with pytest.raises(tenon.Error, match="block_depth cannot be 32, since two K blocks must fit"):
        tenon.compile(model, target="vulkan", parameters={"n0": values})


def test_the_parts_of_a_split_product_take_its_tile():
    values = {"block_rows": 16, "block_columns": 16, "rows": 8, "columns": 2, "parts": 2}
    options = {"target": "vulkan", "parameters": {"n0": values}}
    source = stage(dense_model(70, 768, 70), "source", **options)
    assert re.findall(r"local_size_x = (\d+)", source) == ["256", "16"]


def test_the_tree_lstm():
    random = np.random.default_rng(0)
    weights = trees.EXAMPLE["random_weights"](random)
    model = tenon.compile(trees.EXAMPLE["tree_lstm"](weights), target="vulkan")
    tree = trees.EXAMPLE["random_tree"](random, 12)
    tensors = {name: torch.from_numpy(weight) for name, weight in weights.items()}
    assert_same(model(tree), [x.numpy() for x in trees.by_hand(tensors, trees.as_tensors(tree))])


@each_target
def test_threads_share_a_saved_model_and_a_bad_input_is_named(target, tmp_path):
    tenon.compile(embedding_model(), target=target).save(tmp_path / "m.so")
    model = tenon.load(tmp_path / "m.so")
    with pytest.raises(tenon.InputError, match=r"'lookup'.*out of range"):
        model(ints(10)[None], noise(1, 1))
    samples = [{"ids": np.arange(n)[None] % 10, "mask": noise(1, n)} for n in (3, 70000, 9, 5) * 2]
    with ThreadPoolExecutor(4) as pool:
        for inputs, found in zip(samples, pool.map(model.run, samples), strict=True):
            assert_same(found, reference(embedding_model(), inputs))


def test_a_loop_that_the_device_cuts_short_is_no_wrong_number():
    net = Net()
    count = 100_000
    targets = net.input("targets", [count, 1], np.int64)
    model = net.model(
        net.ScatterND(np.zeros(2, "f"), targets, np.ones(count, "f"), reduction="add")
    )
    try:
        found = tenon.compile(model, target="vulkan")(np.zeros((count, 1), np.int64)).tolist()
    except tenon.Error as error:
        found = str(error)
    assert found == [count, 0] or "65,535 iterations" in found


def test_what_vulkan_lacks_is_refused():
    net = Net()
    with pytest.raises(tenon.UnsupportedError, match="Vulkan has no exp of float64"):
        tenon.compile(net.model(net.Exp(net.input("x", [1], np.float64))), target="vulkan")


def command(folder, line, **environment):
    words = [sys.executable, "-c", TENON, *line.split()]
    settings = {"cwd": folder, "env": os.environ | environment, "text": True, "timeout": 200}
    return subprocess.run(words, capture_output=True, **settings)


@pytest.mark.parametrize("case", [cnn, selections])
def test_vulkans_validation_has_nothing_to_say(case, tmp_path):
    model, (inputs, *_) = case()
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **inputs)
    done = command(
        tmp_path,
        "run m.onnx --target vulkan --inputs in.npz -o out.npz",
        VK_INSTANCE_LAYERS="VK_LAYER_KHRONOS_validation",
        VK_LAYER_ENABLES="VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
        VK_LOADER_DEBUG="layer",
    )
    assert (done.returncode, done.stdout) == (0, "")
    assert 'Insert instance layer "VK_LAYER_KHRONOS_validation"' in done.stderr


@each_target
def test_profiling_and_tuning(target, tmp_path):
    onnx.save(dense_model(40), tmp_path / "m.onnx")
    done = command(tmp_path, f"profile m.onnx --target {target} --json --seconds 0")
    (kernel,) = json.loads(done.stdout)["kernels"]
    assert kernel["ms"] > 1e-4
    done = command(tmp_path, f"tune m.onnx --target {target} -o log --trials 1 --strategy random")
    assert done.stdout.startswith("Trials: 1, of which 0 failed")


@pytest.mark.parametrize(
    ("target", "environment", "message"),
    [
        ("vulkan", {"VK_ICD_FILENAMES": "none"}, "there is no Vulkan device"),
        ("opencl", {"OCL_ICD_VENDORS": "none"}, "there is no OpenCL device"),
        ("vulkan", {"TENON_DEVICE": "abacus"}, "no Vulkan device has TENON_DEVICE in its name"),
    ],
)
def test_no_device_is_a_clear_error(target, environment, message, tmp_path):
    onnx.save(dense_model(), tmp_path / "m.onnx")
    done = command(tmp_path, f"run m.onnx --target {target}", **environment)
    assert done.returncode == 1
    assert message in done.stderr


@each_target
def test_no_memory_is_a_clear_error(target):
    net = Net()
    noisy = net.RandomUniformLike(net.ConstantOfShape(net.input("shape", [2], np.int64)))
    model = tenon.compile(net.model(net.ReduceMax(net.CumSum(noisy, np.array(1)))), target=target)
    with pytest.raises(tenon.Error, match="out of memory"):
        model(ints(2**20, 2**20))
    assert model(ints(1, 1)) < 1


def test_the_devices_are_listed(tmp_path):
    lines = dict(x.split(maxsplit=1) for x in command(tmp_path, "devices").stdout.splitlines())
    assert [*lines] == ["host", "vulkan", "opencl", "cuda"]
    assert "none" not in (lines["vulkan"], lines["opencl"])
