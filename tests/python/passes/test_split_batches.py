"""A large batch goes through the first layers in pieces."""

import numpy as np
import pytest
from support.models import Net, ints, noise
from support.oracle import assert_agrees, listing

import tenon


def network(batch, between=lambda net, x: x):
    """Each image's activations take 1 MB."""
    net = Net()
    x = net.Relu(net.Conv(net.input("x", [batch, 3, 128, 128]), noise(16, 3, 1, 1)))
    shift = net.input("shift", [batch, 16, 1, 1])
    for layer in range(8):
        x = net.Tanh(net.Add(net.Conv(x, noise(16, 16, 1, 1, seed=layer) / 4), shift))
        x = between(net, x) if layer == 2 else x
    pooled = net.Flatten(net.GlobalAveragePool(x))
    return net.model(net.Softmax(net.MatMul(pooled, noise(16, 5)), axis=0), pooled)


def sample(batch):
    return {"x": noise(batch, 3, 128, 128), "shift": noise(batch, 16, 1, 1)}


def has_loop(model, **options):
    return "piece" in listing(model, "formulas", **options)


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 2, "executor": "vm"}], ids=str)
def test_any_batch_is_right_in_pieces(options):
    model = network("batch")
    assert has_loop(model)
    assert_agrees(model, *map(sample, (13, 0, 1, 4, 5)), guarded=False, tolerance=2e-4, **options)


def test_a_fixed_batch_is_cut_only_if_it_is_large():
    assert not has_loop(network(2))
    assert has_loop(network(11))
    assert_agrees(network(11), sample(11), tolerance=2e-4)


def test_the_pieces_do_not_change_a_bit():
    model, inputs = network("batch"), sample(9)
    whole = tenon.compile(model, disable_passes=["split-batches"]).run(inputs)
    for threads in (1, 2):
        np.testing.assert_equal(tenon.compile(model, threads=threads).run(inputs), whole)


@pytest.mark.parametrize(
    "between",
    [
        lambda net, x: net.Sub(x, net.ReduceMean(x, ints(0))),
        lambda net, x: net.Slice(x, ints(-1), ints(-99), ints(0), ints(-1)),
    ],
    ids=["mean", "reversal"],
)
def test_items_that_read_one_another_are_not_parted(between):
    assert_agrees(network("batch", between), sample(7), tolerance=2e-4, threads=1)
