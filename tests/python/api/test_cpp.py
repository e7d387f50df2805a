"""The C++ header, as a project that finds the installed package uses it."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import Net, cnn_model, dense_model, noise
from support.oracle import assert_same, listing, reference

import tenon

ROOT = Path(__file__).parents[3]
V2 = "x86-64-v2"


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


def build(prefix, source, program):
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{prefix}/include"]
    library = [prefix / "lib/libtenon.so", f"-Wl,-rpath,{prefix}/lib"]
    subprocess.run(["g++", *flags, source, *library, "-o", program], check=True)


@pytest.fixture(scope="module")
def stages_program(prefix):
    build(prefix, Path(__file__).with_name("stages.cpp"), prefix / "stages")
    return prefix / "stages"


@pytest.fixture
def stages(stages_program, tmp_path, monkeypatch):
    """Runs `stages.cpp` on a model, and returns what it prints."""
    monkeypatch.chdir(tmp_path)

    def run(model, *arguments, status=0):
        onnx.save(model, "m.onnx")
        done = subprocess.run([stages_program, *arguments], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    return run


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
    (snippet, stages) = re.findall(
        r"```cpp\n(.*?)```", (ROOT / "docs/cpp.md").read_text(), re.DOTALL
    )
    (tmp_path / "main.cpp").write_text(
        "#include <iostream>\n" + snippet.rstrip().removesuffix("}") + stages + "}"
    )
    onnx.save(cnn_model(), tmp_path / "cnn.onnx")
    build(prefix, tmp_path / "main.cpp", tmp_path / "a.out")
    subprocess.run(["./a.out"], cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
    assert len(tenon.load(tmp_path / "probed.so").outputs) > 1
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
        ("pointer.onnx kept.so", 1, "git lfs pull"),
        ("pointer.tflite kept.so", 1, "needs Python"),
        ("odd.onnx kept.so", 1, "(Odd): the operator is not supported"),
        ("cnn.onnx kept.so z80", 2, "z80"),
        ("cnn.onnx kept.so c", 2, "suffix .c"),
        ("cnn.onnx w.bin", 2, "suffix .so or .a"),
        ("cnn.onnx none/m.so", 2, "cannot write"),
        ("cnn.onnx m.dll", 2, "needs the platform windows"),
        ("cnn.onnx link.so", 2, "link to"),
        ("bare bare", 2, "read from that file"),
        ("bare weights.a", 2, "read from that file"),
    ],
)
def test_a_failure_names_its_cause_and_changes_no_file(compile_model, arguments, status, cause):
    net = Net()
    onnx.save(net.model(net.Odd(net.input("x", [1]))), "odd.onnx")
    Path("kept.so").write_text("old")
    for name in ("pointer.onnx", "pointer.tflite"):
        Path(name).write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("link.so").symlink_to("cnn.onnx")
    onnx.save(cnn_model(1), "bare", save_as_external_data=True, location="weights.a")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    found, message = compile_model(*arguments.split())
    assert found == status
    assert cause in message
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def recurrent_model():
    net = Net()
    past, x, scale = net.input("past", [4, 24]), net.input("x", [4, 24]), net.input("scale", [2])
    product = net.MatMul(net.Add(past, x), noise(24, 24), name="product")
    return net.model(net.Mul(net.Tanh(product), net.ReduceSum(scale)))


def output_of(model):
    return model.graph.output[0].name


def write_log(model, **parameters):
    (kernel,) = (x for x in tenon.kernels(model, target=V2) if x.template == "contraction")
    choice = {"kind": "choice", "kernel": kernel.key, "target": V2, "parameters": parameters}
    Path("log").write_text(json.dumps({"format": 1, **choice, "time": 1}))


def test_each_option_gives_what_it_does_in_python(stages):
    model, scale = recurrent_model(), np.float32([1.5, 2])
    state = f"state=past={output_of(model)}"
    stages(
        model, "constant=scale", state, "executor=vm", "disable=layout", "unroll=2", "save=ours.so"
    )
    tenon.compile(
        "m.onnx",
        target=V2,
        constants={"scale": scale},
        state={"past": output_of(model)},
        executor="vm",
        disable_passes=["layout"],
        parameters={"product": {"unroll": 2}},
    ).save("theirs.so")
    assert Path("ours.so").read_bytes() == Path("theirs.so").read_bytes()
    session, x = tenon.load("ours.so").session({"past": noise(4, 24)}), noise(4, 24)
    session.run({"x": x})
    expected = reference(model, {"past": noise(4, 24), "x": x, "scale": scale})
    assert_same([session.state["past"]], expected)


def test_the_stages_show_what_python_does(stages):
    model = recurrent_model()
    assert stages(model, "show=loops").stdout == listing("m.onnx", "loops", V2)
    assert "dnnl." in stages(model, "offload=dnnl", "show=offload").stdout
    inputs = json.loads(stages(model, "signature").stdout)["inputs"]
    assert [port["name"] for port in inputs] == ["past", "x", "scale"]
    assert stages(model, "kernels").stdout.splitlines() == [
        " ".join([x.key, x.template, *x.nodes, *(f"{k}={v}" for k, v in x.parameters.items())])
        for x in tenon.kernels(model, target=V2)
    ]


def test_a_tuning_log_is_applied_or_gives_way_with_a_warning(stages):
    model = dense_model(rows=12)
    write_log(model, unroll=2)
    done = stages(model, "tuning=log", "listen", "kernels")
    assert "unroll=2" in done.stdout
    assert "info: log: 1 of 1 kernels matched" in done.stdout
    done = stages(dense_model(rows=13), "tuning=log", "kernels")
    assert done.stdout == stages(dense_model(rows=13), "kernels").stdout
    assert "warning: log: 0 of 1 kernels matched" in done.stderr


def test_a_precision_that_the_target_lacks_is_an_error_unless_someone_listens(stages):
    refusal = stages(dense_model(), "precision=bfloat16", "signature", status=2).stderr
    assert "no fast instruction to multiply in bfloat16" in refusal
    assert (
        "stay float32" in stages(dense_model(), "precision=bfloat16", "listen", "signature").stdout
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_exposed_values_are_those_of_the_reference(stages, dtype):
    net = Net()
    hidden = net.Relu(net.Neg(net.input("x", ["n", 8], dtype)))
    model = net.model(net.Mul(hidden, hidden))
    names = [node.output[0] for node in model.graph.node]
    assert stages(model, "values").stdout.split() == names
    stages(model, "save=plain.so", *(f"expose={x}" for x in names), "save=m.so")
    x = noise(3, 8).astype(dtype)
    found = tenon.load("m.so")
    assert [info.name for info in found.outputs] == [names[2], *names[:2]]
    assert_same(found(x), [np.maximum(-x, 0) ** 2, -x, np.maximum(-x, 0)])
    assert len(tenon.load("plain.so").outputs) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("state=scale=v5_0 signature", "state"),
        ("constant=x signature", "cannot have shape"),
        ("short=scale signature", "has 4 bytes, but its type and shape need 8"),
        ("offload=cutlass signature", "need Python"),
        ("disable=magic signature", "there is no pass 'magic'"),
        ("executor=interpreter save=m.so", "no artefact"),
        ("unroll=3 kernels", "unroll cannot be 3"),
        ("tuning=m.onnx kernels", "not a tuning log"),
        ("expose=none", "no tensor 'none'"),
        ("show=magic", "there is no stage 'magic'"),
    ],
)
def test_a_bad_option_or_stage_is_a_usage_error(stages, arguments, cause):
    assert cause in stages(recurrent_model(), *arguments.split(), status=2).stderr


def test_the_library_exports_nothing_of_llvm(prefix):
    listed = ["nm", "-DCj", "--defined-only", prefix / "lib/libtenon.so"]
    symbols = subprocess.check_output(listed, text=True)
    assert "tenon::compile(" in symbols
    assert "llvm" not in symbols.lower()
