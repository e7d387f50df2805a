import numpy as np
import pytest
import torch
from support.autograd import Loss, arrays, assert_gradients, exported
from support.models import ints, noise
from torch.nn import functional as f

WIDE = np.array([-200, -20, -3, -1, -0.5, 0, 0.25, 1, 3, 20, 200], np.float32)
POSITIVE = noise(3, 9) + 1.5
TIES = np.array([[1, 3, 3, 0], [2, 2, 2, 2], [0, 0, 5, 1]], np.float32)
IMAGES = (2, 4, 9, 8)


def recurrent(kind):
    torch.manual_seed(0)
    layer = kind(4, 6, bidirectional=True).requires_grad_(False)
    return lambda x: layer(x)[0]


def bounded(x):
    return x.asin() + 2 * x.acos() + x.atan() + x.tan() + x.sin() * x.cos() + x.erf()


# A function, and its operands or their shapes.
CASES = {
    "arithmetic": (lambda a, b, c: (a - b) * a / (c + 2) - c, (3, 1, 5), (4, 1), (5,)),
    "scalar": (lambda a, b: a * b + b, (70,), ()),
    "roots and logarithms": (lambda x: x.sqrt() + x.log() + x.exp() + x.rsqrt(), POSITIVE),
    "powers": (lambda a, b: a**b + a**3 + a**0.5 + a**-1.7, POSITIVE, (3, 9)),
    "bounded": (bounded, 0.9 * noise(40)),
    "remainder": (torch.fmod, 5 * noise(3, 9), POSITIVE),
    "steps": (lambda x: x.floor() * x + x.sign() + x.abs(), WIDE / 7),
    "ties": (lambda a, b: torch.maximum(a, b) + 3 * torch.minimum(a, b), TIES, TIES[::-1].copy()),
    "clip": (lambda x: x.clamp(-0.3, 0.4), (50,)),
    "where": (lambda a, b: torch.where(a > 0, a * b, b.exp()), (4, 9), (9,)),
    "float64": (lambda a, b: (a.double() @ b).float(), (3, 4), noise(4, 5, dtype=np.float64)),
    **{
        name: (getattr(f, name), WIDE)
        for name in ("relu", "sigmoid", "tanh", "silu", "softplus", "mish", "gelu", "elu")
    },
    "gelu by tanh": (lambda x: f.gelu(x, approximate="tanh"), WIDE),
    "hard swish": (f.hardswish, 5 * noise(50)),
    "prelu": (f.prelu, IMAGES, (4,)),
    "matmul": (torch.matmul, (2, 1, 5, 30), (3, 30, 17)),
    "matrix by vector": (torch.matmul, (5, 30), (30,)),
    "square": (lambda x: x @ x.T @ x, (6, 6)),
    "linear": (f.linear, (7, 20), (33, 20), (33,)),
    "einsum": (lambda a, b: torch.einsum("bij,jkb->ik", a, b), (2, 3, 4), (4, 5, 2)),
    "convolution": (lambda x, w, b: f.conv2d(x, w, b, padding=1), IMAGES, (20, 4, 3, 3), (20,)),
    "strided": (lambda x, w: f.conv2d(x, w, None, (2, 3), (1, 2)), IMAGES, (17, 4, 3, 2)),
    "dilated": (lambda x, w: f.conv1d(x, w, dilation=3), (2, 3, 20), (5, 3, 4)),
    "grouped": (lambda x, w: f.conv2d(x, w, groups=2), IMAGES, (6, 2, 3, 3)),
    "depthwise": (lambda x, w: f.conv2d(x, w, padding=2, groups=4), IMAGES, (4, 1, 5, 5)),
    "transposed": (lambda x, w: f.conv_transpose2d(x, w, None, 2, 1), IMAGES, (4, 3, 3, 4)),
    "max pool": (lambda x: f.max_pool2d(x.relu(), 3, 2, 1), IMAGES),
    "max pool of ties": (lambda x: f.max_pool2d(x, 2, 1), TIES[None, None]),
    "average pool": (lambda x: f.avg_pool2d(x, 3, 2, 1, count_include_pad=False), IMAGES),
    "global pool": (lambda x: f.adaptive_avg_pool2d(x, 1), IMAGES),
    "layer norm": (lambda x, w, b: f.layer_norm(x, (20,), w, b), (3, 20), (20,), (20,)),
    "group norm": (lambda x, w, b: f.group_norm(x, 2, w, b), IMAGES, (4,), (4,)),
    "instance norm": (f.instance_norm, IMAGES),
    "batch norm": (
        lambda x, w, b: f.batch_norm(x, torch.ones(4), torch.full((4,), 2.0), w, b),
        IMAGES,
        (4,),
        (4,),
    ),
    "softmax": (lambda x: (40 * x).softmax(1), (3, 11, 4)),
    "log softmax": (lambda x: (5 * x).log_softmax(-1), (3, 11)),
    "cross entropy": (f.cross_entropy, (4, 7), ints(0, 6, 3, 3)),
    "attention": (f.scaled_dot_product_attention, (1, 2, 5, 8), (1, 2, 9, 8), (1, 2, 9, 8)),
    "sums": (lambda x: x.sum((0, 2)) * x.mean() + x.logsumexp(0).var(1), (3, 4, 5)),
    "extremes": (lambda x: x.amax(1).sum() + x.amin(0), TIES),
    "product": (lambda x: x.prod(1), TIES),
    "cumulative sum": (lambda x: x.cumsum(1), (3, 10)),
    "views": (lambda x: x.permute(2, 0, 1).reshape(10, 6)[1::3, 2:].flip(0), (3, 4, 5)),
    "concatenation": (lambda a, b: torch.cat([a, b, a], 1), (3, 4), (3, 9)),
    "repeats": (lambda x: x.repeat(2, 3)[None].expand(2, -1, -1), (3, 4)),
    "padding": (lambda x: f.pad(f.pad(x, (1, 2, 2, 0), "reflect"), (-1, 3)), IMAGES),
    "nearest": (lambda x: f.interpolate(x, scale_factor=2.0), IMAGES),
    "bilinear": (lambda x: f.interpolate(x, (13, 5), mode="bilinear"), IMAGES),
    "pixel shuffle": (lambda x: f.pixel_shuffle(x, 2), IMAGES),
    "embedding": (lambda table, ids: table[ids], (6, 9), ints(5, 0, 5, -1, 2).reshape(1, 5)),
    "gather": (lambda x, i: x.gather(1, i), (2, 5), ints(4, 4, 0, 1, 2, 1).reshape(2, 3)),
    "scatter": (lambda x, i, y: x.scatter(0, i, y), (5,), ints(3, 0), (2,)),
    "scatter add": (lambda x, i, y: x.scatter_add(0, i, y), (5,), ints(3, 0, 3), (3,)),
    "top k": (lambda x: x.topk(3).values, (2, 10)),
    "lstm": (recurrent(torch.nn.LSTM), (5, 2, 4)),
    "gru": (recurrent(torch.nn.GRU), (5, 2, 4)),
}


@pytest.mark.parametrize("name", CASES)
def test_gradient_agrees_with_pytorch(name):
    function, *operands = CASES[name]
    inputs = arrays(*operands)
    model = exported(Loss(function), inputs)
    for options in ({}, {"opt_level": 0, "executor": "vm"}, {"executor": "interpreter"}):
        assert_gradients(model, Loss(function), inputs, **options)


@pytest.mark.parametrize(
    "name",
    ["convolution", "strided", "max pool", "average pool", "group norm", "padding", "nearest"],
)
def test_images_of_symbolic_size(name):
    function, *operands = CASES[name]
    inputs = arrays(*operands)
    model = exported(Loss(function), inputs, dynamic_axes={"x0": {0: "n", 2: "h", 3: "w"}})
    assert_gradients(model, Loss(function), inputs, inputs | {"x0": noise(1, 4, 5, 12)})


def test_a_broadcast_that_is_decided_at_run_time():
    inputs = arrays((3, 4), (3, 4))
    model = exported(Loss(torch.mul), inputs, dynamic_axes={"x0": {0: "a"}, "x1": {0: "b"}})
    others = arrays((1, 4), (5, 4)), arrays((5, 4), (1, 4))
    assert_gradients(model, Loss(torch.mul), inputs, *others)


def test_a_recurrent_layer_of_symbolic_length():
    function, shape = CASES["lstm"]
    model = exported(Loss(function), arrays(shape), dynamic_axes={"x0": {0: "length"}})
    assert_gradients(model, Loss(function), arrays((1, 2, 4)), arrays((9, 2, 4)))
