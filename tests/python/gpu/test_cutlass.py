"""nvcc compiles CUTLASS's kernels. With no GPU, regions run with plain loops in their place."""

import dataclasses
import re
import subprocess
from collections import Counter
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from support.gpu_cases import layers_for_cutlass
from support.low_precision import stage
from support.models import Net, dense_model, noise
from support.offload_cases import residual_network
from support.oracle import assert_same, reference

import tenon
from tenon.offload import _cutlass
from tenon.offload._building import nvcc


@pytest.fixture
def loops(tmp_path):
    """The back end, with plain loops for kernels."""
    # A toolkit whose compiler is for the CPU.
    compiler = tmp_path / "bin" / "nvcc"
    compiler.parent.mkdir()
    compiler.write_text('#!/bin/bash\nexec clang++-22 -std=c++20 -fPIC -xc++ "${@: -4}"')
    compiler.chmod(0o755)
    (tmp_path / "lib").symlink_to(Path(nvcc()).parent.parent / "lib")
    files = (
        resources.files("tenon.offload") / "cutlass_support.h",
        Path(__file__).with_name("mock_cutlass.h"),
    )
    return dataclasses.replace(
        _cutlass.backend(),
        preamble="".join(file.read_text() for file in files),
        compiler=[str(compiler)],
    )


def assert_right(mocked, backend, model, samples, tolerance):
    results, log = mocked(model, samples, offload=[backend])
    for inputs, found in zip(samples, results, strict=True):
        assert_same(found, reference(model, inputs), tolerance)
    return log


def regions_of(model):
    """For each region, the kernels that it calls."""
    sources = []

    def emit(region):
        sources.append(_cutlass.emit(region))
        return sources[-1]

    backend = dataclasses.replace(_cutlass.backend(), emit=emit)
    stage(model, "offload", target="cuda", offload=[backend])
    return [re.findall(r"failure = (\w+<.*>)\(", source) for source, _ in sources]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_regions_get_their_layouts_workspace_and_stream(dtype, mocked, loops):
    model, samples = layers_for_cutlass(dtype)
    log = assert_right(mocked, loops, model, samples, 5e-3 if dtype == np.float16 else 1e-5)
    # Three transposes, two convolutions and two products.
    assert log.count("region") == 7 * len(samples)
    assert log.count("allocate") == log.count("free")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_blocks_of_a_residual_network_share_one_region(dtype, mocked, loops):
    model, samples = residual_network(dtype)
    stem, blocks, classifier = regions_of(model)
    names = Counter(call.partition("<")[0] for call in blocks)
    assert (len(stem), len(classifier)) == (3, 1)
    assert (names["convolve_and_add"], names["convolve"], names["transpose"]) == (4, 6, 2)
    if dtype == np.float16:
        # Only the two that share the pooling's result miss the tensor cores.
        assert sum(call.startswith("convolve<float") for call in blocks) == 2
    assert_right(mocked, loops, model, samples, 2e-2 if dtype == np.float16 else 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_product_adds_a_residual(dtype, mocked, loops):
    net = Net()
    x, skip = net.input("x", ["n", 3, 8], dtype), net.input("skip", ["n", 3, 16], dtype)
    layer = net.Add(net.MatMul(x, noise(8, 16, dtype=dtype)), noise(16, dtype=dtype))
    hidden = net.Relu(net.Add(skip, layer))
    other = net.MatMul(net.input("y", ["n", 3, 24], dtype), noise(24, 16, dtype=dtype))
    model = net.model(net.Add(other, hidden))
    (calls,) = regions_of(model)
    assert sum(call.startswith("convolve_and_add") for call in calls) == 2
    widths = {"x": 8, "skip": 16, "y": 24}
    inputs = {name: noise(2, 3, width, dtype=dtype) for name, width in widths.items()}
    assert_right(mocked, loops, model, [inputs], 5e-3 if dtype == np.float16 else 1e-5)


def test_an_addend_that_broadcasts_is_no_residual():
    net = Net()
    image = net.Conv(net.input("x", ["n", 2, 3, 3]), noise(4, 2, 1, 1))
    model = net.model(net.Add(image, net.input("other", ["m", 4, 3, 1])))
    report = stage(model, "offload", target="cuda", offload=["cutlass"])
    assert "declined by cutlass.conv_float32: a residual must have the result's shape" in report


def test_nvcc_compiles_each_kind_of_kernel_into_the_artefact(tmp_path):
    net, results = Net(), []
    for dtype, activation in [(np.float32, net.Tanh), (np.float16, net.Relu)]:
        x = net.input(dtype.__name__, ["n", 8, 8, 8], dtype)
        image = activation(net.Conv(x, noise(8, 8, 1, 1, dtype=dtype)))
        image = activation(net.Add(net.Conv(image, noise(8, 8, 1, 1, dtype=dtype)), image))
        results.append(net.Gelu(net.MatMul(image, noise(8, 8, dtype=dtype))))
    # A result that goes to a softmax stays float32.
    for name, product, weights in [("a", net.Conv, (8, 8, 1, 1)), ("b", net.MatMul, (8, 8))]:
        x = net.input(name, ["n", 8, 8, 8], np.float16)
        results.append(net.Softmax(product(x, noise(*weights, dtype=np.float16))))
    x = net.input("c", ["n", 8, 8, 8], np.float16)
    layer = net.MatMul(x, noise(8, 8, dtype=np.float16))
    results.append(net.Softmax(net.Add(layer, results[-1])))
    results.append(net.Add(net.MatMul(results[-1], noise(8, 8, dtype=np.float16)), results[-2]))
    report = stage(net.model(*results), "offload", target="cuda", offload=["cutlass"])
    assert "cutlass.conv_float16_to_float32: node" in report
    assert "cutlass.matmul_float16_to_float32: node" in report
    model = tenon.compile(net.model(*results), target="cuda+sm_80", offload=["cutlass"])
    model.save(tmp_path / "m.so")
    assert b"ImplicitGemmConvolution" in (tmp_path / "m.so").read_bytes()
    listing = subprocess.check_output(["nm", "-D", "--defined-only", tmp_path / "m.so"], text=True)
    assert {line.split()[-1].split("_")[0] for line in listing.splitlines()} == {"model"}
    assert subprocess.check_output(["ldd", "-r", tmp_path / "m.so"]).count(b"undefined") == 0


def test_a_near_match_is_explained():
    net = Net()
    x = net.input("x", [1, 4, 6, 6], np.float16)
    grouped = net.Conv(x, noise(8, 2, 1, 1, dtype=np.float16), group=2)
    model = net.model(net.MatMul(grouped, noise(6, 8, dtype=np.float16)))
    report = stage(model, "offload", target="cuda", offload=["cutlass"])
    assert "declined by cutlass.conv_float16: it takes one group" in report
    # Six rows are too few for tensor cores.
    assert "cutlass.matmul_float32: " in report


@pytest.mark.parametrize(
    ("target", "name"), [("host", "cutlass"), ("vulkan", "cutlass"), ("cuda", "dnnl")]
)
def test_a_back_end_for_another_target_is_refused(target, name):
    with pytest.raises(tenon.Error, match=f"'{name}' is for .*, not for target {target}"):
        tenon.compile(dense_model(), target=target, offload=[name])
