import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.models import Net, dense_model, ints, noise
from support.oracle import assert_same, reference

import tenon
from tenon import backend


@pytest.fixture
def compilations(monkeypatch):
    """The names of the constants in each compilation that succeeded."""
    bound, real = [], tenon.compile

    def recorded(source, **keywords):
        model = real(source, **keywords)
        bound.append(list(keywords["constants"]))
        return model

    monkeypatch.setattr(tenon, "compile", recorded)
    return bound


def test_importing_tenon_does_not_import_onnx():
    program = "import sys, tenon, tenon._cli; sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_refusal_is_understood_whatever_the_names(compilations):
    name = "it's shapes= \\ constants="
    net = Net()
    model = net.model(net.Unsqueeze(net.input("x", [5]), net.input(name, [1], np.int64)))
    assert backend.run_model(model, [noise(5), ints(1)])[0].shape == (5, 1)
    assert compilations == [[name]]


def test_a_model_is_compiled_once_for_all_sizes(compilations):
    prepared = backend.prepare(dense_model())
    assert compilations == [[]]
    for inputs in ([noise(2, 24)], {"x": noise(2, 24)}, noise(2, 24)):
        outputs = prepared.run(inputs)
        assert_same(outputs, reference(dense_model(), {"x": noise(2, 24)}))
        assert outputs["v2_0"] is outputs[0]
    assert prepared.run([noise(7, 24)])[0].shape == (7, 40)
    assert compilations == [[]]


def test_only_inputs_that_decide_axes_are_bound(compilations):
    net = Net()
    x, other = net.input("x", [3, 4]), net.input("other", [1], np.int64)
    axes = net.Mul(net.input("axes", [1], np.int64), net.Shape(other))
    prepared = backend.prepare(net.model(net.Unsqueeze(net.Gather(x, other), axes)))
    for seed, axis in enumerate([0, 0, 2]):
        x = noise(3, 4, seed=seed)
        assert_same(prepared.run([x, ints(seed), ints(axis)]), [np.expand_dims(x[[seed]], axis)])
    assert compilations == [["axes"], ["axes"]]


def test_an_input_without_a_rank_takes_that_of_its_value():
    net = Net()
    prepared = backend.prepare(net.model(net.Neg(net.input("x", None))), executor="interpreter")
    for x in (noise(2), noise(2, 3)):
        assert_same(prepared.run([x]), [-x])


def test_a_node_runs_under_the_opset_that_is_asked_for():
    x = noise(2, 3)
    old = onnx.helper.make_node("Unsqueeze", ["x"], ["y"], axes=[1])
    assert_same(backend.run_node(old, [x], opset_version=11), [x[:, None]])
    new = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_same(backend.run_node(new, [x, np.float32(0)]), [np.minimum(x, 0)])


def test_what_cannot_run_is_refused():
    assert backend.supports_device("CPU:0")
    assert not backend.supports_device("CUDA")
    with pytest.raises(tenon.UnsupportedError, match="CUDA"):
        backend.prepare(dense_model(), "CUDA")
    net = Net()
    with pytest.raises(tenon.UnsupportedError, match="Twist"):
        backend.prepare(net.model(net.Twist(net.input("x", [2]))))
    for inputs in ([], {"y": noise(2, 24)}):
        with pytest.raises(tenon.InputError, match="'x'"):
            backend.run_model(dense_model(), inputs, executor="interpreter")
