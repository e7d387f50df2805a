"""What needs no kernel that only moves data."""

import re

import pytest
from support.models import Net, ints, noise
from support.oracle import assert_agrees, assert_packs_nothing_at_run_time, kernel_calls, listing


def projections(net, x, *widths):
    return [net.Relu(net.MatMul(x, noise(24, width))) for width in widths]


@pytest.mark.parametrize("widths", [(16, 32), (3, 21, 9)], ids=str)
def test_products_write_straight_into_a_concatenation(widths):
    net = Net()
    parts = projections(net, net.input("x", ["n", 24]), *widths)
    model = net.model(net.Concat(*parts, axis=1))
    assert kernel_calls(model) == ["contraction"] * len(widths)
    assert_agrees(model, *({"x": noise(n, 24)} for n in (0, 1, 11)))


def test_a_concatenation_is_whole_before_it_is_read():
    net = Net()
    x = net.input("x", ["n", 24])
    first, second = projections(net, x, 8, 40)
    whole = net.Concat(second, x, first, first, axis=1)
    model = net.model(net.Tanh(whole), net.Softmax(whole), first)
    assert_agrees(model, {"x": noise(7, 24)})


def test_a_split_is_read_in_place():
    net = Net()
    halves = net.Split(net.input("x", ["n", 48]), ints(24, 24), axis=1, outputs=2)
    model = net.model(*(projections(net, half, 16)[0] for half in halves))
    assert set(kernel_calls(model)) == {"contraction"}
    assert_agrees(model, {"x": noise(5, 48)})


def between_convolutions(build):
    net = Net()
    x = build(net, net.Conv(net.input("x", [2, 32, 6, 10]), noise(32, 32, 1, 1)))
    model = net.model(net.Conv(x, noise(32, 32, 3, 3) / 8, pads=[1] * 4))
    assert_agrees(model, {"x": noise(2, 32, 6, 10)})
    return listing(model, "formulas").replace(" ", "")


def test_an_exported_group_norm_keeps_the_channels_last():
    def build(net, x):
        y = net.InstanceNormalization(net.Reshape(x, ints(0, 4, -1)), noise(4), noise(4, seed=1))
        return net.Reshape(y, net.Shape(x))

    shapes = set(re.findall(r"float32(\[[\d,]+\])", between_convolutions(build)))
    assert "[2,6,10,32]" in shapes
    assert "[2,4,480]" not in shapes


def test_a_transposed_convolution_keeps_the_channels_last():
    def build(net, x):
        return net.Relu(net.ConvTranspose(x, noise(32, 32, 2, 2), strides=[2, 2]))

    assert "float32[2,12,20,32]" in between_convolutions(build)


def test_a_reflection_is_made_once_and_not_for_each_tap():
    net = Net()
    x = net.Pad(net.input("x", [1, 32, 30, 30]), ints(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect")
    model = net.model(net.Conv(x, noise(32, 32, 3, 3) / 8))
    assert_packs_nothing_at_run_time(model)
    assert_agrees(model, {"x": noise(1, 32, 30, 30)})
