"""The values that a .npz file cannot hold as they are."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.models import Net, noise

HEADER = '<ir_version: 10, opset_import: ["" : 20]>'


def save_text(text):
    onnx.save(onnx.parser.parse_model(f"{HEADER} {text}"), "m.onnx")


def save_identity(dtype):
    net = Net(opset=21)
    onnx.save(net.model(net.Identity(net.input("x", [6], dtype))), "m.onnx")


def saved():
    with np.load("out.npz") as archive:
        return dict(archive)


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (np.float16, np.float16),
        (ml_dtypes.bfloat16, np.float32),
        (ml_dtypes.float8_e4m3fn, np.float32),
        (ml_dtypes.int4, np.int8),
    ],
)
def test_narrow_types_are_read_made_up_and_written(command, narrow, wide):
    save_identity(narrow)
    command("compile m.onnx -o m.so")
    values = (noise(6) * 7).astype(narrow)
    for given in (values, values.astype(wide)):
        np.savez("in.npz", x=given)
        command("run m.so --inputs in.npz -o out.npz")
        np.testing.assert_array_equal(saved()["v0_0"], values.astype(wide), strict=True)
    command("run m.so -o out.npz")
    assert (saved()["v0_0"] % 1).any() == (wide != np.int8)


def test_integers_must_fit_a_narrow_type(command):
    save_identity(ml_dtypes.int4)
    np.savez("in.npz", x=np.full(6, 8))
    assert "do not fit int4" in command("run m.onnx --inputs in.npz", status=1).err


def test_a_sequence_is_printed_and_checked_but_not_saved(command):
    save_text("g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }")
    assert "'y'[1]: float32[2]" in command("run m.onnx").out
    command("check m.onnx")
    assert "cannot hold a sequence" in command("run m.onnx -o out.npz", status=1).err
    assert not Path("out.npz").exists()


def test_a_sequence_cannot_be_an_input(command):
    save_text("g (seq(float[n]) x) => (int64 y) { y = SequenceLength(x) }")
    assert "input 'x'" in command("run m.onnx", status=1).err


def test_an_empty_optional_is_left_out(command):
    save_text("g (optional(float[2]) x) => (optional(float[2]) y) { y = Identity(x) }")
    for inputs in ({}, {"x": noise(2)}):
        np.savez("in.npz", **inputs)
        command("run m.onnx --inputs in.npz -o out.npz")
        assert [y.tolist() for y in saved().values()] == [x.tolist() for x in inputs.values()]
