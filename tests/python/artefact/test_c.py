import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.cases import floats
from support.models import Net, cnn_model, noise
from support.oracle import assert_same, reference

import tenon

HERE = Path(__file__).parent
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."]
CROSS = ["clang-22", "--target=aarch64-linux-gnu", "-fuse-ld=lld"]
IMAGES = noise(2, 3, 20, 20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    net = Net()
    # A name that would end the header's comment, or form a trigraph.
    x = net.input("x */ /* ??/\n", ["rows", 2])
    tenon.compile(net.model(net.Add(x, x)), name="twice").save(folder / "twice.so")
    net = Net()
    picked = net.Gather(floats(10, 20, 30), net.input("ids", ["count"], np.int32))
    tenon.compile(net.model(picked), name="pick").save(folder / "pick.so")
    subprocess.run(
        ["gcc", *STRICT, HERE / "use.c", "./twice.so", "./pick.so"], cwd=folder, check=True
    )
    return folder


@pytest.mark.parametrize(
    "scenario",
    [
        "callers_buffer",
        "filled_output",
        "errors",
        "options",
        "two_models",
        "shared_pool",
        "own_pool",
    ],
)
def test_the_c_interface(folder, scenario):
    assert subprocess.check_output(["./a.out", scenario], cwd=folder, env={}) == b"passed\n"


def test_a_library_needs_only_the_c_library(folder):
    dynamic = subprocess.check_output(["readelf", "-d", folder / "pick.so"], text=True)
    assert (
        {"libc.so.6"} <= set(re.findall(r"NEEDED.*\[(.*)\]", dynamic)) <= {"libc.so.6", "libm.so.6"}
    )


def test_a_library_exports_only_its_interface(folder):
    symbols = subprocess.check_output(
        ["nm", "-Dj", "--defined-only", folder / "pick.so"], text=True
    )
    assert {"pick_create", "pick_run", "pick_release", "pick_error", "pick_destroy"} <= set(
        symbols.split()
    )
    assert all(symbol.startswith("pick_") for symbol in symbols.split())


def classify(folder, target, compiler, emulator):
    tenon.compile(cnn_model(), name="cnn", target=target).save(folder / "cnn.so")
    subprocess.run([*compiler, *STRICT, HERE / "classify.c", "./cnn.so"], cwd=folder, check=True)
    return subprocess.run(
        [*emulator, "./a.out"], cwd=folder, input=IMAGES.tobytes(), capture_output=True
    )


@pytest.mark.parametrize(
    ("target", "compiler", "emulator"),
    [
        ("aarch64", CROSS, ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]),
        ("x86-64-v2", ["gcc"], ["qemu-x86_64", "-cpu", "Nehalem"]),
    ],
    ids=["aarch64", "x86-64-v2"],
)
def test_a_library_runs_on_its_target(tmp_path, target, compiler, emulator):
    done = classify(tmp_path, target, compiler, emulator)
    assert done.returncode == 0, done.stderr
    scores = np.frombuffer(done.stdout, np.float32).reshape(2, 10)
    assert_same([scores], reference(cnn_model(), {"x": IMAGES}))


def test_a_cpu_that_lacks_a_feature_is_told_so(tmp_path):
    done = classify(tmp_path, "x86-64-v3", ["gcc"], ["qemu-x86_64", "-cpu", "Nehalem"])
    assert done.returncode == 1
    assert re.search(rb"CPU feature that this one lacks: \w+", done.stderr)
