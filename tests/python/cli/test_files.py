"""Inputs as people save them, and outputs that are what their names say."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.models import Net, dense_model, embedding_model, ints, noise
from support.oracle import assert_same, reference
from support.tflite_files import File, given, result

X = noise(5, 24)
IDS, MASK = ints(1, 9, 0)[None], noise(1, 3)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense_model(), "M.ONNX", format="protobuf")
    onnx.save(embedding_model(), "embedding.onnx")


def save_identity(dtype, shape=("n",)):
    net = Net(opset=23)
    onnx.save(net.model(net.Identity(net.input("x", shape, dtype))), "same.onnx")


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


SAVERS = {
    "x.npy": lambda file: np.save(file, X),
    "X.NPY": lambda file: np.save(file, np.asfortranarray(X.astype(">f8"))),
    "positional.npz": lambda file: np.savez_compressed(file, X),
    "NAMED.NPZ": lambda file: np.savez(file, x=X.astype(">f4")),
    "misnamed.npz": lambda file: np.save(file, X),
    "MARKED.JSON": lambda file: file.write(json.dumps({"x": X.tolist()}).encode("utf-8-sig")),
    "wide.json": lambda file: file.write(json.dumps({"x": X.tolist()}).encode("utf-16")),
}


@pytest.mark.parametrize("name", SAVERS)
def test_one_input(command, name):
    with Path(name).open("wb") as file:
        SAVERS[name](file)
    command("compile M.ONNX -o M.SO")
    command(f"run M.SO --inputs {name} -o Y.NPY")
    assert_same([np.load("Y.NPY")], reference(dense_model(), {"x": X}))


@pytest.mark.parametrize(
    "line",
    [
        "check M.ONNX",
        "bench M.ONNX --seconds 0 --against onnxruntime",
        "profile M.ONNX --seconds 0 --tensors T.NPZ",
        "show M.ONNX --svg K.SVG --profile",
        "tune M.ONNX -o m.log --trials 1",
    ],
)
def test_every_command_converts(command, line):
    np.save("x.npy", X.astype(">f8"))
    command(f"{line} --inputs x.npy")
    np.save("x.npy", X.astype(np.float64) * 1e300)
    assert "do not fit float32" in command(f"{line} --inputs x.npy", status=1).err


def test_a_front_ends_suffix_in_upper_case(command):
    File(("NEG", [given(X)], [result()])).save(Path()).rename("M.TFLITE")
    np.save("x.npy", X)
    command("run M.TFLITE --inputs x.npy -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), -X)


def test_positional_arrays_go_to_the_inputs_that_are_not_named(command):
    expected = reference(embedding_model(), {"ids": IDS, "mask": MASK})
    for positional, named in (((IDS.astype(np.int32), MASK), {}), ((MASK,), {"ids": IDS})):
        np.savez("in.npz", *positional, **named)
        command("run embedding.onnx --inputs in.npz -o y.npy")
        assert_same([np.load("y.npy")], expected)
    np.savez("in.npz", IDS, MASK, MASK)
    assert "holds 3 arrays" in command("run embedding.onnx --inputs in.npz", status=1).err
    np.save("x.npy", IDS)
    assert "takes 'ids', 'mask'" in command("run embedding.onnx --inputs x.npy", status=1).err


def test_constants_take_the_models_types(command):
    with Path("IDS.NPY").open("wb") as file:
        np.save(file, IDS.astype(">i4"))
    flags = "embedding.onnx --constant ids=IDS.NPY --constant mask=[[1,2,3]]"
    command(f"run {flags} -o y.npy")
    inputs = {"ids": IDS, "mask": np.float32([[1, 2, 3]])}
    assert_same([np.load("y.npy")], reference(embedding_model(), inputs))
    command(f"check {flags}")
    assert "such as 0.5" in command("run embedding.onnx --constant ids=[[0.5]]", status=1).err
    assert "do not fit" in command("run embedding.onnx --constant mask=[[1e40]]", status=1).err


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (np.float64([0.1, np.inf, np.nan, 1e-300]), np.float32),
        (np.float32([0.1, 65510]), np.float16),
        (np.uint8([0, 255]), np.float32),
        (np.int64([-(2**31), 2**31 - 1]), np.int32),
        (np.uint64([2**63 - 1]), np.int64),
        (np.float64([-3, 2**53]), np.int64),
        (np.int64([0, 1]), np.bool_),
        (np.array([True, False]), np.int64),
        (np.float64([]), np.int8),
    ],
)
def test_a_conversion_that_only_rounds(command, given, dtype):
    save_identity(dtype)
    np.save("x.npy", given)
    command("run same.onnx --inputs x.npy -o y.npy --executor interpreter")
    with np.errstate(under="ignore"):
        np.testing.assert_array_equal(np.load("y.npy"), given.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (np.float64([1e39]), np.float32),
        (np.int32([70000]), np.float16),
        (np.int64([2**31]), np.int32),
        (np.int64([-1]), np.uint64),
        (np.uint64([2**63]), np.int64),
        (np.float64([2**63]), np.int64),
        (np.float32([1.5]), np.int64),
        (np.float32([np.nan]), np.int32),
        (np.int8([2]), np.bool_),
        (np.float32([500]), ml_dtypes.float8_e4m3fn),
        (np.float32([100]), ml_dtypes.float4_e2m1fn),
        (np.int64([256]), ml_dtypes.int4),
    ],
)
def test_a_conversion_that_would_lose_more(command, given, dtype):
    save_identity(dtype)
    np.save("x.npy", given)
    Path("x.json").write_text(json.dumps({"x": given.tolist()}))
    for name in ("x.npy", "x.json"):
        said = command(f"run same.onnx --inputs {name} --executor interpreter", status=1).err
        assert f"do not fit {np.dtype(dtype)}" in said
        assert f"such as {given[0]}" in said


@pytest.mark.parametrize("given", [np.complex64([1j]), np.array(["1"])])
def test_what_is_no_real_number(command, given):
    save_identity(np.float32)
    np.save("x.npy", given)
    assert f"holds {given.dtype}" in command("run same.onnx --inputs x.npy", status=1).err


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_json_is_strict_and_reads_back(command, dtype):
    save_identity(dtype)
    x = np.float32([1.5, np.nan, np.inf, -np.inf])
    np.save("x.npy", x)
    command("run same.onnx --inputs x.npy -o OUT.JSON")
    (y,) = strict(Path("OUT.JSON").read_text()).values()
    assert y == [1.5, "NaN", "Infinity", "-Infinity"]
    Path("in.json").write_text(json.dumps({"x": y}))
    command("run same.onnx --inputs in.json -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), x)


def test_a_data_value_is_strict_json_too(command):
    Path("m.tenon").write_text("tenon 1 export def main(x: List[float32[2]]) { x }")
    value = [["NaN", 1.0], [2.0, "-Infinity"]]
    Path("in.json").write_text(json.dumps({"x": value}))
    command("run m.tenon --inputs in.json -o out.json")
    assert [*strict(Path("out.json").read_text()).values()] == [value]


def test_large_integers_in_json_are_exact(command):
    save_identity(np.uint64)
    Path("in.json").write_text(json.dumps({"x": [1, 2**63 + 1, 2**64 - 1]}))
    command("run same.onnx --inputs in.json -o y.npy")
    assert np.load("y.npy").tolist() == [1, 2**63 + 1, 2**64 - 1]


def test_an_empty_tensor_reads_back(command):
    save_identity(np.float32, ["n", 3])
    Path("in.json").write_text('{"x": []}')
    command("run same.onnx --inputs in.json -o y.npy")
    assert np.load("y.npy").shape == (0, 3)


def test_figures_that_are_not_finite_are_null():
    from tenon._cli.nested import figures_as_json

    figures = {"kernels": [{"ms": float("inf")}], "share": float("nan"), "runs": 3}
    assert strict(figures_as_json(figures)) == {"kernels": [{"ms": None}], "share": None, "runs": 3}


def test_a_npy_file_holds_one_output(command):
    net = Net()
    x = net.input("x", [2])
    onnx.save(net.model(net.Relu(x), net.Neg(x)), "two.onnx")
    assert "use a .npz" in command("run two.onnx -o y.npy", status=1).err
    assert not Path("y.npy").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        *((f"compile -o m.{x} --platform linux", "for Linux") for x in ("dll", "DLL", "dylib")),
        ("compile -o m.wasm --target host", "needs the target wasm"),
        *((f"compile -o m.{x}", "suffix .so or .a") for x in ("onnx", "json", "h", "exe")),
        ("compile -o m.so --target c", "suffix .c"),
        ("compile -o missing/m.so", "No such file"),
        ("run -o y.csv", "suffix .npz or .npy or .json"),
        ("run -o embedding.onnx", "suffix"),
        ("run -o link.npz", "link to"),
        ("profile --trace t.svg", "suffix .json"),
        ("profile --tensors t.npy", "suffix .npz"),
        ("show --svg k.png", "suffix .svg"),
        ("tune -o m.log --chart c.pdf", "suffix .svg"),
    ],
)
def test_an_output_is_refused_before_the_model_is_read(command, line, words):
    Path("broken.onnx").write_text("No model.")
    Path("link.npz").symlink_to("embedding.onnx")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    said = command(f"{line} broken.onnx", status=1).err
    assert "cannot write" in said
    assert words in said
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_log_is_not_named_as_a_library(command):
    assert "JSON Lines" in command("tune M.ONNX -o m.so --trials 1 --sizes rows=1", status=1).err
    assert not Path("m.so").exists()


def test_verify(command):
    command("compile M.ONNX -o m.so --target aarch64")
    assert command("verify m.so").out == "m.so is intact.\n"
    whole = Path("m.so").read_bytes()
    Path("m.so").write_bytes(whole[:-999] + bytes([whole[-999] ^ 1]) + whole[-998:])
    assert "m.so: its weights are damaged" in command("verify m.so", status=1).err
    assert "not a Tenon artefact" in command("verify M.ONNX", status=1).err
