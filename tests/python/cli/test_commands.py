import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import Net, dense_model, embedding_model, ints, noise
from support.oracle import assert_same, reference

import tenon

X = {"x": noise(5, 24)}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense_model(), "dense.onnx")
    onnx.save(embedding_model(), "embedding.onnx")
    net = Net()
    onnx.save(net.model(net.Twist(net.input("x", [2]))), "unsupported.onnx")
    np.savez("in.npz", **X)
    np.savez("far.npz", ids=ints(10)[None], mask=noise(1, 1))
    Path("text").write_text("Neither a model nor arrays.\n")


def saved(path):
    with np.load(path) as archive:
        return dict(archive)


def test_the_installed_command_compiles_in_silence():
    program = Path(sys.executable).with_name("tenon")
    done = subprocess.run([program, "compile", "dense.onnx", "-o", "m.so"], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert "dense_run" in Path("m.h").read_text()
    assert_same(tenon.load("m.so").run(X), reference(dense_model(), X))


def test_compile_takes_shapes_constants_and_a_name(command):
    command("compile embedding.onnx -o m.so --constant ids=[[1,2]] --shape mask=1,2 --name e -O 0")
    assert [(x.name, x.shape) for x in tenon.load("m.so").inputs] == [("mask", (1, 2))]
    assert "int e_run" in Path("m.h").read_text()


def test_compile_records_the_state(command):
    onnx.save(dense_model(columns=24), "square.onnx")
    command("compile square.onnx -o m.so --state x=v2_0")
    assert tenon.load("m.so").state == {"x": "v2_0"}


@pytest.mark.parametrize(
    "what", ["dense.onnx", "dense.onnx --executor interpreter", "m.so --threads 3"]
)
def test_run_saves_the_outputs_by_name(command, what):
    command("compile dense.onnx -o m.so")
    command(f"run {what} --inputs in.npz -o out.npz")
    assert list(saved("out.npz")) == ["v2_0"]
    assert_same([saved("out.npz")["v2_0"]], reference(dense_model(), X))


def test_run_makes_up_the_same_inputs_every_time(command):
    printed = command("run embedding.onnx --shape ids=2,3").out
    assert "float32[2,3,12]" in printed
    assert command("run embedding.onnx --shape ids=2,3").out == printed


def test_bench_compares_with_onnxruntime(command):
    line = "bench dense.onnx --against onnxruntime --json --seconds 0.01 --threads 1"
    figures = json.loads(command(line).out)
    assert {"tenon_ms", "onnxruntime_ms", "speedup"} <= figures.keys()
    assert (figures["threads"], figures["onnxruntime_precision"]) == (1, "float32")
    assert figures["difference"] < 1e-5


def test_bench_takes_an_artefact(command):
    command("compile dense.onnx -o m.so")
    assert " ms" in command("bench m.so --seconds 0").out
    assert "ONNX" in command("bench m.so --against onnxruntime", status=2).err


STAGES = {
    "graph": "matmul(",
    "formulas": "sum (",
    "fused": "kernel(",
    "host": "call contraction",
    "loops": "function contraction",
    "llvm": "define ",
    "asm": "tenon$run",
}


@pytest.mark.parametrize("stage", STAGES)
def test_show_prints_a_stage(command, stage):
    assert STAGES[stage] in command(f"show dense.onnx --stage {stage}").out


def test_a_pass_can_be_disabled(command):
    line = "show dense.onnx --stage fused"
    assert command(line).out.count("kernel(") == 1
    assert command(f"{line} --disable-pass fuse").out.count("kernel(") > 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compile missing.onnx", "missing.onnx"),
        ("compile text", "text"),
        ("compile unsupported.onnx", "Twist"),
        ("compile dense.onnx --shape x=1,2", "cannot have shape"),
        ("compile dense.onnx --constant x=oops", "JSON"),
        ("compile dense.onnx --constant x=null", "'x'"),
        ("compile dense.onnx --executor interpreter", "aot"),
        ("compile dense.onnx --disable-pass magic", "magic"),
        ("compile dense.onnx --state x=v2_0", "cannot be the state"),
        ("run dense.onnx --inputs text", ".npz"),
        ("run dense.onnx --inputs missing.npz", "missing.npz"),
        ("run dense.onnx --inputs far.npz", "'x' is missing"),
        ("run embedding.onnx --inputs far.npz", "out of range"),
        ("run dense.onnx --target aarch64", "aarch64"),
    ],
)
def test_a_fault_is_one_message_and_leaves_the_earlier_output(command, line, words):
    Path("out").write_text("earlier")
    before = set(Path().iterdir())
    printed = command(f"{line} -o out", status=1)
    assert words in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert Path("out").read_text() == "earlier"
    assert set(Path().iterdir()) == before


def test_an_impossible_shape_for_an_artefact_is_the_users_fault(command):
    command("compile dense.onnx -o m.so")
    assert "Traceback" not in command(f"run m.so --shape x={2**62},24", status=1).err


def test_the_model_is_never_written_over(command):
    assert "reads that file" in command("compile dense.onnx -o ./dense.onnx", status=1).err
    assert onnx.load("dense.onnx") == dense_model()


@pytest.mark.parametrize(
    "line",
    [
        "frobnicate",
        "compile dense.onnx",
        "run dense.onnx -O 3",
        "run dense.onnx --threads 0",
        "run dense.onnx --shape x",
        "run dense.onnx --shape x=1,-2",
        "show dense.onnx --stage magic",
        "compile dense.onnx -o m.so --state x",
        "check dense.onnx --tolerance -1",
        "check dense.onnx --tolerance nan",
    ],
)
def test_bad_usage_has_status_two(command, line):
    assert "Usage" in command(line, status=2).err


def test_c_source_is_written_with_its_needs_and_is_shown(command):
    flags = "dense.onnx --target c --shape x=2,24"
    printed = command(f"compile {flags} -o dense.c").out
    assert printed.startswith(
        f"Flash: {4 * (24 * 40 + 40):,} bytes of constants, and the code.\nRAM: 0"
    )
    assert "int dense_run(" in Path("dense.h").read_text()
    assert "TENON_KERNEL contraction_0(" in command(f"show {flags} --stage source").out
    assert "outputs agree" in command(f"check {flags}").out
    assert "cannot be profiled" in command(f"profile {flags}", status=1).err
    assert "has no runner" in command(f"run {flags} --runner exec:", status=2).err


def test_help_and_errors_are_in_plain_words(command):
    assert "<bool>" not in command("--help").out + command("bench --help").out
    printed = command("run m.onnx --executor fast", status=2).err
    assert "'fast' is not one of" in printed
    assert "Value error" not in printed
