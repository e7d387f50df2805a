import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import Net, noise
from support.oracle import assert_same

import tenon

# This level has no instruction for bfloat16.
FALLBACK = "--precision bfloat16 --target x86-64-v2"


@pytest.fixture(autouse=True)
def files(command):
    """Only the first output depends on a weight."""
    net = Net()
    x = net.input("x", [4, 256])
    onnx.save(net.model(net.MatMul(x, noise(256, 256)), net.Tanh(x)), "m.onnx")
    np.savez("in.npz", x=noise(4, 256))


def test_compile_makes_a_smaller_library(command):
    command("compile m.onnx -o plain.so")
    command("compile m.onnx -o small.so --weights int8")
    assert Path("plain.so").stat().st_size - Path("small.so").stat().st_size > 2.5 * 256 * 256


def test_run_rounds_as_python_does(command):
    command("run m.onnx --weights int4-g32 --inputs in.npz -o out.npz")
    expected = tenon.compile("m.onnx", weights="int4-g32").run({"x": noise(4, 256)})
    with np.load("out.npz") as found:
        assert_same(list(found.values()), expected)


@pytest.mark.parametrize("flag", ["--weights", "--precision"])
@pytest.mark.parametrize("line", ["compile -o m.so", "run", "bench", "check", "profile", "show"])
def test_an_unknown_name_is_one_message(command, line, flag):
    printed = command(f"{line} m.onnx {flag} magic", status=1).err
    assert "magic" in printed
    assert printed.count("\n") == 1


def test_an_artefact_cannot_be_rounded(command):
    command("compile m.onnx -o m.so")
    assert "weights" in command("run m.so --weights int8", status=2).err


@pytest.mark.parametrize(
    "line", ["compile -o m.so", "check", "profile --seconds 0 --tensors t.npz"]
)
def test_a_warning_is_one_plain_line(command, line):
    printed = command(f"{line} m.onnx {FALLBACK}").err
    assert re.fullmatch(r"tenon: warning: .*float32.*\n", printed)


@pytest.mark.parametrize("against", ["onnxruntime", "interpreter"])
def test_check_reports_the_rounding_and_still_agrees(command, against):
    errors = []
    for weights in ("float16", "int8", "int4-g32"):
        printed = command(f"check m.onnx --weights {weights} --against {against}").out
        assert re.search(r"'v1_0'\s+Error +0\.00%", printed)
        assert printed.count(f"agree with {against}, to") == (2 if against == "interpreter" else 1)
        errors += map(float, re.findall(r"'v0_0'\s+Error +(\S+)%", printed))
    assert 0 < errors[0] < errors[1] < errors[2] < 20


def test_check_still_finds_a_difference(command):
    printed = command("check m.onnx --weights int8 --tolerance 0", status=1).out
    assert "first node that differs" in printed.partition("Without --weights int8")[2]


@pytest.fixture
def samples():
    """As a folder is after a copy from a Mac."""
    Path("samples").mkdir()
    np.savez("samples/a.npz", x=noise(4, 256, seed=1))
    np.save("samples/B.npy", noise(4, 256, seed=2, dtype=float))
    Path("samples/B.npy").rename("samples/B.NPY")
    for name in ("._a.npz", ".DS_Store", "notes.txt"):
        Path("samples", name).write_text("not a sample")


@pytest.mark.usefixtures("samples")
def test_a_folder_and_its_files_calibrate_alike(command):
    command("compile m.onnx -o a.so --precision int8 --calibration samples")
    files = "--calibration samples/B.NPY --calibration samples/a.npz"
    command(f"compile m.onnx -o b.so --precision int8 {files}")
    a, b = (tenon.load(name)(noise(4, 256)) for name in ("a.so", "b.so"))
    assert_same(a, b, tolerance=0)


@pytest.mark.usefixtures("samples")
def test_check_reports_on_a_folder_of_samples(command):
    line = "check m.onnx --precision int8 --calibration samples"
    assert "For a fair test" in command(line).out
    printed = command(f"{line} --inputs samples").out
    assert "For a fair test" not in printed
    for words in ("On 2 samples", "Cosine", "Same top class", "KL", "Size", "Time", "## node 'n0'"):
        assert words in printed


@pytest.mark.usefixtures("samples")
def test_a_bad_sample_is_named_by_its_file(command):
    np.savez("samples/c.npz", x=np.full((4, 256), np.nan, np.float32))
    line = "compile m.onnx -o m.so --precision int8 --calibration"
    assert re.search(r"c\.npz.*'x' has a NaN", command(f"{line} samples", status=1).err)
    Path("empty").mkdir()
    assert "empty has no .npz" in command(f"{line} empty", status=1).err
    assert "missing.npz" in command(f"{line} missing.npz", status=1).err
