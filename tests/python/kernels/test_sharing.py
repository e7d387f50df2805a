"""Kernels that differ only in their symbols or their offsets are compiled once."""

import numpy as np
import pytest
from support.models import Net, noise
from support.oracle import assert_agrees, kernel_calls, listing

import tenon

WAYS = [{}, {"executor": "vm"}, {"opt_level": 0}]


def count_functions(model):
    return listing(model, "loops").count("function ")


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_the_pieces_of_a_wide_concatenation_share_kernels(options):
    net = Net()
    x = net.input("x", ["n", 8])
    model = net.model(net.Concat(*(net.MatMul(x, noise(8, 6, seed=i)) for i in range(90)), axis=1))
    assert count_functions(model) < 12
    assert_agrees(model, {"x": noise(3, 8)}, **options)


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_towers_with_sizes_of_their_own_share_kernels(options):
    net = Net()
    towers = [
        net.MatMul(net.input(f"a{i}", [f"m{i}", f"k{i}"]), net.input(f"b{i}", [f"k{i}", f"n{i}"]))
        for i in range(4)
    ]
    model = net.model(*towers)
    assert count_functions(model) < 2 * count_functions(net.model(towers[0]))
    inputs = {f"a{i}": noise(1 + 5 * i, 9 - i) for i in range(4)}
    assert_agrees(model, inputs | {f"b{i}": noise(9 - i, 20 * i + 3) for i in range(4)}, **options)


def test_swapped_symbols_are_not_confused():
    net = Net()
    x, y = net.input("x", ["m", "n"]), net.input("y", ["n", "m"])
    model = net.model(net.Softmax(x), net.Softmax(y), net.Transpose(x), net.Transpose(y))
    assert_agrees(model, {"x": noise(3, 21), "y": noise(21, 3)})


@pytest.mark.parametrize("options", [*WAYS, {"target": "c"}], ids=str)
def test_the_steps_of_an_unrolled_loop_share_kernels(options):
    net = Net()
    x, state = net.input("x", [30, 2, 16]), net.input("h", [2, 16])
    weights = net.weight(noise(16, 16) / 4)
    for step in range(30):
        state = net.Tanh(net.Add(net.MatMul(state, weights), net.Gather(x, np.array(step))))
    model = net.model(state)
    assert count_functions(model) <= 3
    assert_agrees(model, {"x": noise(30, 2, 16), "h": noise(2, 16)}, guarded=False, **options)


def test_many_inputs_of_symbolic_sizes_are_concatenated_piece_by_piece():
    net = Net()
    model = net.model(net.Concat(*(net.input(f"x{i}", [f"n{i}", 3]) for i in range(70)), axis=0))
    assert_agrees(model, {f"x{i}": noise(i % 4, 3, seed=i) for i in range(70)})


def test_a_piece_of_a_concatenation_names_only_its_own_branch():
    net = Net()
    x = net.input("x", [1, 16, 6, 6])
    branches = [
        net.Relu(
            net.Conv(x, noise(8 * i, 16, 1, 1), noise(8 * i), name=f"conv{i}"), name=f"relu{i}"
        )
        for i in (1, 2)
    ]
    model = net.model(net.Conv(net.Concat(*branches, axis=1, name="join"), noise(8, 24, 1, 1)))
    nodes = [set(kernel.nodes) for kernel in tenon.kernels(model) if "join" in kernel.nodes]
    assert nodes == [{"conv1", "relu1", "join"}, {"conv2", "relu2", "join"}]


def test_a_reduction_reads_a_wide_concatenation_from_memory():
    net = Net()
    whole = net.Concat(*(net.input(f"x{i}", [9, 16]) for i in range(5)), axis=1)
    model = net.model(net.ReduceSum(net.Relu(whole), np.array([0])))
    assert kernel_calls(model) == ["map", "window"]
    assert_agrees(model, {f"x{i}": noise(9, 16, seed=i) for i in range(5)})
