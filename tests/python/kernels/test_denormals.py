"""Denormals are flushed inside products, and nowhere else."""

import numpy as np
import pytest
from support.low_precision import results, stage
from support.models import Net, cnn_model, noise
from support.oracle import reference

import tenon

F = np.float32
TINY = F(1e-40)
GUARDS = {
    "quotient": lambda net, x, tiny: net.Div(x, net.Add(x, tiny)),
    "logarithm": lambda net, x, tiny: net.Log(net.Max(x, tiny)),
    "root": lambda net, x, tiny: net.Reciprocal(net.Sqrt(net.Add(x, tiny))),
    "sum": lambda net, x, tiny: net.Add(x, tiny),
}
BEFORE = {
    "nothing": lambda net, x: x,
    "product": lambda net, x: net.MatMul(x, noise(8, 8)),
    "window": lambda net, x: net.Conv(x, noise(16, 1, 3, 3), group=16, pads=[1] * 4),
}


def guarded_model(before, guard, is_constant):
    net = Net()
    x = net.Relu(BEFORE[before](net, net.input("x", [1, 16, 8, 8])))
    model = net.model(GUARDS[guard](net, x, TINY if is_constant else net.input("tiny", [])))
    return model, {"x": noise(1, 16, 8, 8)} | ({} if is_constant else {"tiny": np.array(TINY)})


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("before", BEFORE)
def test_a_denormal_guard_guards(before, guard, is_constant):
    model, inputs = guarded_model(before, guard, is_constant)
    for options in ({}, {"opt_level": 0}):
        ((found,),) = results(model, [inputs], **options)
        np.testing.assert_allclose(found, reference(model, inputs)[0], rtol=1e-2)


def test_a_guard_for_each_column_reaches_a_later_kernel():
    net = Net()
    product = net.Relu(net.MatMul(net.input("x", [4, 8]), noise(8, 32)))
    guarded = net.Add(product, np.full(32, TINY))
    model = net.model(net.Div(guarded, net.ReduceSum(guarded, np.array([1]))))
    np.testing.assert_allclose(tenon.compile(model)(np.zeros((4, 8), F)), 1 / 32)


@pytest.mark.parametrize("target", ["aarch64", "c"])
def test_other_targets(target):
    model, inputs = guarded_model("product", "logarithm", True)
    ((found,),) = results(model, [inputs], target)
    np.testing.assert_allclose(found, reference(model, inputs)[0], rtol=1e-2)


@pytest.mark.parametrize("target", ["host", "aarch64"])
def test_a_product_flushes_and_the_next_kernel_does_not(target):
    net = Net()
    x = net.input("x", [4, 8])
    model = net.model(net.MatMul(x, np.ones((8, 8), F)), net.Add(net.Transpose(x), F(0)))
    ((product, copy),) = results(model, [{"x": np.full((4, 8), TINY)}], target)
    assert not product.any()
    assert (copy == TINY).all()


def test_the_caller_keeps_its_mode():
    net = Net()
    tenon.compile(net.model(net.MatMul(net.input("x", [4, 8]), noise(8, 8))))(noise(4, 8))
    assert F(1e-30) * F(1e-10) > 0


def test_ordinary_layers_flush():
    functions = stage(cnn_model(), "loops").split("function ")[1:]
    products = [x for x in functions if x.startswith(("contraction", "winograd", "chain"))]
    assert products
    assert all("flush denormals" in x for x in products)


def test_vulkan_refuses_a_denormal_constant():
    with pytest.raises(tenon.UnsupportedError, match="denormal"):
        tenon.compile(guarded_model("nothing", "quotient", True)[0], target="vulkan")
