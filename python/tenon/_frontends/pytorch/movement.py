"""Operators that rearrange elements."""

import itertools
from functools import partial
from typing import Any

import numpy as np
import torch

from tenon._frontends.pytorch.call import (
    END,
    Call,
    Operand,
    Size,
    Value,
    converts,
    fixed,
    refuse_if,
    same,
)

converts("permute permute_copy")(lambda call, x, dims: call.permute(x, [*map(x.axis, dims)]))
converts("unsqueeze")(lambda call, x, dim: call.unsqueeze(x, [dim]))
converts("select.int select_copy.int")(lambda call, x, dim, at: call.op("Gather", x, at, axis=dim))
converts("tril")(lambda call, x, diagonal: call.op("Trilu", x, diagonal, upper=0))
converts("triu")(lambda call, x, diagonal: call.op("Trilu", x, diagonal, upper=1))


@converts("view _unsafe_view view_copy")
def _view(call: Call, x: Value, shape: list[Size]) -> str:
    pairs = zip(call.result.shape, shape, strict=True)
    return call.reshape(x, [known if isinstance(known, int) else size for known, size in pairs])


@converts("expand")
def _expand(call: Call, x: Value, shape: list[Size], _implicit: bool) -> str:
    return call.op("Expand", x, [1 if size == -1 else size for size in shape])


@converts("squeeze.dim squeeze.dims")
def _squeeze(call: Call, x: Value, dims: int | list[int]) -> str:
    listed = [dims] if isinstance(dims, int) else dims
    axes = [x.axis(dim) for dim in listed] if x.rank else []
    for axis in axes:
        if not isinstance(x.shape[axis], int) and not same(x.shape[axis], 1):
            stays = call.op("Not", call.op("Equal", call.size(x, axis), 1))
            call.writer.require(stays, f"axis {axis} has size 1, so squeeze would change the rank")
    return call.squeeze(x, [axis for axis in axes if same(x.shape[axis], 1)])


@converts("cat")
def _concatenate(call: Call, parts: list[Value], dim: int) -> str:
    # PyTorch lets an empty vector be concatenated with tensors of any rank.
    kept = [call.cast(part) for part in parts if part.rank == call.result.dim()]
    return call.op("Concat", *kept, axis=dim)


@converts("slice.Tensor slice_copy.Tensor")
def take_slice(
    call: Call, x: Value | str, dim: int, start: Size | None, end: Size | None, step: Size = 1
) -> str:
    return call.op("Slice", x, [start or 0], [END if end is None else end], [dim], [step])


@converts("split_with_sizes")
def _split(call: Call, x: Value, sizes: list[Size], dim: int) -> list[str]:
    return call.ops("Split", len(sizes), x, sizes, axis=dim)


@converts("flip")
def _flip(call: Call, x: Value, dims: list[int]) -> str:
    if not dims or not x.rank:
        return x.name
    count = len(dims)
    return call.op("Slice", x, [-1] * count, [-END] * count, dims, [-1] * count)


@converts("repeat")
def _repeat(call: Call, x: Value, counts: list[Size]) -> str:
    return call.op("Tile", call.unsqueeze(x, range(len(counts) - x.rank)), counts)


@converts("constant_pad_nd")
def _pad_with(call: Call, x: Value, pads: list[Size], value: Operand) -> str:
    return _pad("constant", call, x, pads, call.cast(value))


def _pad(mode: str, call: Call, x: Value, pads: list[Size], value: str | None = None) -> str:
    """PyTorch lists the pads as (before, after) pairs, starting from the last axis."""
    crops = [min(each, 0) if isinstance(each, int) else 0 for each in pads]
    if mode != "constant" and any(crops):
        # One side may repeat elements that the other side crops, so cropping comes last.
        grown = _pad(mode, call, x, [0 if n else each for n, each in zip(crops, pads, strict=True)])
        return _pad("constant", call, Value(grown, x.meta), [*crops])
    others = [0] * (x.rank - len(pads) // 2)
    widths = [*others, *pads[::2][::-1], *others, *pads[1::2][::-1]]
    return call.op("Pad", x, widths, value, mode=mode)


for rank in (1, 2, 3):
    converts(f"reflection_pad{rank}d")(partial(_pad, "reflect"))
    converts(f"replication_pad{rank}d")(partial(_pad, "edge"))


def _triangle_places(upper: int, call: Call, rows: Size, columns: Size, *options: Any) -> str:
    ones = call.op("Expand", 1, [rows, columns])
    return call.op("NonZero", call.op("Trilu", ones, options[0], upper=upper))


converts("tril_indices")(partial(_triangle_places, 0))
converts("triu_indices")(partial(_triangle_places, 1))


def _diagonal_in(call: Call, x: Value, offset: int, axes: list[int]) -> tuple[list[int], str, str]:
    """Returns a permutation that puts `axes` last, `x` with those merged, and diagonal indices."""
    others = [axis for axis in range(x.rank) if axis not in axes]
    rows, columns = (call.size(x, axis) for axis in axes)
    top, left = max(-offset, 0), max(offset, 0)
    length = call.op("Min", call.op("Sub", rows, top), call.op("Sub", columns, left))
    steps = call.op("Mul", call.range(length), call.op("Add", columns, 1))
    places = call.op("Add", steps, call.op("Add", call.op("Mul", columns, top), left))
    shape = [*(call.size(x, axis) for axis in others), call.count(x, axes)]
    return others + axes, call.reshape(call.permute(x, others + axes), shape), places


@converts("diagonal diagonal_copy")
def _diagonal(call: Call, x: Value, offset: int, first: int, second: int) -> str:
    _, flat, places = _diagonal_in(call, x, offset, [x.axis(first), x.axis(second)])
    return call.op("Gather", flat, places, axis=-1)


@converts("diagonal_scatter")
def _diagonal_scatter(call: Call, x: Value, source: Value, offset: int, *dims: int) -> str:
    order, flat, places = _diagonal_in(call, x, offset, [x.axis(dim) for dim in dims])
    places = call.op("Expand", places, call.sizes(source))
    written = call.op("ScatterElements", flat, places, call.cast(source), axis=-1)
    split = call.reshape(written, [call.size(x, axis) for axis in order])
    return call.permute(split, [order.index(axis) for axis in range(x.rank)])


@converts("unfold unfold_copy")
def _unfold(call: Call, x: Value, dim: int, size: Size, step: Size) -> str:
    axis = x.axis(dim)
    limit = call.op("Add", call.op("Sub", call.size(x, axis), size), 1)
    starts = call.unsqueeze(call.op("Range", 0, limit, step), [1])
    windows = call.op("Gather", x, call.op("Add", starts, call.range(size)), axis=axis)
    return call.permute(windows, [*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1])


def _reads_in_place(source: Any, view: Any) -> bool:
    """PyTorch marks a tensor as channels-last by changing the strides of its axes of size 1."""
    if source.dim() != view.dim() or not same(source.storage_offset(), view.storage_offset()):
        return False
    axes = zip(source.shape, view.shape, source.stride(), view.stride(), strict=True)
    return all(same(n, m) and (same(n, 1) or same(old, new)) for n, m, old, new in axes)


def _strided_places(
    call: Call, x: Value, shape: list[Size], strides: list[Size], offset: Size | None
) -> tuple[list[int], str]:
    """The order of the axes in the traced tensor's memory, and the view's places in that memory."""
    traced = x.meta.stride()
    numbers = [*shape, *strides, offset or 0, *x.shape, *traced, x.meta.storage_offset()]
    refuse_if(not all(isinstance(each, int) for each in numbers), "a symbolic size")
    order = sorted(range(x.rank), key=lambda axis: -traced[axis])
    spanned = [axis for axis in order if x.shape[axis] != 1]
    steps = itertools.accumulate((x.shape[axis] for axis in spanned[::-1]), int.__mul__, initial=1)
    dense = all(traced[axis] == step for axis, step in zip(spanned[::-1], steps, strict=False))
    refuse_if(not dense or x.meta.storage_offset(), "a view of part of a tensor")
    places = np.full(fixed(shape), offset or 0, np.int64)
    for axis, stride in enumerate(strides):
        places += np.indices(places.shape, sparse=True)[axis] * np.array(stride)
    refuse_if(places.max(initial=-1) >= x.meta.numel(), "reading beyond a view")
    return order, call.writer.constant(places)


@converts("as_strided as_strided_copy")
def _as_strided(call: Call, x: Value, *view: Any) -> str:
    if _reads_in_place(x.meta, call.result):
        return x.name
    order, places = _strided_places(call, x, *view)
    return call.op("Gather", call.reshape(call.permute(x, order), [-1]), places)


@converts("as_strided_scatter")
def _as_strided_scatter(call: Call, x: Value, source: Value, *view: Any) -> str:
    order, places = _strided_places(call, x, *view)
    operands = (
        call.reshape(each, [-1]) for each in (call.permute(x, order), places, call.cast(source))
    )
    written = call.reshape(call.op("ScatterElements", *operands), [x.shape[n] for n in order])
    return call.permute(written, [order.index(axis) for axis in range(x.rank)])


@converts("resize")
def _resize(call: Call, x: Value, shape: list[Size], layout: object) -> str:
    is_plain = x.meta.is_contiguous() and layout in (None, torch.contiguous_format)
    refuse_if(not is_plain, "resizing a tensor that is not contiguous")
    count = call.result.numel()
    refuse_if(not same(count, x.meta.numel()), "changing the number of elements (slice or pad)")
    return call.reshape(x, shape)
