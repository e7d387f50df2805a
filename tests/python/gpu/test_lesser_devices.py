"""Vulkan and OpenCL devices that lack something which the software ones have."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.models import Net, noise
from support.oracle import assert_same, reference

import tenon

HERE = Path(__file__).parent
SHUFFLES, PRESERVES_NAN = "capability 65", "mode 4461"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Each depends on the true library under another name, and so passes on all other calls."""
    folder = tmp_path_factory.mktemp("lesser")
    build = ["clang++-22", "-shared", "-fPIC", "-Wl,--no-as-needed,-Bsymbolic"]
    subprocess.run(
        [*build, "-c", "-w", HERE / "lesser_drivers.cpp", "-o", folder / "o.o"], check=True
    )
    for name in ("libvulkan.so.1", "libOpenCL.so.1"):
        true = folder / f"true-{name}"
        subprocess.run([*build, "-xc", os.devnull, "-o", true], check=True)
        subprocess.run([*build, folder / "o.o", true, "-o", folder / name], check=True)
        found = subprocess.check_output([build[0], f"-print-file-name={name}"], text=True)
        true.unlink()
        true.symlink_to(found.strip())
    return folder


@pytest.fixture
def lacking(libraries, tmp_path):
    """Gives the outputs, or the error's message, and what the shaders declare."""

    def run(what, model, inputs, target="vulkan"):
        tenon.compile(model, target=target).save(tmp_path / "m.so")
        done = subprocess.run(
            [sys.executable, HERE / "mock_user.py", "on_host"],
            input=pickle.dumps([inputs]),
            cwd=tmp_path,
            env=os.environ | {"LD_LIBRARY_PATH": str(libraries), "LACKS": what},
            capture_output=True,
            check=True,
        )
        answer = pickle.loads(done.stdout)
        return answer if isinstance(answer, str) else answer[0], done.stderr.decode().splitlines()

    return run


def rows():
    net = Net()
    y = net.ReduceSum(net.Sin(net.input("x", [3, 500])), np.array([1]))
    return net.model(y), {"x": noise(3, 500)}


@pytest.mark.parametrize("what", ["shuffles", "float64"])
def test_a_shader_uses_what_the_device_has_and_keeps_special_floats(what, lacking):
    found, declared = lacking(what, *rows())
    assert_same(found, reference(*rows()))
    assert (SHUFFLES in declared) == (what != "shuffles")
    assert PRESERVES_NAN in declared


@pytest.mark.parametrize(
    ("what", "target", "message"),
    [
        ("nan", "vulkan", "the Vulkan device lacks shaderSignedZeroInfNanPreserveFloat32"),
        ("arguments", "opencl", "has 32 bytes of arguments, but the OpenCL device takes 24"),
        ("threads", "opencl", "threads in a group, but the OpenCL device gives it 2"),
    ],
)
def test_what_the_device_lacks_is_named(what, target, message, lacking):
    assert message in lacking(what, *rows(), target)[0]
