import os
import pickle
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.low_precision import stage

import tenon
from tenon._core.packaged import packaged_files

HERE = Path(__file__).parent
BUILD = ["clang++-22", "-shared", "-fPIC", "-std=c++20", "-w"]
KERNELS = [*BUILD, "-include", str(HERE / "mock_kernels.h"), "-xc++", "-"]


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run([*BUILD, HERE / "mock_cuda.cpp", "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture(scope="session")
def mock_compiler(tmp_path_factory):
    """The environment in which what a process compiles for CUDA can run on the mock driver."""
    path = tmp_path_factory.mktemp("compiler") / "libnvrtc.so.13"
    naming = f"-Wl,-soname,{path.name},--default-symver"
    subprocess.run([*BUILD, naming, HERE / "mock_nvrtc.cpp", "-o", path], check=True)
    # PyTorch links with the rest of the true one.
    (true,) = packaged_files("nvidia-cuda-nvrtc", path.name)
    return {"LD_PRELOAD": f"{path} {true}", "MOCK_BUILD": shlex.join(KERNELS)}


@pytest.fixture
def mock_user(driver, tmp_path):
    """Calls a function of `mock_user.py` in a process that has the mock driver.

    Gives its result, or the error's message, and the driver's log.
    """

    def run(use, argument, settings=None):
        (tmp_path / "log").write_text("")
        own = {"LD_LIBRARY_PATH": str(driver), "MOCK_LOG": "log", "MOCK_KERNELS": "./kernels.so"}
        answer = subprocess.check_output(
            [sys.executable, HERE / "mock_user.py", use],
            input=pickle.dumps(argument),
            cwd=tmp_path,
            env=os.environ | own | (settings or {}),
        )
        return pickle.loads(answer), (tmp_path / "log").read_text().splitlines()

    return run


@pytest.fixture
def mocked(mock_user, tmp_path):
    """Compiles a model to `m.so`, and gives what `mock_user` does for the samples."""

    def run(model, samples, settings=None, target="cuda+sm_90", use="on_host", **options):
        tenon.compile(model, target=target, **options).save(tmp_path / "m.so")
        source = stage(model, "source", target=target, **options) if "cuda" in target else ""
        build = [*KERNELS, "-o", "kernels.so"]
        subprocess.run(build, input=source, text=True, cwd=tmp_path, check=True)
        return mock_user(use, samples, settings)

    return run
