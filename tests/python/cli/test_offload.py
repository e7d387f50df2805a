import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import AWKWARD_NAME, Net, noise
from support.oracle import assert_same, reference

REPORT = """\
dense: 1 region, with 75.0% of the multiply-adds
dense_region_0(float32[2,4]) -> float32[2,6]
  dense.layer: node 'first' (MatMul), node 'bias' (Add)
Left to Tenon:
  relu: node 'curve' (Relu)
    declined by dense.layer: the result of node 'bias' (Add) is also an output
  matmul: node 'second' (MatMul)
    declined by dense.layer: the weights are no float32 matrix
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    net = Net()
    x = net.input("x", [2, 4])
    y = net.Add(net.MatMul(x, noise(4, 6), name="first"), noise(6), name="bias")
    model = net.model(y, net.Relu(y, name="curve"), net.MatMul(x, noise(2, 4, 1), name="second"))
    onnx.save(model, tmp_path / "m.onnx")
    return model


def test_show_says_what_went_where_and_why(command, model):
    assert command("show m.onnx --offload backend:DENSE").out == REPORT
    assert "dense_region_0" in command("show m.onnx --offload backend:DENSE --stage host").out


def test_profile_times_regions_and_says_the_same(command, model):
    line = "profile m.onnx --offload backend:DENSE --seconds 0.01"
    assert command(line).out.endswith(REPORT)
    figures = json.loads(command(f"{line} --json").out)
    assert figures["offload"] == REPORT.splitlines()
    (region,) = (x for x in figures["kernels"] if x["kernel"] == "dense_region_0")
    assert (len(region["nodes"]), region["operations"]) == (2, 96)


def test_a_model_is_compiled_run_and_checked_with_two_back_ends(command, model):
    command("compile m.onnx --offload backend:DENSE --offload dnnl -o m.so")
    np.savez("in.npz", x=noise(2, 4))
    command("run m.so --inputs in.npz -o out.npz")
    assert_same(list(np.load("out.npz").values()), reference(model, {"x": noise(2, 4)}))
    for against in ("onnxruntime", "interpreter"):
        assert "agree" in command(f"check m.onnx --offload dnnl --against {against}").out
    assert "compiled already" in command("run m.so --offload dnnl", status=2).err


def test_names_in_the_report_stay_text(command):
    net = Net()
    onnx.save(net.model(net.Tanh(net.input("x", [2]), name=AWKWARD_NAME)), "m.onnx")
    *_, last = command("show m.onnx --offload dnnl").out.splitlines()
    assert last.startswith("  tanh: node '</text><b>&[red]")
    assert "\x1b" not in last
