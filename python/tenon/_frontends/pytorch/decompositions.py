"""Chooses how each operator that has no converter is written in terms of others."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table

from tenon._frontends.pytorch import indexing
from tenon._frontends.pytorch.call import CONVERTERS

aten = torch.ops.aten
Table = dict[object, Callable[..., Any]]

# These have converters among those for complex tensors alone.
_ONLY_COMPLEX = {aten.complex.default, aten.istft.default, aten.polar.default}


def _add_products(bias: Any, x: Any, y: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return torch.addmm(bias, x.transpose(0, 1).flatten(1), y.flatten(0, 1), beta=beta, alpha=alpha)


def _index_reduce(x: Any, dim: int, indices: Any, source: Any, reduce: str, **named: Any) -> Any:
    shape = [-1 if axis == dim % x.dim() else 1 for axis in range(x.dim())]
    places = indices.long().reshape(shape).expand_as(source)
    return x.scatter_reduce(dim, places, source, reduce, **named)


def _put(x: Any, indices: Any, source: Any, accumulate: bool = False) -> Any:
    return x.flatten().index_put([indices.flatten()], source.flatten(), accumulate).view(x.shape)


def _with_tensor(function: Any, x: Any, y: Any) -> Any:
    return function(
        x, y if torch.is_tensor(y) else x.new_full((), y, dtype=torch.result_type(x, y))
    )


_OWN: Table = {
    aten.addbmm.default: _add_products,
    aten.index_reduce.default: _index_reduce,
    aten.lcm.default: lambda x, y: (x // torch.gcd(x, y).clamp(min=1) * y).abs(),
    aten.put.default: _put,
}

# The `_foreach` operators that are not the function of the same name in `torch`.
_ON_ONE_TENSOR: dict[str, Callable[..., Any]] = {
    "copy": aten.copy,
    "maximum": partial(_with_tensor, torch.maximum),
    "minimum": partial(_with_tensor, torch.minimum),
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "powsum": lambda x, ord=2, dtype=None: x.to(dtype or x.dtype).abs().pow(ord).sum(),
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any], *arguments: Any, **named: Any) -> list[Any]:
    """A list has an item for each call. Any other argument goes to all the calls."""
    count = next(len(each) for each in arguments if isinstance(each, list | tuple))
    return [
        function(*(x[n] if isinstance(x, list | tuple) else x for x in arguments), **named)
        for n in range(count)
    ]


def _add_scaled(function: Any, x: Any, y: Any, z: Any, factor: Any = 1) -> Any:
    return x + function(y * factor, z)


def _with_factors(function: Any, xs: Any, ys: Any, zs: Any, factors: Any) -> Any:
    return function(xs, ys, zs, factors.unbind())


def _foreach_decompositions() -> Table:
    table: Table = {}
    for qualified in torch._C._dispatch_get_all_op_names():
        packet, _, overload = qualified.removeprefix("aten::").partition(".")
        name = packet.removeprefix("_foreach_")
        if name != packet and (function := _ON_ONE_TENSOR.get(name, getattr(torch, name, None))):
            operator = getattr(getattr(aten, packet), overload or "default")
            if not operator._schema.is_mutable:
                table[operator] = partial(_for_each, function)
    for name, function in (("addcdiv", torch.div), ("addcmul", torch.mul)):
        packet = getattr(aten, f"_foreach_{name}")
        add = partial(_for_each, partial(_add_scaled, function))
        table |= {packet.Scalar: add, packet.ScalarList: add}
        table[packet.Tensor] = partial(_with_factors, add)
    return table


@functools.cache
def _second_resort() -> Table:
    """PyTorch's decompositions that exporting leaves out, for operators that change no tensor."""
    table: Table = {
        operator: decomposition
        for operator, decomposition in decomposition_table.items()
        if isinstance(operator, torch._ops.OpOverload)
        and operator.namespace == "aten"
        and not operator._schema.is_mutable
        and operator not in (aten.lift_fresh.default, aten.dropout.default)
    }
    return table | _foreach_decompositions()


def decompositions() -> Table:
    usual = dict(torch.export.default_decompositions().items())
    table = {
        operator: decomposition
        for operator, decomposition in (_second_resort() | usual | _OWN).items()
        if operator not in CONVERTERS and operator not in _ONLY_COMPLEX
    }
    return table | indexing.checked_decompositions(table)
