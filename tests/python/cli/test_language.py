import json
from pathlib import Path

import numpy as np
import pytest
from support.models import noise

from tenon import ir

TEXT = """tenon 1
type Shape = Dot | Pair(Shape, Shape)
def dots(shape: Shape) -> float32 { match shape { Dot => 1, Pair(a, b) => dots(a) + dots(b) } }
export def scale(x: float32[n]) { concat_list(map(fn(i) { x * float32(i) }, [1, 2])) }
export def count(shape: Shape, x: float32[2]) { (x * dots(shape), [Pair(shape, Dot)]) }
"""
DOT = {"Dot": []}


@pytest.fixture(autouse=True)
def files(command):
    Path("m.tenon").write_text(TEXT)
    Path("in.json").write_text(json.dumps({"shape": {"Pair": [DOT, DOT]}, "x": [1, 2.5]}))
    np.savez("in.npz", x=np.array([1, 2], np.float32))


@pytest.mark.parametrize("model", ["m.tenon", "m.so"])
def test_compile_and_run_take_the_text(command, model):
    command("compile m.tenon -o m.so")
    command(f"run {model} --inputs in.npz -o out.npz")
    assert np.load("out.npz")["output"].tolist() == [1, 2, 2, 4]
    command(f"run {model} --entry count --inputs in.json -o out.json")
    grown = [{"Pair": [{"Pair": [DOT, DOT]}, DOT]}]
    assert json.loads(Path("out.json").read_text()) == {"output0": [2, 5], "output1": grown}
    printed = command(f"run {model} --entry count --inputs in.json").out
    assert f"'output1': List[Shape]\n{json.dumps(grown)}\n" in printed


def test_the_other_commands_take_it_too(command):
    assert "agree with interpreter" in command("check m.tenon").out
    Path("list.tenon").write_text("tenon 1 export def main(x: float32[3]) { [x, tanh(x)] }")
    assert "agree with interpreter" in command("check list.tenon").out
    assert "invoke" in command("show m.tenon").out
    assert "enter dots" in command("show m.tenon --stage host").out
    command("show m.tenon --svg m.svg")
    assert "<svg" in Path("m.svg").read_text()
    assert "tenon" in command("bench m.tenon --entry count --inputs in.json --seconds 0").out
    kernels = json.loads(command("profile m.tenon --json --seconds 0").out)["kernels"]
    assert any(one["count"] == 2 and "line 4" in one["nodes"][-1] for one in kernels)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run m.tenon --entry none", 1, "no entry 'none'"),
        ("run m.tenon --entry count", 1, "'shape' has a data type, so needs a .json file"),
        ("run m.tenon --entry count --inputs in.json -o out.npz", 1, "needs a .json file"),
        ("run m.tenon --inputs m.tenon.json", 1, "No such file"),
        ("check m.tenon --against onnxruntime", 2, "needs an ONNX file"),
    ],
)
def test_what_cannot_be_done_is_refused(command, line, status, message):
    assert message in command(line, status).err


def test_an_error_shows_the_file_and_a_caret(command):
    Path("m.tenon").write_text("tenon 1\nexport def main() { 1 + y }")
    assert command("run m.tenon", 1).err.endswith(
        "m.tenon: line 2, column 25: 'y' is not defined\n"
        f"  export def main() {{ 1 + y }}\n{' ' * 26}^\n"
    )


def test_a_file_of_weights_is_not_written_over(command):
    builder = ir.Builder()

    @builder.entry()
    def main():
        return noise(50)

    builder.build().save("w.tenon")
    (weights,) = Path().glob("*.weights")
    assert "the command reads that file" in command(f"run w.tenon -o {weights}", 1).err


def test_a_module_may_be_saved_on_windows(command):
    text = "tenon 1\n# Größe\nexport def main(x: float32[2]) { tanh(x) }\n"
    Path("plain.tenon").write_text(text, "utf-8")
    Path("windows.tenon").write_text(text, "utf-8-sig", newline="\r\n")
    assert command("run windows.tenon").out == command("run plain.tenon").out
