"""Values that the loss does not use, slopes that are infinite, and updates that are replaced."""

import numpy as np
import pytest
import torch
from support.autograd import by_pytorch, exported
from support.models import Net, ints, noise
from support.oracle import assert_same
from torch.nn import functional as f

import tenon

EVERY_WAY = [{}, {"opt_level": 0}, {"executor": "interpreter"}]


class Masked(torch.nn.Module):
    """Only the first two rows of the result count."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, w):
        y = self.function(x, w).transpose(0, -1)
        return torch.where(torch.arange(x.shape[0]) < 2, y, 0).sin().sum()


# A function, the shape of a row of `x`, and that of `w`.
UNUSED = {
    "product": (lambda x, w: (x @ w).tanh() @ w.T, (20,), (20, 17)),
    "batches": (lambda x, w: (x * w) @ x.transpose(1, 2), (3, 5), (5,)),
    "convolution": (lambda x, w: f.conv2d(x, w, padding=1), (4, 5, 5), (6, 4, 3, 3)),
    "strided": (lambda x, w: f.conv_transpose1d(x, w, stride=2), (4, 5), (4, 3, 3)),
    "depthwise": (lambda x, w: f.conv1d(x, w, groups=4), (4, 9), (4, 1, 3)),
    "softmax": (lambda x, w: (x * w).softmax(1) + (x + w).log_softmax(1), (9,), (9,)),
    "layer norm": (lambda x, w: f.layer_norm(x + w, (9,), w), (9,), (9,)),
    "activations": (lambda x, w: f.softplus(x + w) + f.mish(x + w), (9,), (9,)),
    "reductions": (
        lambda x, w: (x + w).prod(1) + (x + w).amax(1) + (x * w).cumsum(2).var(1),
        (3, 2),
        (2,),
    ),
}


@pytest.mark.parametrize("name", UNUSED)
def test_an_unused_nan_does_no_harm(name):
    function, row, shape = UNUSED[name]
    clean = {"x": noise(4, *row), "w": noise(*shape)}
    expected = by_pytorch(Masked(function), clean, ["x", "w"])
    x = clean["x"].copy()
    x[2], x[3].flat[0] = np.nan, np.inf
    source = tenon.grad(exported(Masked(function), clean, dynamic_axes={"x": {0: "n"}}), ["x", "w"])
    for options in EVERY_WAY:
        model = tenon.compile(source, **options)
        assert_same(model(x, clean["w"]), expected, 5e-5, str(options))
        # One that is used still shows.
        assert np.isnan(model(x[::-1].copy(), clean["w"])[2]).any()


@pytest.mark.parametrize("is_constant", [False, True])
def test_an_unused_column_of_weights(is_constant):
    net, x, w = Net(), noise(3, 4), noise(4, 5)
    w[:, 4] = np.nan
    y = net.MatMul(net.input("x", [3, 4]), net.input("w", [4, 5]))
    source = net.model(net.ReduceSum(net.Slice(y, ints(0), ints(4), ints(1)), keepdims=0))
    constants, inputs = ({"w": w}, [x]) if is_constant else ({}, [x, w])
    _, d_x = tenon.compile(tenon.grad(source, "x"), constants=constants)(*inputs)
    np.testing.assert_allclose(d_x, np.tile(w[:, :4].sum(1), (3, 1)), atol=1e-6)


@pytest.mark.parametrize("options", EVERY_WAY)
def test_a_norm_has_a_gradient_at_zero(options):
    net = Net()
    source = net.model(net.ReduceSum(net.ReduceL2(net.input("x", ["n", 2]), ints(1)), keepdims=0))
    _, d_x = tenon.compile(tenon.grad(source, "x"), **options)(np.float32([[0, 0], [3, 4]]))
    np.testing.assert_allclose(d_x, [[0, 0], [0.6, 0.8]], rtol=1e-6)


@pytest.mark.parametrize("options", EVERY_WAY)
@pytest.mark.parametrize("op", ["ScatterND", "ScatterElements"])
def test_only_the_last_update_of_an_element_has_a_gradient(op, options):
    net, places = Net(), ints(1, 2, 1, -2, 0)
    places = places[:, None] if op == "ScatterND" else places
    indices = net.input("i", ["n", 1][: places.ndim], np.int64)
    y = net.node(op, net.input("x", [4]), indices, net.input("u", ["n"]))
    source = net.model(net.ReduceSum(net.Mul(y, np.float32([1, 2, 3, 4])), keepdims=0))
    for constants, inputs in [({}, {"i": places}), ({"i": places}, {})]:
        model = tenon.compile(tenon.grad(source, ["x", "u"]), constants=constants, **options)
        _, d_x, d_u = model(x=noise(4), u=noise(5), **inputs)
        assert (d_x.tolist(), d_u.tolist()) == ([0, 0, 0, 4], [0, 0, 2, 3, 1])
