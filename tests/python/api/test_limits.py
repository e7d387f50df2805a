"""Those that docs/onnx.md states."""

import numpy as np
import onnx
import pytest
from support.models import Net, noise

import tenon


def relu_model(shape):
    net = Net()
    return net.model(net.Relu(net.input("x", shape)))


def parsed(text):
    return onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18, "own": 1]>' + text)


def test_the_most_axes():
    x = noise(2, *[1] * 62, 3)
    np.testing.assert_array_equal(tenon.compile(relu_model(x.shape))(x), np.maximum(x, 0))
    with pytest.raises(tenon.UnsupportedError, match="65 axes, and the limit is 64"):
        tenon.compile(relu_model([1] * 65))


def test_an_operator_that_makes_too_many_axes():
    net = Net()
    model = net.model(net.Unsqueeze(net.input("x", [2]), np.arange(1000)))
    with pytest.raises(tenon.UnsupportedError, match=r"Unsqueeze.*1001 axes"):
        tenon.compile(model)


def test_too_many_elements():
    with pytest.raises(tenon.ModelError, match="too large"):
        tenon.compile(relu_model([2**32, 2**32, 4]))


def test_functions_nested_too_deeply():
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    functions = [f"{header} f{i}(x) => (y) {{ y = own.f{i + 1}(x) }}" for i in range(300)]
    functions.append(f"{header} f300(x) => (y) {{ y = Relu(x) }}")
    model = parsed("g(float[2] x) => (float[2] y) { y = own.f0(x) }" + " ".join(functions))
    with pytest.raises(tenon.UnsupportedError, match="nested too deeply"):
        tenon.compile(model)
