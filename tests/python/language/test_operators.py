"""Each of the language's operators, against PyTorch."""

import re

import numpy as np
import pytest
import torch
from support.models import noise
from support.oracle import assert_same
from support.programs import module
from torch.nn import functional

import tenon
from tenon import _compiler, ir

INPUTS = {
    "x": noise(4, 6),
    "y": noise(6, seed=1),
    "image": noise(2, 4, 7, 6, seed=2),
    "filters": noise(4, 2, 3, 3, seed=3),
    "v": noise(4, seed=4),
    "k": np.array([[3, 0, -2], [1, 1, 2]]),
    "picks": np.array([[3, 0, 2], [1, 2, 0]]),
}
SAME_NAME = "abs sign floor ceil round exp expm1 erf sin cos atan sinh cosh tanh asinh relu sigmoid"

CASES = {
    **{f"{name}(x)": f"torch.{name}(x)" for name in SAME_NAME.split()},
    **{f"{name}(x * x + 1)": f"torch.{name}(x * x + 1)" for name in ("sqrt", "log", "log1p")},
    **{f"{name}(x * x + 2)": f"torch.{name}(x * x + 2)" for name in ("reciprocal", "acosh")},
    **{f"{f}(sin(x) / 2)": f"torch.{f}(x.sin() / 2)" for f in ("tan", "asin", "acos", "atanh")},
    **{f"{f}(x)": f"F.{f}(x)" for f in ("silu", "gelu", "mish", "softplus", "softsign", "elu")},
    "gelu_tanh(x)": "F.gelu(x, approximate='tanh')",
    "hard_sigmoid(x * 4) + hard_swish(x * 4)": "F.hardsigmoid(x * 4) + F.hardswish(x * 4)",
    "leaky_relu(x) + leaky_relu(x, slope=0.3)": "F.leaky_relu(x) + F.leaky_relu(x, 0.3)",
    "elu(x, 0.5)": "F.elu(x, 0.5)",
    "is_nan(sqrt(x)) ^ is_inf(y / 0)": "x.sqrt().isnan() ^ (y / 0).isinf()",
    "minimum(x, y) - maximum(0, x)": "x.minimum(y) - x.relu()",
    "clip(x, -0.5, 0.25)": "x.clip(-0.5, 0.25)",
    "where(x > y, x, -1)": "torch.where(x > y, x, -1)",
    **{
        same: same
        for same in [
            "-x ** 2 + 3 * x / (1 - y * y - 9) - 2 ** -y",
            "x // 0.5 + x % -0.75",
            "k // 2 + k % -3 - (k << 2) + (k >> 1) * ~k",
            "k & 6 | k ^ 1",
            "(x < y) | (x >= 1) & (x != y) ^ (x <= -1) | (x == 0)",
            "x @ y + v",
            "x[1] + x[-1, 2] + x[:, 3:][0, -1]",
            "image[:, 1:-1, ::2, -100:4]",
            "x[k[1, 0]:, :k[0, 0]]",
        ]
    },
    "x[::-1, 4:0:-2]": "x.flip(0)[:, [4, 2]]",
    "y[-7::-1]": "y[:0]",
    "(y * 0 + 1) // 0.1": "(y * 0 + 1) // 0.1",
    "float64(y) * sqrt(2) + 2 ** -1": "y.double() * 2**0.5 + 0.5",
    "1 / 4 + 7 // 2 * 2 ** 3 * x": "0.25 + 24 * x",
    "float64(int32(x * 3)) + float64(bool(k[0, 1]))": "(x * 3).int().double()",
    "float32(float16(x))": "x.half().float()",
    "zeros(shape(x)) + full((1, 6), y[0])": "torch.zeros(4, 6) + y[0]",
    "arange(k[0, 0]) + shape(image)[-1]": "torch.arange(3) + 6",
    "one_hot(picks, 5)": "F.one_hot(picks, 5).float()",
    "reshape(image, (shape(v)[0], -1, 3))": "image.reshape(4, -1, 3)",
    "transpose(x) @ transpose(image, (0, 2, 1, -1))[0, 0]": "x.T @ image[0, :, 0]",
    "expand(unsqueeze(v, -1), (2, 1, 3))": "v[:, None].expand(2, 4, 3)",
    "squeeze(x[1:2], 0)": "x[1]",
    "concat((x, x * 2), axis=-1)": "torch.cat((x, x * 2), -1)",
    "stack((y, -y, y), 1)": "torch.stack((y, -y, y), 1)",
    "split(x, 3)[1] * split(x, 2, axis=0)[0][0, 0]": "x[:, 2:4] * x[0, 0]",
    "tile(x, (2, 3))": "x.tile(2, 3)",
    "pad(x, (1, 0), 2, value=7)": "F.pad(x, (0, 2, 1, 2), value=7)",
    'pad(x, (0, 2), (0, 1), "reflect")': "F.pad(x, (2, 1), 'reflect')",
    "tril(x) + triu(x, 2)": "x.tril() + x.triu(2)",
    "sum(x) + prod(y) + mean(x, 0) + max(x, (0, 1))": "x.sum() + y.prod() + x.mean(0) + x.max()",
    "min(image, (-1, 1), keep=true)": "image.amin((1, 3), True)",
    "argmax(x) + argmin(x, 0, true)[0, 0]": "x.argmax(1) + x.argmin(0)[0]",
    "cumsum(x) + cumsum(x, 0)": "x.cumsum(1) + x.cumsum(0)",
    "top_k(x, 2)[0]": "x.topk(2).values",
    "top_k(x, k[0, 0], 0, false)[1]": "x.topk(3, 0, False).indices",
    "nonzero(x > 0)": "(x > 0).nonzero().T",
    "softmax(x) + log_softmax(x, 0)": "x.softmax(1) + x.log_softmax(0)",
    "layer_norm(x) + layer_norm(x, (0, 1), 0.5)": "F.layer_norm(x, [6]) + "
    "F.layer_norm(x, [4, 6], eps=0.5)",
    "group_norm(image, 2)": "F.group_norm(image, 2)",
    "batch_norm(image, v, -v, v / 2, v * v + 1)": "F.batch_norm(image, v / 2, v * v + 1, v, -v)",
    "conv(image, filters, v, (2, 1), 1, groups=2)": "F.conv2d(image, filters, v, (2, 1), 1, 1, 2)",
    "conv(image[:, :2], filters, dilations=2)": "F.conv2d(image[:, :2], filters, dilation=2)",
    "conv_transpose(image, filters, v[:2], 2, 1)": "F.conv_transpose2d(image, filters, "
    "v[:2], 2, 1)",
    "max_pool(image, 2)": "F.max_pool2d(image, 2)",
    "average_pool(image, 3, (1, 2), 1)": "F.avg_pool2d(image, 3, (1, 2), 1)",
    "gather(x, k, axis=1)": "x[:, k]",
    "gather_elements(x, picks)": "x.gather(0, picks)",
    "scatter(x, picks, x[:2, :3] * 2)": "x.scatter(0, picks, x[:2, :3] * 2)",
    'scatter(x, picks, x[:2, :3], 1, "add")': "x.scatter_add(1, picks, x[:2, :3])",
    'einsum("ij,j,k->ki", (x, y, v))': "torch.einsum('ij,j,k->ki', x, y, v)",
}


@pytest.mark.parametrize(("ours", "theirs"), CASES.items(), ids=list(CASES))
def test_an_operator_agrees_with_pytorch(ours, theirs):
    inputs = {name: x for name, x in INPUTS.items() if re.search(rf"\b{name}\b", ours)}
    tensors = {name: torch.from_numpy(x) for name, x in INPUTS.items()}
    expected = [eval(theirs, {"torch": torch, "F": functional, **tensors}).numpy()]
    declared = ", ".join(f"{name}: {x.dtype}[{'?,' * x.ndim}]" for name, x in inputs.items())
    program = module(f"export def main({declared}) {{ {ours} }}")
    assert str(ir.parse(str(program))) == str(program)
    fixed = {name: x.shape for name, x in inputs.items()}
    for options in ({"opt_level": 0, "executor": "vm"}, {"shapes": fixed}):
        assert_same(tenon.compile(program, **options).run(inputs), expected, context=str(options))
    assert_same(tenon.compile(program, constants=inputs, executor="interpreter").run({}), expected)


def test_every_builtin_is_in_the_manual_and_in_a_test(pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "language.md").read_text()
    folder = pytestconfig.rootpath / "tests" / "python" / "language"
    tests = " ".join([*CASES, *(path.read_text() for path in folder.glob("*.py"))])
    is_cast = re.compile(r"(bool|u?int\d|b?float\d)").match
    names = {name for name in _compiler.builtin_names() if not is_cast(name)}
    names -= {"Slots", "NoSlots", "Array"}
    assert not names - set(re.findall(r"\w+", manual))
    assert not names - set(re.findall(r"\w+", tests))
