"""Operators that make tensors, or copy them."""

from functools import partial

import torch

from tenon._frontends.pytorch.call import Operand, Site, Size, Value, converts, refuse_if


@converts("clone alias _to_copy lift_fresh_copy")
def _copy(site: Site, x: Value, *_: object) -> str:
    if not x.dtype.is_floating_point or site.dtype.is_floating_point or site.dtype == torch.bool:
        return x.name
    # PyTorch wraps a float into a narrow integer, where a direct cast would saturate.
    return site.cast(x, torch.int64) if site.dtype.itemsize < 4 else x.name


@converts("copy")
def _copy_into(site: Site, x: Value, source: Operand, *_: object) -> str:
    extra = source.rank - x.rank if isinstance(source, Value) else 0
    return site.op("Expand", site.squeeze(site.cast(source), range(extra)), site.sizes(x))


@converts("view.dtype")
def _reinterpret(site: Site, x: Value, dtype: torch.dtype) -> str:
    refuse_if(dtype != x.dtype, "viewing a tensor as another type")
    return x.name


@converts("full")
def _full(site: Site, shape: list[Size], value: Operand, *_: object) -> str:
    return site.op("Expand", site.cast(value), shape)


@converts("full_like fill.Scalar fill.Tensor")
def _full_like(site: Site, x: Value, value: Operand, *_: object) -> str:
    return site.op("Expand", site.cast(value), site.sizes(x))


@converts("empty.memory_format empty_strided empty_permuted")
def _empty(site: Site, shape: list[Size], *_: object) -> str:
    return _full(site, shape, 0)


@converts("scalar_tensor")
def _scalar(site: Site, value: Operand, *_: object) -> str:
    return site.cast(value)


@converts("arange.start_step")
def _arange(site: Site, start: Operand, end: Operand, step: Operand, *_: object) -> str:
    bounds = (start, end, step)
    if all(
        each.dtype == torch.int64 if isinstance(each, Value) else isinstance(each, int)
        for each in bounds
    ):
        return site.op("Range", *(site.cast(each, torch.int64) for each in bounds))
    refuse_if(not site.dtype.is_floating_point, "a range of integers with fractional bounds")
    first, last, stride = (site.cast(each, torch.float64) for each in bounds)
    count = site.op("Ceil", site.op("Div", site.op("Sub", last, first), stride))
    steps = site.cast(site.range(site.cast(count, torch.int64)), torch.float64)
    return site.op("Add", first, site.op("Mul", steps, stride))


def _random(op: str, site: Site, shape: Value | list[Size], *_: object) -> str:
    refuse_if(site.dtype.itemsize < 4, "a random number of fewer than 32 bits")
    sizes = site.sizes(shape) if isinstance(shape, Value) else shape
    return site.op(op, site.op("Expand", site.cast(0), sizes))


@converts("randperm")
def _permutation(site: Site, count: Size, *_: object) -> str:
    keys = site.op("RandomUniformLike", site.op("Expand", site.cast(0, torch.float64), [count]))
    return site.ops("TopK", 2, keys, [count])[1]


converts("rand rand_like")(partial(_random, "RandomUniformLike"))
converts("randn randn_like")(partial(_random, "RandomNormalLike"))
