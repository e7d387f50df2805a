"""Decompositions whose gradients are PyTorch's own, at kinks and ties too.

These replace PyTorch's usual decompositions only in a program that will be differentiated. One that
returns `NotImplemented` leaves its operator to the converter.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table

from tenon._frontends.pytorch.gradients import with_gradient_of

aten = torch.ops.aten


def _constant(x: Any) -> Any:
    return with_gradient_of(x, None)


def _by_frequency(table: Any, indices: Any) -> Any:
    """The table, with each row's gradient divided by the number of its uses."""
    flat = indices.reshape(-1).long()
    counts = table.new_zeros(table.shape[0]).scatter_add(0, flat, table.new_ones(flat.shape))
    return with_gradient_of(table, table / counts.clamp(min=1).unsqueeze(1))


def _embedding(
    table: Any, indices: Any, padding: int = -1, by_frequency: bool = False, _sparse: bool = False
) -> Any:
    if padding < 0 and not by_frequency:
        return NotImplemented
    rows = aten.embedding(_by_frequency(table, indices) if by_frequency else table, indices)
    return torch.where((indices == padding).unsqueeze(-1), _constant(rows), rows)


def _embedding_bag(
    operator: Any, table: Any, indices: Any, offsets: Any, by_frequency: bool = False, *rest: Any
) -> Any:
    if not by_frequency:
        return NotImplemented
    return operator(_by_frequency(table, indices), indices, offsets, False, *rest)


def _extreme(find: Any, x: Any, dim: int, keepdim: bool = False) -> Any:
    """All of the gradient goes to the position that is returned."""
    if not x.is_floating_point() or x.dim() == 0:
        return NotImplemented
    positions = find(x, dim, True)
    results = x.gather(dim, positions), positions
    return results if keepdim else tuple(each.squeeze(dim) for each in results)


def _clamp(x: Any, least: Any = None, most: Any = None) -> Any:
    """At a bound the gradient is 0. Bounds that are tensors share it, as in Tenon's own rule."""
    if not x.is_floating_point():
        return NotImplemented
    x = x if least is None else torch.where(x <= least, least, x)
    return x if most is None else torch.where(x >= most, most, x)


def _hardswish(x: Any) -> Any:
    return torch.where(x <= -3, 0, torch.where(x >= 3, x, x * (x + 3) / 6))


def _elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return torch.where(x > 0, x, (x * input_scale).expm1() * alpha) * scale


def _binary_cross_entropy(x: Any, target: Any, weight: Any = None, reduction: int = 1) -> Any:
    """PyTorch clamps the loss's logarithms, but in the gradient it clamps only the divisor."""
    usual = decomposition_table[aten.binary_cross_entropy.default]
    losses = usual(_constant(x), target, weight, 0)
    slope = (x - target) / (x * (1 - x)).clamp(min=1e-12) * (1 if weight is None else weight)
    losses = with_gradient_of(losses, losses + x * _constant(slope))
    return (losses, losses.mean(), losses.sum())[reduction]


DECOMPOSITIONS: dict[object, Callable[..., Any]] = {
    aten._embedding_bag.default: partial(_embedding_bag, aten._embedding_bag.default),
    aten._embedding_bag_forward_only.default: partial(_embedding_bag, aten._embedding_bag.default),
    aten._prelu_kernel.default: lambda x, slope: torch.where(x > 0, x, x * slope),
    aten.binary_cross_entropy.default: _binary_cross_entropy,
    aten.clamp.default: _clamp,
    aten.elu.default: _elu,
    aten.embedding.default: _embedding,
    aten.hardsigmoid.default: lambda x: _clamp(x + 3, 0, 6) / 6,
    aten.hardswish.default: _hardswish,
    aten.hardtanh.default: lambda x, least=-1, most=1: _clamp(x, least, most),
    aten.leaky_relu.default: lambda x, slope=0.01: torch.where(x > 0, x, x * slope),
    aten.max.dim: partial(_extreme, torch.argmax),
    aten.min.dim: partial(_extreme, torch.argmin),
}
