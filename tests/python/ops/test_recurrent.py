import numpy as np
import pytest
from support.cases import Case, each
from support.models import Net, noise
from support.oracle import assert_agrees, assert_same, reference

import tenon

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def lengths(*values):
    return np.array(values, np.int32)


def layer(op, *, lens="", bias=True, start=False, peepholes=False, **attributes):
    """Five steps, a batch of three, two features and a state of seven."""
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    rows, states = 7 * GATES[op], 2 if op == "LSTM" else 1
    inputs = [noise(5, 3, 2), noise(ways, rows, 2), noise(ways, rows, 7) / 2]
    inputs += [noise(ways, 2 * rows) if bias else "", lens]
    inputs += [noise(ways, 3, 7, seed=i) if start else "" for i in range(states)]
    inputs += [noise(ways, 21)] * peepholes
    return Case(op, *inputs, outputs=1 + states, hidden_size=7, **attributes)


CASES = [
    layer("RNN", opset=7, bias=False, activations=["Softsign"], direction="reverse"),
    layer("GRU", lens=lengths(5, 0, 2), start=True, linear_before_reset=1, direction="reverse"),
    layer(
        "GRU",
        direction="bidirectional",
        activations=["HardSigmoid", "ScaledTanh", "Sigmoid", "Affine"],
        activation_alpha=[0.3, 0.9, 0.5],
        activation_beta=[0.4, 1.5, 0.1],
        clip=0.8,
    ),
    layer("LSTM", lens=lengths(1, 5, 0), start=True, peepholes=True, direction="bidirectional"),
    layer("LSTM", input_forget=1, clip=0.4, start=True, activations=["Sigmoid", "Elu", "Tanh"]),
]


@each(CASES)
def test_operator(case):
    case.check()


def test_one_artefact_serves_every_length_and_batch():
    net = Net()
    x = net.input("x", ["length", "batch", 6])
    weights = noise(1, 80, 6), noise(1, 80, 20) / 4, noise(1, 160)
    model = net.model(*net.LSTM(x, *weights, hidden_size=20, outputs=3))
    assert_agrees(model, *({"x": noise(*sizes, 6)} for sizes in [(1, 1), (40, 9), (3, 2)]))


def test_the_batch_may_come_first():
    def model(layout):
        net = Net()
        x, start = net.input("x", ["a", "b", 2]), net.input("start", ["c", "d", 4])
        inputs = x, noise(2, 12, 2), noise(2, 12, 4), "", lengths(2, 5, 4), start
        attributes = {"hidden_size": 4, "direction": "bidirectional", "layout": layout}
        return net.model(*net.GRU(*inputs, outputs=2, **attributes))

    feed = {"x": noise(5, 3, 2), "start": noise(2, 3, 4)}
    every, last = reference(model(0), feed)
    found = tenon.compile(model(1)).run({name: x.swapaxes(0, 1) for name, x in feed.items()})
    assert_same(found, [every.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


def test_no_steps_leave_the_state_as_it_was():
    net = Net()
    inputs = (
        net.input("x", ["length", 3, 2]),
        noise(1, 4, 2),
        noise(1, 4, 4),
        "",
        "",
        noise(1, 3, 4),
    )
    found = tenon.compile(net.model(*net.RNN(*inputs, outputs=2))).run({"x": noise(0, 3, 2)})
    assert_same(found, [noise(0, 1, 3, 4), noise(1, 3, 4)])


def test_a_length_beyond_the_input_stops_the_run():
    model, feed = layer("RNN", lens=lengths(1, 6, 2)).build()
    with pytest.raises(tenon.InputError, match="a sequence length is out of range"):
        tenon.compile(model).run(feed)


def test_bad_attributes_are_named():
    with pytest.raises(tenon.UnsupportedError, match="Mish"):
        tenon.compile(layer("RNN", activations=["Mish"]).build()[0])
    with pytest.raises(tenon.ModelError, match="needs 3 activations"):
        tenon.compile(layer("LSTM", activations=["Tanh"]).build()[0])
