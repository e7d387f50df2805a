"""Operators that rearrange elements."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from tenon._frontends.pytorch.call import END, Operand, Site, Size, Value, converts, refuse_if, same


@converts("view _unsafe_view view_copy")
def _view(site: Site, x: Value, shape: list[Size]) -> str:
    pairs = zip(site.result.shape, shape, strict=True)
    return site.reshape(x, [known if isinstance(known, int) else size for known, size in pairs])


@converts("permute permute_copy")
def _permute(site: Site, x: Value, dims: list[int]) -> str:
    return site.permute(x, [x.axis(dim) for dim in dims])


@converts("expand")
def _expand(site: Site, x: Value, shape: list[Size], _implicit: bool) -> str:
    return site.op("Expand", x, [1 if size == -1 else size for size in shape])


@converts("unsqueeze")
def _unsqueeze(site: Site, x: Value, dim: int) -> str:
    return site.unsqueeze(x, [dim])


@converts("squeeze.dim squeeze.dims")
def _squeeze(site: Site, x: Value, dims: int | list[int]) -> str:
    listed = [dims] if isinstance(dims, int) else dims
    axes = [x.axis(dim) for dim in listed] if x.rank else []
    for axis in axes:
        if not isinstance(x.shape[axis], int) and not same(x.shape[axis], 1):
            stays = site.op("Not", site.op("Equal", site.size(x, axis), 1))
            site.writer.require(stays, f"axis {axis} has size 1, so squeeze would change the rank")
    return site.squeeze(x, [axis for axis in axes if same(x.shape[axis], 1)])


@converts("cat")
def _concatenate(site: Site, parts: list[Value], dim: int) -> str:
    # An empty vector joins tensors of any rank.
    kept = [site.cast(part) for part in parts if part.rank == site.result.dim()]
    return site.op("Concat", *kept, axis=dim)


@converts("slice.Tensor slice_copy.Tensor")
def take_slice(
    site: Site, x: Value | str, dim: int, start: Size | None, end: Size | None, step: Size = 1
) -> str:
    return site.op("Slice", x, [start or 0], [END if end is None else end], [dim], [step])


@converts("select.int select_copy.int")
def _select(site: Site, x: Value, dim: int, index: Size) -> str:
    return site.op("Gather", x, index, axis=dim)


@converts("split_with_sizes")
def _split(site: Site, x: Value, sizes: list[Size], dim: int) -> list[str]:
    return site.ops("Split", len(sizes), x, sizes, axis=dim)


@converts("flip")
def _flip(site: Site, x: Value, dims: list[int]) -> str:
    if not dims or not x.rank:
        return x.name
    count = len(dims)
    return site.op("Slice", x, [-1] * count, [-END] * count, dims, [-1] * count)


@converts("repeat")
def _repeat(site: Site, x: Value, counts: list[Size]) -> str:
    return site.op("Tile", site.unsqueeze(x, range(len(counts) - x.rank)), counts)


@converts("constant_pad_nd")
def _pad_with(site: Site, x: Value, pads: list[Size], value: Operand) -> str:
    return _pad("constant", site, x, pads, site.cast(value))


def _pad(mode: str, site: Site, x: Value, pads: list[Size], value: str | None = None) -> str:
    """PyTorch lists pairs, from the last axis back."""
    cropping = any(isinstance(each, int) and each < 0 for each in pads)
    refuse_if(cropping and mode == "reflect", "negative padding by reflection")
    others = [0] * (x.rank - len(pads) // 2)
    widths = [*others, *pads[::2][::-1], *others, *pads[1::2][::-1]]
    return site.op("Pad", x, widths, value, mode=mode)


for rank in (1, 2, 3):
    converts(f"reflection_pad{rank}d")(partial(_pad, "reflect"))
    converts(f"replication_pad{rank}d")(partial(_pad, "edge"))


def _triangle(upper: int, site: Site, x: Value, diagonal: Size) -> str:
    return site.op("Trilu", x, diagonal, upper=upper)


def _triangle_places(upper: int, site: Site, rows: Size, columns: Size, *options: Any) -> str:
    ones = site.op("Expand", 1, [rows, columns])
    return site.op("NonZero", site.op("Trilu", ones, options[0], upper=upper))


converts("tril_indices")(partial(_triangle_places, 0))
converts("triu_indices")(partial(_triangle_places, 1))
converts("tril")(partial(_triangle, 0))
converts("triu")(partial(_triangle, 1))


def _diagonal_in(site: Site, x: Value, offset: int, axes: list[int]) -> tuple[list[int], str, str]:
    """The order that puts two axes last, `x` with those merged, and the diagonal's places there."""
    others = [axis for axis in range(x.rank) if axis not in axes]
    rows, columns = (site.size(x, axis) for axis in axes)
    top, left = max(-offset, 0), max(offset, 0)
    length = site.op("Min", site.op("Sub", rows, top), site.op("Sub", columns, left))
    steps = site.op("Mul", site.range(length), site.op("Add", columns, 1))
    places = site.op("Add", steps, site.op("Add", site.op("Mul", columns, top), left))
    shape = [*(site.size(x, axis) for axis in others), site.count(x, axes)]
    return others + axes, site.reshape(site.permute(x, others + axes), shape), places


@converts("diagonal diagonal_copy")
def _diagonal(site: Site, x: Value, offset: int, first: int, second: int) -> str:
    _, flat, places = _diagonal_in(site, x, offset, [x.axis(first), x.axis(second)])
    return site.op("Gather", flat, places, axis=-1)


@converts("diagonal_scatter")
def _diagonal_scatter(site: Site, x: Value, source: Value, offset: int, *dims: int) -> str:
    order, flat, places = _diagonal_in(site, x, offset, [x.axis(dim) for dim in dims])
    places = site.op("Expand", places, site.sizes(source))
    written = site.op("ScatterElements", flat, places, site.cast(source), axis=-1)
    split = site.reshape(written, [site.size(x, axis) for axis in order])
    return site.permute(split, [order.index(axis) for axis in range(x.rank)])


@converts("unfold unfold_copy")
def _unfold(site: Site, x: Value, dim: int, size: Size, step: Size) -> str:
    axis = x.axis(dim)
    limit = site.op("Add", site.op("Sub", site.size(x, axis), size), 1)
    starts = site.unsqueeze(site.op("Range", 0, limit, step), [1])
    windows = site.op("Gather", x, site.op("Add", starts, site.range(size)), axis=axis)
    return site.permute(windows, [*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1])


def _reads_in_place(source: Any, view: Any) -> bool:
    """PyTorch marks a tensor as channels-last by changing the strides of its axes of size 1."""
    if source.dim() != view.dim() or not same(source.storage_offset(), view.storage_offset()):
        return False
    axes = zip(source.shape, view.shape, source.stride(), view.stride(), strict=True)
    return all(same(n, m) and (same(n, 1) or same(old, new)) for n, m, old, new in axes)


@converts("as_strided as_strided_copy")
def _as_strided(
    site: Site, x: Value, shape: list[Size], strides: list[Size], offset: Size | None
) -> str:
    """The strides are those of the memory that was traced, so it is laid out in that order."""
    if _reads_in_place(x.meta, site.result):
        return x.name
    traced = x.meta.stride()
    numbers = [*shape, *strides, offset or 0, *x.shape, *traced, x.meta.storage_offset()]
    refuse_if(not all(isinstance(each, int) for each in numbers), "a symbolic size")
    order = sorted(range(x.rank), key=lambda axis: -traced[axis])
    spanned = [axis for axis in order if x.shape[axis] != 1]
    steps = itertools.accumulate((x.shape[axis] for axis in spanned[::-1]), int.__mul__, initial=1)
    dense = all(traced[axis] == step for axis, step in zip(spanned[::-1], steps, strict=False))
    refuse_if(not dense or x.meta.storage_offset(), "a view of part of a tensor")
    places = np.full(site.result.shape, offset or 0, np.int64)
    for axis, stride in enumerate(strides):
        places += np.indices(places.shape, sparse=True)[axis] * np.array(stride)
    refuse_if(places.max(initial=-1) >= x.meta.numel(), "reading beyond a view")
    flat = site.reshape(site.permute(x, order), [-1])
    return site.op("Gather", flat, site.writer.constant(places))
