"""The guard pages that other tests rely on do catch a stray access."""

import signal
import subprocess
from pathlib import Path

import pytest
from support.models import cnn_model, noise
from support.oracle import assert_same, compile_guarded
from support.sanitized import RUNTIME_FLAGS, runtime_objects

import tenon


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards")
    source = Path(__file__).with_name("stray.cpp")
    command = ["clang++-22", *RUNTIME_FLAGS, source, *runtime_objects(folder)]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "a.out"


@pytest.mark.parametrize("buffer", ["input", "output", "scratch"])
@pytest.mark.parametrize("position", [-1, 0, 4, 5])
def test_a_kernel_may_touch_only_the_five_words_of_a_buffer(program, buffer, position):
    done = subprocess.run([program, buffer, "read", str(position)])
    assert done.returncode == (0 if 0 <= position < 5 else -signal.SIGSEGV)


def test_a_kernel_may_not_write_to_an_input(program):
    assert subprocess.run([program, "input", "write", "0"]).returncode == -signal.SIGSEGV
    assert subprocess.run([program, "output", "write", "0"]).returncode == 0


def test_a_guarded_model_has_guards_and_the_same_bits(tmp_path):
    inputs = {"x": noise(2, 3, 20, 20)}
    plain, guarded = tenon.compile(cnn_model()), compile_guarded(cnn_model())
    assert_same(guarded.run(inputs), plain.run(inputs), tolerance=0)
    for model, has_guards in ((plain, False), (guarded, True)):
        model.save(tmp_path / "m.so")
        needs = subprocess.check_output(["nm", "-Du", tmp_path / "m.so"], text=True)
        assert ("mprotect" in needs) == has_guards
