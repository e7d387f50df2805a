"""Compares Tenon's gradients with PyTorch's."""

import io
import warnings

import numpy as np
import onnx
import torch

import tenon
from support.models import noise
from support.oracle import assert_same


class Loss(torch.nn.Module):
    """Weighs a function's results unevenly, so that no error in its gradient cancels."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        result = self.function(*inputs)
        return (
            result * torch.cos(torch.ones_like(result).flatten().cumsum(0)).view_as(result)
        ).sum()


def exported(module, inputs, **options):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(map(torch.from_numpy, inputs.values())),
            file,
            input_names=list(inputs),
            dynamo=False,
            opset_version=20,
            **options,
        )
    return onnx.load_from_string(file.getvalue())


def by_pytorch(function, inputs, wrt):
    """The loss, and then its gradients."""
    tensors = {name: torch.tensor(x, requires_grad=name in wrt) for name, x in inputs.items()}
    loss = function(*tensors.values())
    gradients = torch.autograd.grad(loss, [tensors[name] for name in wrt], materialize_grads=True)
    return [x.detach().numpy() for x in (loss, *gradients)]


def floats_in(inputs):
    return [name for name, x in inputs.items() if x.dtype.kind == "f"]


def assert_gradients(model, function, *samples, **options):
    wrt = floats_in(samples[0])
    compiled = tenon.compile(tenon.grad(model, wrt), **options)
    for inputs in samples:
        assert_same(compiled.run(inputs), by_pytorch(function, inputs, wrt), 5e-5, str(options))


def arrays(*operands):
    """An operand is an array, or the shape of a random one."""
    return {
        f"x{i}": x if isinstance(x, np.ndarray) else noise(*x, seed=i)
        for i, x in enumerate(operands)
    }
