"""CUDA with no GPU: NVRTC compiles the kernels, and a mock driver runs their source on the CPU."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.gpu_cases import CASES, products
from support.low_precision import stage
from support.models import Net, cnn_model, dense_model, noise
from support.oracle import assert_same, reference

import tenon

HERE = Path(__file__).parent
BUILD = ["clang++-22", "-shared", "-fPIC", "-std=c++20", "-w"]
RUNNER = """
import pickle, sys, tenon
model = tenon.load("m.so")
try:
    results = [model.run(inputs) for inputs in pickle.load(sys.stdin.buffer)]
except tenon.Error as error:
    results = str(error)
del model
sys.stdout.buffer.write(pickle.dumps(results))
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run([*BUILD, HERE / "mock_cuda.cpp", "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture
def mocked(driver, tmp_path):
    """Gives the results, or the error's message, and the driver's log."""

    def run(model, samples, settings=None, target="cuda+sm_90", **options):
        tenon.compile(model, target=target, **options).save(tmp_path / "m.so")
        source = stage(model, "source", target=target, **options)
        build = [*BUILD, "-include", HERE / "mock_kernels.h", "-xc++", "-", "-o", "kernels.so"]
        subprocess.run(build, input=source, text=True, cwd=tmp_path, check=True)
        (tmp_path / "log").write_text("")
        own = {"LD_LIBRARY_PATH": str(driver), "MOCK_LOG": "log", "MOCK_KERNELS": "./kernels.so"}
        answer = subprocess.check_output(
            [sys.executable, "-c", RUNNER],
            input=pickle.dumps(samples),
            cwd=tmp_path,
            env=os.environ | own | (settings or {}),
        )
        return pickle.loads(answer), (tmp_path / "log").read_text().splitlines()

    return run


@pytest.mark.parametrize("case", CASES)
def test_each_template(case, mocked):
    model, samples = case()
    for inputs, found in zip(samples, mocked(model, samples)[0], strict=True):
        assert_same(found, reference(model, inputs))


def halved(x):
    return x.astype(np.float16).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("block", [{}, {"block_rows": 128, "block_columns": 16, "parts": 1}])
def test_tensor_cores(dtype, block, mocked):
    net, x, w = Net(), noise(70, 131, dtype=dtype), noise(131, 45, dtype=dtype)
    model = net.model(net.MatMul(net.input("x", x.shape, dtype), w))
    options = {"precision": "float16", "parameters": {"n0": block}}
    assert "mma.sync" in stage(model, "asm", target="cuda+sm_80", **options)
    (found,), _ = mocked(model, [{"x": x}], **options)
    assert_same(found, [(halved(x) @ halved(w)).astype(dtype)])


def test_the_order_of_calls_and_the_replay_of_each_shape(mocked):
    model = dense_model()
    samples = [{"x": noise(n, 24, seed=i)} for i, n in enumerate([9, 9, 5, 9])]
    results, log = mocked(model, samples, target="cuda")
    for inputs, found in zip(samples, results, strict=True):
        assert_same(found, reference(model, inputs))
    assert ", ".join(log) == (
        "init, retain 0, stream, load sm_80, load sm_90, allocate, upload, "
        "allocate, upload, launch, download, wait, "
        "upload, capture, launch, replay, download, wait, "
        "upload, launch, download, wait, "
        "upload, replay, download, wait, "
        "end graph, free, free, unload, end stream, release"
    )


def test_a_later_gpu_takes_the_ptx_and_a_device_can_be_named(mocked):
    settings = {"MOCK_ARCHITECTURE": "120", "MOCK_DEVICES": "3", "TENON_DEVICE": "Mock 2"}
    _, log = mocked(dense_model(), [{"x": noise(1, 24)}], settings)
    assert log[:5] == ["init", "retain 2", "stream", "load sm_90", "load ptx"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"MOCK_DEVICES": "0"}, "there is no CUDA device"),
        ({"MOCK_ARCHITECTURE": "75"}, "cannot load the kernels; compile for this GPU"),
        ({"MOCK_MEMORY": "99"}, "no room for"),
        ({"MOCK_MEMORY": "999999"}, "out of memory"),
    ],
)
def test_what_is_missing_is_named(settings, message, mocked):
    found, log = mocked(products()[0], [{"x": noise(2, 300)}], settings)
    assert message in found
    assert log.count("allocate") == log.count("free")


@pytest.mark.parametrize("precision", [None, "float16"])
def test_no_kernel_spills(precision):
    report = stage(cnn_model(), "asm", target="cuda", precision=precision)
    assert {*re.findall(r"for '(sm_\d+)'", report)} == {"sm_80", "sm_90"}
    assert {*re.findall(r"(\d+) bytes (?:spill|stack)", report)} == {"0"}


@pytest.mark.parametrize(
    "target", ["cuda+sm_75", "cuda+vnni", "cuda+sm_", "cuda+sm_999", "cuda,vulkan"]
)
def test_a_bad_architecture_is_refused(target):
    with pytest.raises(tenon.Error, match=r"no option|cannot compile for|cannot share"):
        tenon.compile(dense_model(), target=target)
