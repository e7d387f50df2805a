import numpy as np
import pytest
from support.models import Net, ints, noise

import tenon


def summed(build, shape=(2, 3)):
    net = Net()
    net.input("unused", [2])
    net.input("count", [], np.int64)
    return net.model(net.ReduceSum(build(net, net.input("x", shape)), keepdims=0))


def squares():
    return summed(lambda net, x: net.Mul(x, x), ["n", 3])


def test_gradients_follow_the_outputs_in_the_order_asked_for(tmp_path):
    tenon.compile(tenon.grad(squares(), ["x", "unused"])).save(tmp_path / "m.so")
    model = tenon.load(tmp_path / "m.so")
    assert [(info.name, info.shape) for info in model.outputs[1:]] == [
        ("d_x", ("n", 3)),
        ("d_unused", (2,)),
    ]
    x = noise(4, 3)
    loss, d_x, d_unused = model(x=x, unused=noise(2), count=np.array(1))
    np.testing.assert_allclose(loss, np.square(x).sum(), rtol=1e-6)
    np.testing.assert_array_equal(d_x, 2 * x)
    np.testing.assert_array_equal(d_unused, [0, 0])


def test_shapes_and_constants_apply_to_the_source():
    bound = {"unused": noise(2), "count": np.array(1)}
    model = tenon.compile(tenon.grad(squares(), "x"), shapes={"x": (1, 3)}, constants=bound)
    assert model.outputs[1].shape == (1, 3)


@pytest.mark.parametrize(
    ("wrt", "of", "error", "words"),
    [
        ("y", None, tenon.Error, "no input 'y'; the inputs are 'unused', 'count', 'x'"),
        ("x", "z", tenon.Error, "no output 'z'"),
        ("count", None, tenon.UnsupportedError, "'count' has no gradient"),
        (["x", "x"], None, tenon.Error, "'x' is named twice"),
        (3, None, tenon.InputError, "wrt must be"),
        ("x", 0, tenon.InputError, "of must be"),
    ],
)
def test_a_bad_request_is_named(wrt, of, error, words):
    with pytest.raises(error, match=words):
        tenon.compile(tenon.grad(squares(), wrt, of=of))


def test_the_output_must_be_one_number():
    net = Net()
    y = net.Exp(net.input("x", [3]))
    with pytest.raises(tenon.Error, match=r"float32\[3\], but a gradient is taken of one number"):
        tenon.compile(tenon.grad(net.model(y), "x"))
    with pytest.raises(tenon.Error, match="2 outputs, so name one"):
        tenon.compile(tenon.grad(net.model(y, net.Neg(y)), "x"))


WITHOUT_GRADIENT = {
    "ScatterND": lambda net, x: net.ScatterND(x, ints(0, 1)[:, None], x, reduction="mul"),
    "Cast": lambda net, x: net.Cast(net.Cast(x, to=10), to=1),
}


@pytest.mark.parametrize("name", WITHOUT_GRADIENT)
def test_an_operator_with_no_gradient_is_refused_by_name(name):
    model = summed(WITHOUT_GRADIENT[name])
    with pytest.raises(tenon.UnsupportedError, match=rf"node 'n\d' \({name}\).*gradient"):
        tenon.compile(tenon.grad(model, "x"))
    assert tenon.compile(tenon.grad(model, "unused")).outputs[1].name == "d_unused"


def test_a_gradient_has_a_gradient():
    net = Net()
    y = net.Sin(net.Mul(net.input("a", []), net.input("b", [])))
    model = tenon.compile(tenon.grad(tenon.grad(net.model(y), "a"), "b", of="d_a"))
    found = model(np.float32(2), np.float32(3))
    np.testing.assert_allclose(found, [np.sin(6), 3 * np.cos(6), np.cos(6) - 6 * np.sin(6)], 1e-6)
