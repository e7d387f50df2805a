import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.c_programs import SCENARIOS, pick_and_twice
from support.models import cnn_model, noise
from support.oracle import assert_same, reference
from support.systems import ARM_COMPILER
from support.targets import ALL_LEVELS, STRICT

import tenon

HERE = Path(__file__).parent
FLAGS = [*STRICT, "-I."]
IMAGES = noise(2, 3, 20, 20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    models = pick_and_twice()
    for kind in ("so", "a"):
        for name, model in models.items():
            model.save(folder / f"{name}.{kind}")
        files = [HERE / "use.c", f"./twice.{kind}", f"./pick.{kind}", "-o", f"with_{kind}"]
        subprocess.run(["gcc", *FLAGS, *files], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("program", ["./with_so", "./with_a"])
def test_the_c_interface(folder, program, scenario):
    assert subprocess.check_output([program, scenario], cwd=folder, env={}) == b"passed\n"


def test_a_library_needs_only_the_c_library(folder):
    dynamic = subprocess.check_output(["readelf", "-d", folder / "pick.so"], text=True)
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", dynamic))
    assert needed - {"libm.so.6"} == {"libc.so.6", "libpthread.so.0"}


def test_a_library_exports_only_its_interface(folder):
    symbols = subprocess.check_output(
        ["nm", "-Dj", "--defined-only", folder / "pick.so"], text=True
    )
    assert {"pick_create", "pick_run", "pick_release", "pick_error", "pick_destroy"} <= set(
        symbols.split()
    )
    assert all(symbol.startswith("pick_") for symbol in symbols.split())


def test_a_loaded_library_cannot_become_a_static_one(folder):
    with pytest.raises(tenon.Error, match="must be compiled from the model"):
        tenon.load(folder / "pick.so").save(folder / "other.a")


def classify(folder, target, compiler, emulator, library="./cnn.so"):
    tenon.compile(cnn_model(), name="cnn", target=target).save(folder / library)
    subprocess.run([*compiler, *FLAGS, HERE / "classify.c", library, "-lm"], cwd=folder, check=True)
    return subprocess.run(
        [*emulator, "./a.out"], cwd=folder, input=IMAGES.tobytes(), capture_output=True
    )


@pytest.mark.parametrize(
    ("target", "compiler", "emulator"),
    [
        ("aarch64", ARM_COMPILER, ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]),
        ("x86-64-v2", ["gcc"], ["qemu-x86_64", "-cpu", "Nehalem"]),
        (ALL_LEVELS, ["gcc"], ["qemu-x86_64", "-cpu", "Haswell"]),
    ],
    ids=["aarch64", "x86-64-v2", "levels"],
)
@pytest.mark.parametrize("library", ["./cnn.so", "cnn.a"])
def test_a_library_runs_on_its_target(tmp_path, target, compiler, emulator, library):
    done = classify(tmp_path, target, compiler, emulator, library)
    assert done.returncode == 0, done.stderr
    scores = np.frombuffer(done.stdout, np.float32).reshape(2, 10)
    assert_same([scores], reference(cnn_model(), {"x": IMAGES}))


def test_a_program_may_be_wholly_static(tmp_path):
    done = classify(tmp_path, "host", ["gcc", "-static"], [], "cnn.a")
    scores = np.frombuffer(done.stdout, np.float32).reshape(2, 10)
    assert_same([scores], reference(cnn_model(), {"x": IMAGES}))


def test_a_cpu_that_lacks_a_feature_is_told_so(tmp_path):
    done = classify(tmp_path, "x86-64-v3", ["gcc"], ["qemu-x86_64", "-cpu", "Nehalem"])
    assert done.returncode == 1
    assert re.search(rb"CPU feature that this one lacks: \w+", done.stderr)
