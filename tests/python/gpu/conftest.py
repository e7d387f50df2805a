import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from support.low_precision import stage

import tenon

HERE = Path(__file__).parent
BUILD = ["clang++-22", "-shared", "-fPIC", "-std=c++20", "-w"]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run([*BUILD, HERE / "mock_cuda.cpp", "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture
def mocked(driver, tmp_path):
    """Gives the results, or the error's message, and the driver's log."""

    def run(model, samples, settings=None, target="cuda+sm_90", use="on_host", **options):
        tenon.compile(model, target=target, **options).save(tmp_path / "m.so")
        source = stage(model, "source", target=target, **options) if "cuda" in target else ""
        build = [*BUILD, "-include", HERE / "mock_kernels.h", "-xc++", "-", "-o", "kernels.so"]
        subprocess.run(build, input=source, text=True, cwd=tmp_path, check=True)
        (tmp_path / "log").write_text("")
        own = {"LD_LIBRARY_PATH": str(driver), "MOCK_LOG": "log", "MOCK_KERNELS": "./kernels.so"}
        answer = subprocess.check_output(
            [sys.executable, HERE / "mock_user.py", use],
            input=pickle.dumps(samples),
            cwd=tmp_path,
            env=os.environ | own | (settings or {}),
        )
        return pickle.loads(answer), (tmp_path / "log").read_text().splitlines()

    return run
