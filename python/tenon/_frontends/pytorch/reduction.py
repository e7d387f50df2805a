"""Reductions, scans and sorting."""

import math
from functools import partial
from typing import TypeAlias

import torch

from tenon._frontends.pytorch.call import (
    Call,
    Operand,
    Size,
    Value,
    along_an_axis,
    converts,
    fixed,
    widened,
)

Dims: TypeAlias = int | list[int] | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """The axes to reduce. None and an empty list both mean all axes."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [x.axis(dim) for dim in listed] if x.rank else []


def _reduce(
    op: str, call: Call, x: Value, dims: Dims = None, keep: bool = False, *_: object
) -> str:
    return call.op(op, call.wide(call.cast(x)), _axes(x, dims), keepdims=int(keep))


def _reduce_all(op: str, call: Call, x: Value, *_: object) -> str:
    return _reduce(op, call, x)


for names, op in {
    "sum.dim_IntList": "ReduceSum",
    "mean.dim": "ReduceMean",
    "prod.dim_int": "ReduceProd",
    "amax": "ReduceMax",
    "amin": "ReduceMin",
}.items():
    converts(names)(partial(_reduce, op))
for op in ("Mean", "Prod", "Max", "Min"):
    converts(op.lower())(partial(_reduce_all, f"Reduce{op}"))


@converts("any any.dim any.dims")
def _any(call: Call, x: Value, dims: Dims = None, keep: bool = False) -> str:
    truths = call.cast(x, torch.bool)
    if dims == []:
        return truths
    flags = call.cast(truths, torch.uint8)
    return call.op("ReduceMax", flags, _axes(x, dims), keepdims=int(keep))


def _position(op: str, call: Call, x: Value, dim: int | None, keep: bool) -> str:
    values = call.cast(x, widened(x.dtype))
    if dim is not None and x.rank:
        return call.op(op, values, axis=dim, keepdims=int(keep))
    return call.reshape(call.op(op, call.reshape(values, [-1])), [1] * call.first.dim())


def _extreme(kind: str, call: Call, x: Value, dim: int, keep: bool) -> list[str]:
    return [
        _reduce(f"Reduce{kind}", call, x, dim, keep),
        _position(f"Arg{kind}", call, x, dim, keep),
    ]


for kind in ("Max", "Min"):
    converts(f"arg{kind.lower()}")(partial(_position, f"Arg{kind}"))
    converts(f"{kind.lower()}.dim")(partial(_extreme, kind))


@converts("var_mean.correction")
def _variance_and_mean(
    call: Call, x: Value, dims: Dims, correction: Operand | None, keep: bool
) -> list[str]:
    axes, dtype = _axes(x, dims), widened(x.dtype)
    values = call.cast(x, dtype)
    mean = call.op("ReduceMean", values, axes)
    deviation = call.op("Sub", values, mean)
    total = call.op("ReduceSum", call.op("Mul", deviation, deviation), axes, keepdims=int(keep))
    lost = call.cast(1 if correction is None else correction, dtype)
    freedom = call.op("Sub", call.cast(call.count(x, axes), dtype), lost)
    variance = call.op("Div", total, call.op("Max", freedom, call.cast(0, dtype)))
    return [variance, mean if keep else call.squeeze(mean, axes)]


converts("var.correction")(lambda *arguments: _variance_and_mean(*arguments)[0])


def _norm(call: Call, x: str, order: float, axes: list[int], keep: bool) -> str:
    reduce = partial(call.op, keepdims=int(keep))
    if order in (1, 2):
        return reduce(f"ReduceL{int(order)}", x, axes)
    sizes = call.op("Abs", x)
    if math.isinf(order):
        return reduce("ReduceMax" if order > 0 else "ReduceMin", sizes, axes)
    if order == 0:
        return reduce("ReduceSum", call.wide(call.cast(x, torch.bool)), axes)
    total = reduce("ReduceSum", call.compute("Pow", sizes, order), axes)
    return call.compute("Pow", total, 1 / order)


@converts("linalg_vector_norm")
def _vector_norm(call: Call, x: Value, order: float, dims: Dims, keep: bool, _dtype: object) -> str:
    return _norm(call, call.wide(x), fixed(order)[0], _axes(x, dims), keep)


@converts("_cdist_forward")
def _distances(call: Call, x: Value, y: Value, order: float, _mode: object) -> str:
    differences = call.compute("Sub", call.unsqueeze(x, [-2]), call.unsqueeze(y, [-3]))
    return _norm(call, differences, order, [-1], False)


@converts("_pdist_forward")
def _pairwise_distances(call: Call, x: Value, order: float) -> str:
    count = call.size(x, 0)
    above = call.op("Trilu", call.op("Expand", 1, [count, count]), 1)
    pairs = call.permute(call.op("NonZero", above), [1, 0])
    return call.op("GatherND", _distances(call, x, x, order, None), pairs)


def _scan(op: str, call: Call, x: Value, dim: int, *_: object) -> str:
    return call.op(op, call.wide(call.cast(x)), dim) if x.rank else x.name


converts("cumsum")(partial(_scan, "CumSum"))
converts("cumprod")(partial(_scan, "CumProd"))


@converts("logcumsumexp")
@along_an_axis
def _log_cumulative_sum(call: Call, x: Value, dim: int) -> str:
    return call.op("LogCumSumExp", x, axis=dim)


def _softmax(op: str, call: Call, x: Value, dim: int, _half_to_float: bool) -> str:
    return call.op(op, call.cast(x), axis=x.axis(dim))


converts("_softmax")(along_an_axis(partial(_softmax, "Softmax")))
converts("_log_softmax")(along_an_axis(partial(_softmax, "LogSoftmax")))


def _top(call: Call, x: Value, count: Size, dim: int, largest: bool, *_: object) -> list[str]:
    values = call.cast(x, widened(x.dtype))
    return call.ops("TopK", 2, values, [count], axis=x.axis(dim), largest=int(largest))


def _sort(call: Call, x: Value, dim: int, descending: bool) -> list[str]:
    return _top(call, x, call.size(x, x.axis(dim)), dim, descending)


converts("topk")(along_an_axis(_top))
converts("sort")(along_an_axis(_sort))
converts("sort.stable")(along_an_axis(lambda call, x, _stable, *rest: _sort(call, x, *rest)))
