"""`tenon bench --against openvino`. Only Tenon may import OpenVINO, as it turns telemetry off."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import dense_model, noise

import tenon
from tenon._tools import openvino_baseline

BENCH = "bench m.onnx --against openvino --seconds 0 --threads 1"
# A bound on the rounding of bfloat16, which is OpenVINO's default on some machines.
ROUNDING = 2**-5


@pytest.fixture(autouse=True)
def files(command, monkeypatch):
    monkeypatch.setattr("tenon._tools.benchmark.PAUSE_SECONDS", 0)
    onnx.save(dense_model(), "m.onnx")


def save(graph):
    text = f'<ir_version: 10, opset_import: ["": 21]> g {graph}'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")


def test_the_figures_are_json(command):
    figures = json.loads(command(f"{BENCH} --json").out)
    assert figures["speedup"] == pytest.approx(figures["openvino_ms"] / figures["tenon_ms"])
    assert figures["openvino_precision"] in ("float32", "bfloat16", "float16")
    assert figures["difference"] < ROUNDING


@pytest.mark.parametrize(
    "graph",
    [
        "(float[8] x) => (float[8] b, float[8] a) {a = Relu(x) b = Neg(x)}",
        "(float[8] x) => (float[8] a, float[8] x, float[8] a) {a = Neg(x)}",
        "(float[8] x) => (float[8] b, float[8] a) {a = Neg(x) b = Dropout(a)}",
        "(float[8] unused, float[8] x) => (float[8] a) {a = Neg(x)}",
        "(bfloat16[8] x) => (bfloat16[8] a, float[8] b) {a = Neg(x) b = Cast<to=1>(x)}",
        "(float16[8] x, bool[8] k, int64 n) => (float16[8] a, bool[8] j, int64 m) "
        "{a = Neg(x) j = Not(k) m = Neg(n)}",
    ],
)
def test_each_output_is_compared_with_its_twin(command, graph):
    save(graph)
    assert json.loads(command(f"{BENCH} --json").out)["difference"] < ROUNDING


def test_inputs_and_constants_are_given_by_name(command):
    save("(float[2] c, float[2] x, float[2] y) => (float[6] a) {a = Concat<axis=0>(c, x, y)}")
    np.savez("in.npz", y=noise(2, seed=1), x=noise(2, seed=2))
    printed = command(f"{BENCH} --json --inputs in.npz --constant c=[3,4]").out
    assert json.loads(printed)["difference"] < ROUNDING


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_lower_precision_is_reported_with_its_flag(command, monkeypatch, precision):
    monkeypatch.setattr(openvino_baseline, "_precision", lambda _: precision)
    printed = command(BENCH).out
    assert f"openvino ran in {precision}" in printed
    assert f"--precision {precision} or --precision auto" in printed
    assert json.loads(command(f"{BENCH} --json").out)["openvino_precision"] == precision


@pytest.mark.parametrize(
    ("precision", "flags"), [("float32", ""), ("bfloat16", "--precision bfloat16")]
)
def test_a_fair_race_has_no_note(command, monkeypatch, precision, flags):
    monkeypatch.setattr(openvino_baseline, "_precision", lambda _: precision)
    assert command(f"{BENCH} {flags}").out.endswith("of their range.\n")


def test_a_missing_package_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert "pip install openvino" in command(BENCH, status=1).err


@pytest.mark.parametrize(
    ("graph", "inputs", "words"),
    [
        ("(float[1,1] x) => (float a) {a = Det(x)}", {"x": [[1]]}, "operations: Det"),
        (
            "(seq(float[1]) x) => (float a) {a = Constant<value_float=1.0>()}",
            {"x": [[1]]},
            "'x' is a sequence",
        ),
        (
            "(optional(float[1]) x, float y) => (float a) {a = Neg(y)}",
            {"x": None, "y": 1},
            "'x' is an empty optional",
        ),
        (
            "(optional(float[1]) x, float y) => (float a) {a = Neg(y)}",
            {"y": 1},
            "'x', which was left out",
        ),
        ("(float x) => (float a) {d = Dropout(x) a = Neg(d)}", {"x": 1}, "dropped the input 'x'"),
        ("(int4[2] x) => (float[2] a) {a = Cast<to=1>(x)}", {"x": [1, 2]}, "i4, the type of 'x'"),
        ("(float x) => (float8e4m3fn a) {a = Cast<to=17>(x)}", {"x": 1}, "f8e4m3, the type of 'a'"),
    ],
)
def test_a_refusal_is_one_line_with_its_cause(command, graph, inputs, words):
    save(graph)
    Path("in.json").write_text(json.dumps(inputs))
    printed = command(f"{BENCH} --inputs in.json", status=1).err
    assert printed.startswith("tenon: OpenVINO cannot")
    assert words in printed
    assert ".cpp" not in printed
    assert printed.count("\n") == 1


def test_a_failed_run_gives_its_cause():
    """On one thread, OpenVINO may give an empty result in place of its error."""
    save("(float[n] x, float[m] y) => (float a) {a = MatMul(x, y)}")
    with pytest.raises(tenon.Error, match=r"OpenVINO cannot run m\.onnx: .*(?i:mismatch|incompat)"):
        openvino_baseline.openvino_run(Path("m.onnx"), {"x": noise(2), "y": noise(3)}, 2)


def test_the_telemetry_package_is_never_imported(tmp_path):
    """The stand-in hides the real package, and ends the process if it is imported."""
    Path("openvino_telemetry.py").write_text("raise SystemExit('telemetry')")
    program = Path(sys.executable).with_name("tenon")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([program, *BENCH.split()], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"the speed of openvino" in done.stdout
