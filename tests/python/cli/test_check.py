import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import Net, cnn_model, dense_model, embedding_model, ints, noise

from tenon._tools.compare import fault


@pytest.fixture
def approximated(command):
    """Only the node in the middle is inexact. Another inexact one feeds no output."""
    net = Net()
    x = net.input("x", [1000])
    net.Sigmoid(x, name="unused")
    result = net.Neg(net.Tanh(net.Abs(x), name="curve"))
    onnx.save(net.model(net.Relu(x), result), "m.onnx")


@pytest.mark.parametrize("against", ["onnxruntime", "interpreter"])
def test_a_right_model_agrees(command, against):
    onnx.save(cnn_model(size=8), "m.onnx")
    assert f"agree with {against}, to" in command(f"check m.onnx --against {against}").out


def test_the_reference_is_given_the_constants(command):
    onnx.save(embedding_model(), "m.onnx")
    command("check m.onnx --constant ids=[[1,2]] --shape mask=1,2")


@pytest.mark.usefixtures("approximated")
def test_the_first_node_that_differs_is_named(command):
    command("check m.onnx")
    printed = command("check m.onnx --tolerance 0", status=1).out
    assert "'v3_0' differs by" in printed
    assert "'v4_0'" not in printed
    assert "first node that differs is 'curve' (Tanh)" in printed


@pytest.mark.parametrize("linked", [["m.onnx", "w.bin"], ["m.onnx"]], ids=["hub", "model"])
def test_a_model_that_is_a_link_is_checked_and_its_weights_are_kept(command, linked):
    net = Net()
    model = net.model(net.Tanh(net.MatMul(net.input("x", [9, 40]), noise(40, 40))))
    for folder in ("blobs", "snapshot"):
        Path(folder).mkdir()
    onnx.save(model, "blobs/m.onnx", save_as_external_data=True, location="w.bin")
    for name in linked:
        Path("snapshot", name).symlink_to(f"../blobs/{name}")
    printed = command("check snapshot/m.onnx --against interpreter --tolerance 0", status=1)
    assert "first node that differs is" in printed.out
    assert "reads that file" in command("compile snapshot/m.onnx -o blobs/w.bin", status=1).err


@pytest.mark.usefixtures("approximated")
def test_without_onnx_the_outputs_are_still_compared(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    command("check m.onnx")
    printed = command("check m.onnx --tolerance 0", status=1)
    assert "differs by" in printed.out
    assert "pip install onnx" in printed.err


def test_a_difference_that_a_pass_makes_is_traced_to_it(command):
    # Folding the norm's scale into the weight rounds a large product that the mean then cancels.
    net = Net()
    one = np.ones(1, np.float32)
    product = net.Conv(net.input("x", [1, 1, 8, 8]), one.reshape(1, 1, 1, 1))
    onnx.save(
        net.model(net.BatchNormalization(product, one, 0 * one, 1e6 * one, 3 * one)), "m.onnx"
    )
    np.savez("in.npz", x=noise(1, 1, 8, 8) + np.float32(1e6))
    printed = command("check m.onnx --inputs in.npz --against interpreter", status=1).out
    assert "vanishes" in printed
    assert printed.count("--disable-pass") == 1
    assert "agree with --disable-pass fold-batch-norms" in printed


def test_an_artefact_cannot_be_checked(command):
    onnx.save(dense_model(), "m.onnx")
    command("compile m.onnx -o m.so")
    assert "ONNX" in command("check m.so", status=2).err


ONE = np.ones(2, np.float32)


@pytest.mark.parametrize(
    ("found", "expected", "words"),
    [
        (ONE + 1e-3, ONE, "by 1.0e-03"),
        (ONE[:1], ONE, "is float32[1], not float32[2]"),
        (ONE.astype(np.float64), ONE, "is float64"),
        (ONE * np.nan, ONE, "NaNs"),
        (ONE * np.inf, -ONE * np.inf, "infinities"),
        (ints(2**62 + 1), ints(2**62), "differs by"),
        (None, ONE, "is an empty optional"),
        ([ONE], [ONE, ONE], "a sequence of 1"),
        ([ONE], [ONE[:1]], "shapes"),
    ],
)
def test_each_kind_of_difference_is_found(found, expected, words):
    assert words in fault(found, expected, None)
    assert fault(found, found, 0) is None
