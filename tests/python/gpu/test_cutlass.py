"""nvcc compiles CUTLASS's kernels. With no GPU, regions run with plain loops in their place."""

import dataclasses
import subprocess
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from support.gpu_cases import layers_for_cutlass
from support.low_precision import stage
from support.models import Net, dense_model, noise
from support.oracle import assert_same, reference

import tenon
from tenon.offload import _cutlass
from tenon.offload._building import nvcc


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_regions_get_their_layouts_workspace_and_stream(dtype, mocked, tmp_path):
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
    loops = dataclasses.replace(
        _cutlass.backend(),
        preamble="".join(file.read_text() for file in files),
        compiler=[str(compiler)],
    )
    model, samples = layers_for_cutlass(dtype)
    results, log = mocked(model, samples, offload=[loops])
    for inputs, found in zip(samples, results, strict=True):
        assert_same(
            found, reference(model, inputs), tolerance=5e-3 if dtype == np.float16 else 1e-5
        )
    # Three transposes, two convolutions and two products.
    assert log.count("region") == 7 * len(samples)
    assert log.count("allocate") == log.count("free")


def test_nvcc_compiles_each_kind_of_kernel_into_the_artefact(tmp_path):
    net, results = Net(), []
    for dtype, activation in [(np.float32, net.Tanh), (np.float16, net.Relu)]:
        x = net.input(dtype.__name__, ["n", 8, 8, 8], dtype)
        image = activation(net.Conv(x, noise(8, 8, 1, 1, dtype=dtype)))
        results.append(net.Gelu(net.MatMul(image, noise(8, 8, dtype=dtype))))
    # A result that goes to a softmax stays float32.
    for name, product, weights in [("a", net.Conv, (8, 8, 1, 1)), ("b", net.MatMul, (8, 8))]:
        x = net.input(name, ["n", 8, 8, 8], np.float16)
        results.append(net.Softmax(product(x, noise(*weights, dtype=np.float16))))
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
