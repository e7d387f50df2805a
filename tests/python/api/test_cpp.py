"""The C++ header, as a project that finds the installed package uses it."""

import re
import subprocess
from pathlib import Path

import onnx
import pytest
from support.models import Net, cnn_model, noise
from support.oracle import assert_same, reference

import tenon

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    for arguments in (
        ["--install", ROOT / "build", "--component", "library", "--prefix", prefix],
        ["-GNinja", "-S", ROOT / "examples/compile_model", f"-DCMAKE_PREFIX_PATH={prefix}"],
        ["--build", "."],
    ):
        subprocess.run(["cmake", *arguments], cwd=prefix, check=True)
    return prefix


@pytest.fixture
def compile_model(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(cnn_model(1), "cnn.onnx", save_as_external_data=True, location="w.bin")

    def run(*arguments):
        command = [prefix / "compile_model", *arguments]
        done = subprocess.run(command, env={}, capture_output=True, text=True)
        return done.returncode, done.stderr

    return run


def test_the_snippet_in_the_docs(prefix, tmp_path):
    (snippet,) = re.findall(r"```cpp\n(.*?)```", (ROOT / "docs/cpp.md").read_text(), re.DOTALL)
    (tmp_path / "main.cpp").write_text(snippet)
    onnx.save(cnn_model(), tmp_path / "cnn.onnx")
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{prefix}/include"]
    subprocess.run(
        ["g++", *flags, "main.cpp", prefix / "lib/libtenon.so"], cwd=tmp_path, check=True
    )
    subprocess.run(["./a.out"], cwd=tmp_path, env={"LD_LIBRARY_PATH": prefix / "lib"}, check=True)
    model, inputs = tenon.load(tmp_path / "cnn.so"), {"x": noise(1, 3, 20, 20)}
    assert model.inputs[0].shape == (1, 3, 20, 20)
    assert_same(model.run(inputs), reference(cnn_model(), inputs))
    assert "classifier_run(" in (tmp_path / "cnn.h").read_text()


@pytest.mark.parametrize("model", ["cnn.onnx", "2 été.TENON"])
@pytest.mark.parametrize(("suffix", "target"), [("so", "host"), ("A", "aarch64"), ("c", "c")])
def test_it_writes_what_python_does(compile_model, model, suffix, target):
    Path("2 été.TENON").write_text("tenon 1\nexport def main(x: float32[3]) { x * x }", "utf-8-sig")
    assert compile_model(model, f"ours.{suffix}", target) == (0, "")
    tenon.compile(model, target=target).save(f"theirs.{suffix}")
    for each in (suffix, "h"):
        ours, theirs = Path(f"ours.{each}"), Path(f"theirs.{each}")
        assert ours.read_bytes() == theirs.read_bytes()
        assert ours.stat().st_mode == theirs.stat().st_mode
    assert not [*Path().glob(".*")]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("none.onnx kept.so", 1, "none.onnx: No such file"),
        ("w.bin kept.so", 1, "not an ONNX model"),
        ("odd.onnx kept.so", 1, "(Odd): the operator is not supported"),
        ("cnn.onnx kept.so z80", 2, "z80"),
        ("cnn.onnx kept.so c", 2, "suffix .c"),
        ("cnn.onnx w.bin", 2, "suffix .so or .a"),
        ("cnn.onnx none/m.so", 2, "cannot write"),
        ("cnn.onnx m.dll", 2, "for Linux only"),
        ("cnn.onnx link.so", 2, "link to"),
        ("bare bare", 2, "read from that file"),
        ("bare weights.a", 2, "read from that file"),
    ],
)
def test_a_failure_names_its_cause_and_changes_no_file(compile_model, arguments, status, cause):
    net = Net()
    onnx.save(net.model(net.Odd(net.input("x", [1]))), "odd.onnx")
    Path("kept.so").write_text("old")
    Path("link.so").symlink_to("cnn.onnx")
    onnx.save(cnn_model(1), "bare", save_as_external_data=True, location="weights.a")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    found, message = compile_model(*arguments.split())
    assert found == status
    assert cause in message
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_the_library_exports_nothing_of_llvm(prefix):
    listed = ["nm", "-DCj", "--defined-only", prefix / "lib/libtenon.so"]
    symbols = subprocess.check_output(listed, text=True)
    assert "tenon::compile(" in symbols
    assert "llvm" not in symbols.lower()
