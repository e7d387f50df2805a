"""A kernel's key in a tuning log depends on its workload, and on nothing else."""

import numpy as np
import pytest
from support.models import Net, noise

import tenon

TARGET = "x86-64-v3"


def keys(model, target=TARGET, **options):
    return [kernel.key for kernel in tenon.kernels(model, target=target, **options)]


def dense(rows=12, depth=24, activation="Relu", dtype=np.float32, name="x", scale=1):
    net = Net()
    weights = (scale * noise(depth, 40)).astype(dtype)
    product = net.MatMul(net.input(name, [rows, depth], dtype), weights, name=f"{name}_product")
    return net.model(net.node(activation, product))


def unary(build, shape=(6, 50)):
    net = Net()
    return net.model(build(net, net.input("x", list(shape))))


def conv(**settings):
    return unary(lambda net, x: net.Conv(x, noise(32, 32, 3, 3), **settings), (1, 32, 14, 14))


@pytest.mark.parametrize(
    ("model", "pinned"),
    [
        (dense(), ["556aa6e98b8a0686"]),
        (dense(rows="n"), ["6da32391f8b3e6c5"]),
        (conv(pads=[1] * 4), ["fbc966a814428e23", "72119cee8398b54b", "f3d0d3960fbda2dc"]),
        (unary(lambda net, x: net.Softmax(x)), ["5f914aed0aaa3f56"]),
        (unary(lambda net, x: net.CumSum(x, np.int64(1))), ["6d623e5131e6d34c"]),
    ],
    ids=["dense", "symbolic", "conv", "softmax", "scan"],
)
def test_pinned_keys(model, pinned):
    """If one of these changes, users' logs stop matching: the changelog must say to tune again."""
    assert keys(model) == pinned


def test_names_and_the_values_of_weights_are_no_part_of_a_key():
    assert keys(dense(rows="n")) == keys(dense(rows="batch", name="other", scale=2))


def test_different_workloads_have_different_keys():
    workloads = [
        *map(keys, (dense(), dense(rows=13), dense(rows="n"), dense(depth=25))),
        *map(keys, (dense(activation="Tanh"), dense(activation="Sin"), dense(dtype=np.float64))),
        keys(dense(), "x86-64-v4+bf16", precision="bfloat16"),
        *map(
            keys, (conv(), conv(pads=[1, 0, 1, 0]), conv(pads=[0, 1, 0, 1]), conv(strides=[2, 2]))
        ),
        keys(conv(), opt_level=1),
        keys(unary(lambda net, x: net.Sub(x, np.float32(2)))),
        keys(unary(lambda net, x: net.Sub(x, np.float32(3)))),
        keys(unary(lambda net, x: net.Sub(np.float32(2), x))),
        keys(unary(lambda net, x: net.ReduceMax(x))),
        keys(unary(lambda net, x: net.ReduceMin(x))),
        keys(unary(lambda net, x: net.Transpose(x, perm=[1, 0, 2]), (4, 4, 4))),
        keys(unary(lambda net, x: net.Transpose(x, perm=[0, 2, 1]), (4, 4, 4))),
        keys(unary(lambda net, x: net.Cast(x, to=17, saturate=0))),
        keys(unary(lambda net, x: net.Cast(x, to=17, saturate=1))),
    ]
    assert len({tuple(each) for each in workloads}) == len(workloads)
