"""Long reductions with few results, which are cut into parts for threads to share."""

import numpy as np
import pytest
from support.models import Net, ints, noise
from support.oracle import assert_same, compile_guarded, listing

import tenon


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


CASES = {
    "sum": ((300_007,), lambda net, x: net.ReduceSum(x, keepdims=0), np.sum),
    "columns": (
        (150_001, 5),
        lambda net, x: net.ReduceMin(x, ints(0), keepdims=0),
        lambda x: x.min(0),
    ),
    "image": ((3, 401, 399), lambda net, x: net.ReduceMax(x, keepdims=0), np.max),
    "short_axes": ((2, 3, 70_001), lambda net, x: net.ReduceMean(x, keepdims=0), np.mean),
    "arg_max": (
        (2, 200_003),
        lambda net, x: net.ArgMax(x, axis=1, keepdims=0),
        lambda x: x.argmax(1),
    ),
    "softmax": (
        (1, 200_003),
        lambda net, x: net.Mul(net.Softmax(x), np.float32(1e5)),
        lambda x: softmax(x) * 1e5,
    ),
    "dot": ((262_147,), lambda net, x: net.MatMul(x, net.Abs(x)), lambda x: x @ abs(x)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_parts_give_the_whole_on_any_number_of_threads(name):
    shape, build, oracle = CASES[name]
    net = Net()
    source = net.model(build(net, net.input("x", shape)))
    whole = listing(source, "formulas", disable_passes=["split-reductions"])
    assert listing(source, "formulas").count(" = for ") > whole.count(" = for ")
    x = noise(*shape) + np.float32(0.5)
    (found,) = compile_guarded(source).run({"x": x})
    assert_same([found], [np.asarray(oracle(x.astype(float)), found.dtype)])
    for threads in (1, 2):
        np.testing.assert_array_equal(tenon.compile(source, threads=threads)(x), found)
