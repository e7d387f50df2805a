"""Tensor expressions as the definitions of ONNX nodes."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper
from support.models import Net, noise
from support.oracle import assert_same, reference
from support.text_models import EXECUTIONS, parse

import tenon
from tenon import te

OPERATORS = runpy.run_path(Path(__file__).parents[3] / "examples" / "custom_operators.py")


def snake(x, *, frequency):
    return te.compute(x.shape, lambda *at: x[at] + te.sin(frequency * x[at]) ** 2)


def network(activation):
    net = Net()
    x = net.Conv(net.input("x", ["n", 3, "h", 9]), noise(16, 3, 3, 3), strides=[2, 2], name="conv")
    return net.model(net.Conv(activation(net, x), noise(8, 16, 1, 1)))


CUSTOM = network(lambda net, x: net.Snake(x, frequency=1.5, domain="my.ops", name="snake"))


@pytest.mark.parametrize("options", EXECUTIONS)
def test_a_node_computes_its_definition(options):
    def decomposed(net, x):
        return net.Add(x, net.Pow(net.Sin(net.Mul(x, np.float32(1.5))), np.float32(2)))

    model = tenon.compile(CUSTOM, operators={"my.ops.Snake": snake}, **options)
    for x in (noise(2, 3, 8, 9), noise(1, 3, 13, 9)):
        assert_same([model(x)], reference(network(decomposed), {"x": x}))


def test_it_fuses_with_its_neighbours():
    kernels = tenon.kernels(CUSTOM, operators={"my.ops.Snake": snake})
    assert any({"conv", "snake"} <= set(kernel.nodes) for kernel in kernels)


def test_it_may_replace_a_built_in_operator_within_a_loop():
    model = parse("""(float[n,n] x, int64 iterations) => (y) {
        y = Loop(iterations, , x) <body = body (int64 i, bool go, float[n,n] a) => (bool on, b) {
            on = Identity(go)
            b = MatMul(a, x)
        }>
    }""")
    inputs = {"x": noise(5, 5), "iterations": np.array(3)}
    calls = []

    def matmul(a, b):
        calls.append(a)
        return OPERATORS["matmul"](a, b)

    assert_same(
        tenon.compile(model, operators={"MatMul": matmul}).run(inputs), reference(model, inputs)
    )
    assert calls


def test_it_gets_attributes_and_optional_inputs_and_gives_several_outputs():
    def define(x, missing, y, *, table, **others):
        assert missing is None
        assert (x.dtype, x.shape[0]) == (np.float16, 2)
        assert others == {"i": 3, "s": "é", "ints": [1, 2], "reals": [0.5], "words": ["a", "b"]}
        own = te.constant(table)
        return y, te.compute(x.shape, lambda i, j: x[i, j].astype("float32") * own[i])

    net = Net()
    settings = {"i": 3, "s": "é", "ints": [1, 2], "reals": [0.5], "words": ["a", "b"]}
    settings |= {"table": numpy_helper.from_array(noise(2)), "domain": "my", "outputs": 2}
    outputs = net.Op(net.input("x", [2, "n"], np.float16), "", net.input("y", [1]), **settings)
    x = noise(2, 3, dtype=np.float16)
    found = tenon.compile(net.model(*outputs), operators={"my.Op": define})(x, noise(1))
    assert_same(found, [noise(1), x * noise(2)[:, None]])


@pytest.mark.parametrize(
    ("operators", "error", "message"),
    [
        ({}, tenon.UnsupportedError, "'snake'.*not supported"),
        ({"my.ops.Snake": lambda x: x}, tenon.ModelError, "does not fit.*frequency"),
        ({"my.ops.Snake": lambda x, frequency: 1}, tenon.ModelError, "must be tensors"),
        ({"my.ops.Snake": lambda x, frequency: []}, tenon.UnsupportedError, "output"),
        ({"my.ops.Snake": lambda x, frequency: 1 / 0}, ZeroDivisionError, "zero"),
        ({"my.ops.Snake": "snake"}, tenon.Error, "to functions"),
    ],
)
def test_a_bad_definition_is_named(operators, error, message):
    with pytest.raises(error, match=message):
        tenon.compile(CUSTOM, operators=operators)
