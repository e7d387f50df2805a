"""Reductions, scans and sorting."""

import math
from functools import partial
from typing import TypeAlias

import torch

from tenon._frontends.pytorch.call import (
    Operand,
    Site,
    Size,
    Value,
    along_an_axis,
    converts,
    fixed,
    widened,
)

Dims: TypeAlias = int | list[int] | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """None, and an empty list, mean all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [x.axis(dim) for dim in listed] if x.rank else []


def _reduce(
    op: str, site: Site, x: Value, dims: Dims = None, keep: bool = False, *_: object
) -> str:
    return site.op(op, site.wide(site.cast(x)), _axes(x, dims), keepdims=int(keep))


def _reduce_all(op: str, site: Site, x: Value, *_: object) -> str:
    return _reduce(op, site, x)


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
def _any(site: Site, x: Value, dims: Dims = None, keep: bool = False) -> str:
    truths = site.cast(x, torch.bool)
    if dims == []:
        return truths
    flags = site.cast(truths, torch.uint8)
    return site.op("ReduceMax", flags, _axes(x, dims), keepdims=int(keep))


def _position(op: str, site: Site, x: Value, dim: int | None, keep: bool) -> str:
    values = site.cast(x, widened(x.dtype))
    if dim is not None and x.rank:
        return site.op(op, values, axis=dim, keepdims=int(keep))
    return site.reshape(site.op(op, site.reshape(values, [-1])), [1] * site.first.dim())


def _extreme(kind: str, site: Site, x: Value, dim: int, keep: bool) -> list[str]:
    return [
        _reduce(f"Reduce{kind}", site, x, dim, keep),
        _position(f"Arg{kind}", site, x, dim, keep),
    ]


for kind in ("Max", "Min"):
    converts(f"arg{kind.lower()}")(partial(_position, f"Arg{kind}"))
    converts(f"{kind.lower()}.dim")(partial(_extreme, kind))


@converts("var_mean.correction")
def _variance_and_mean(
    site: Site, x: Value, dims: Dims, correction: Operand | None, keep: bool
) -> list[str]:
    axes, dtype = _axes(x, dims), widened(x.dtype)
    values = site.cast(x, dtype)
    mean = site.op("ReduceMean", values, axes)
    deviation = site.op("Sub", values, mean)
    total = site.op("ReduceSum", site.op("Mul", deviation, deviation), axes, keepdims=int(keep))
    lost = site.cast(1 if correction is None else correction, dtype)
    freedom = site.op("Sub", site.cast(site.count(x, axes), dtype), lost)
    variance = site.op("Div", total, site.op("Max", freedom, site.cast(0, dtype)))
    return [variance, mean if keep else site.squeeze(mean, axes)]


@converts("var.correction")
def _variance(site: Site, x: Value, dims: Dims, correction: Operand | None, keep: bool) -> str:
    return _variance_and_mean(site, x, dims, correction, keep)[0]


def _norm(site: Site, x: str, order: float, axes: list[int], keep: bool) -> str:
    reduce = partial(site.op, keepdims=int(keep))
    if order in (1, 2):
        return reduce(f"ReduceL{int(order)}", x, axes)
    sizes = site.op("Abs", x)
    if math.isinf(order):
        return reduce("ReduceMax" if order > 0 else "ReduceMin", sizes, axes)
    if order == 0:
        return reduce("ReduceSum", site.wide(site.cast(x, torch.bool)), axes)
    total = reduce("ReduceSum", site.compute("Pow", sizes, order), axes)
    return site.compute("Pow", total, 1 / order)


@converts("linalg_vector_norm")
def _vector_norm(site: Site, x: Value, order: float, dims: Dims, keep: bool, _dtype: object) -> str:
    return _norm(site, site.wide(x), fixed(order)[0], _axes(x, dims), keep)


@converts("_cdist_forward")
def _distances(site: Site, x: Value, y: Value, order: float, _mode: object) -> str:
    differences = site.compute("Sub", site.unsqueeze(x, [-2]), site.unsqueeze(y, [-3]))
    return _norm(site, differences, order, [-1], False)


@converts("_pdist_forward")
def _pairwise_distances(site: Site, x: Value, order: float) -> str:
    count = site.size(x, 0)
    above = site.op("Trilu", site.op("Expand", 1, [count, count]), 1)
    pairs = site.permute(site.op("NonZero", above), [1, 0])
    return site.op("GatherND", _distances(site, x, x, order, None), pairs)


def _scan(op: str, site: Site, x: Value, dim: int, *_: object) -> str:
    return site.op(op, site.wide(site.cast(x)), dim) if x.rank else x.name


converts("cumsum")(partial(_scan, "CumSum"))
converts("cumprod")(partial(_scan, "CumProd"))


@converts("logcumsumexp")
@along_an_axis
def _log_cumulative_sum(site: Site, x: Value, dim: int) -> str:
    return site.op("LogCumSumExp", x, axis=dim)


def _softmax(op: str, site: Site, x: Value, dim: int, _half_to_float: bool) -> str:
    return site.op(op, site.cast(x), axis=x.axis(dim))


converts("_softmax")(along_an_axis(partial(_softmax, "Softmax")))
converts("_log_softmax")(along_an_axis(partial(_softmax, "LogSoftmax")))


def _top(site: Site, x: Value, count: Size, dim: int, largest: bool, *_: object) -> list[str]:
    values = site.cast(x, widened(x.dtype))
    return site.ops("TopK", 2, values, [count], axis=x.axis(dim), largest=int(largest))


def _sort(site: Site, x: Value, dim: int, descending: bool) -> list[str]:
    return _top(site, x, site.size(x, x.axis(dim)), dim, descending)


converts("topk")(along_an_axis(_top))
converts("sort")(along_an_axis(_sort))


@converts("sort.stable")
@along_an_axis
def _sort_stably(site: Site, x: Value, _stable: object, dim: int, descending: bool) -> list[str]:
    return _sort(site, x, dim, descending)
