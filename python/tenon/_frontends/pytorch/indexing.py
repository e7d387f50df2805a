"""Operators that read or write at places given by tensors."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tenon._frontends.pytorch.call import (
    Operand,
    Site,
    Size,
    Value,
    along_an_axis,
    converts,
    refuse_if,
)
from tenon._frontends.pytorch.elementwise import promoted
from tenon._frontends.pytorch.movement import take_slice

_REDUCTIONS = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


def checked_decompositions(usual: Mapping[object, Callable[..., Any]]) -> dict[object, Any]:
    """For operators whose `usual` decompositions accept an index that they themselves reject."""
    aten = torch.ops.aten

    def checked(indices: Any, size: Any) -> Any:
        places = torch.arange(size, dtype=indices.dtype, device=indices.device)
        return aten.embedding(places.unsqueeze(1), indices).squeeze(-1)

    def update(operator: Any, x: Any, dim: int, indices: Any, *rest: Any, **named: Any) -> Any:
        places = checked(indices, x.shape[dim] if x.dim() else 1)
        return usual[operator](x, dim, places, *rest, **named)

    def one_hot(indices: Any, count: Any = -1) -> Any:
        count = indices.max().item() + 1 if isinstance(count, int) and count == -1 else count
        return usual[aten.one_hot.default](checked(indices, count), count)

    def fill(operator: Any, x: Any, dim: int, indices: Any, value: Any) -> Any:
        """It takes a negative index, but is decomposed into `index_copy`."""
        size = x.shape[dim] if x.dim() else 1
        return usual[operator](x, dim, torch.where(indices < 0, indices + size, indices), value)

    fills = [aten.index_fill.int_Scalar, aten.index_fill.int_Tensor]
    updates = [aten.index_add.default, aten.index_copy.default]
    return {
        aten.one_hot.default: one_hot,
        **{each: functools.partial(update, each) for each in updates},
        **{each: functools.partial(fill, each) for each in fills},
    }


@converts("embedding")
def _embedding(site: Site, table: Value, indices: Value, *_: object) -> str:
    return site.op("Gather", table, site.not_negative(indices))


def _runs(site: Site, starts: Value | str, total: Size) -> str:
    """For each of `total` places, how many of the `starts` are at or before it."""
    marks = site.op("Expand", 0, [site.op("Add", total, 1)])
    places = site.cast(starts, torch.int64)
    ones = site.op("Expand", 1, site.op("Shape", places))
    counts = site.op("CumSum", site.op("ScatterElements", marks, places, ones, reduction="add"), 0)
    return take_slice(site, counts, 0, 0, total)


@converts("repeat_interleave.Tensor")
def _repeat_positions(site: Site, counts: Value, _total: Size | None) -> str:
    wide = site.cast(counts, torch.int64)
    least = site.op("ReduceMin", wide, keepdims=0)
    site.writer.require(site.op("GreaterOrEqual", least, 0), "a count of repeats is negative")
    return _runs(site, site.op("CumSum", wide, 0), site.op("ReduceSum", wide, keepdims=0))


@converts("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    site: Site, table: Value, indices: Value, offsets: Value, *options: Any
) -> list[str]:
    _, mode, _, weights, last_is_end, padding = options
    summing, largest = mode == 0, mode == 2
    # Ignored rows go to one more bag, which is then dropped.
    bags = site.op("Sub", site.size(offsets, 0), int(last_is_end))
    owners = site.op("Sub", _runs(site, offsets, site.size(indices, 0)), 1)
    padded = site.op("Equal", site.cast(indices, torch.int64), padding)
    owners = site.unsqueeze(site.op("Where", padded, bags, owners), [1])

    def pooled(rows: str, start: float, reduction: str) -> str:
        shape = site.op(
            "Concat", [site.op("Add", bags, 1)], site.op("Shape", rows, start=1), axis=0
        )
        empty = site.op("Expand", site.wide(start), shape)
        return take_slice(
            site, site.op("ScatterND", empty, owners, rows, reduction=reduction), 0, 0, bags
        )

    rows = site.wide(_embedding(site, table, indices))
    rows = site.compute("Mul", rows, site.unsqueeze(weights, [1])) if weights else rows
    result = pooled(rows, -math.inf, "max") if largest else pooled(rows, 0, "add")
    if summing:
        return [result]
    counts = pooled(site.op("Expand", site.wide(1), [site.size(indices, 0), 1]), 0, "add")
    result = result if largest else site.op("Div", result, counts)
    return [site.op("Where", site.compute("Equal", counts, 0), site.wide(0), result)]


@converts("index_select")
@along_an_axis
def _index_select(site: Site, x: Value, dim: int, indices: Value) -> str:
    return site.op("Gather", x, site.not_negative(indices), axis=x.axis(dim))


@converts("gather")
@along_an_axis
def _gather(site: Site, x: Value, dim: int, indices: Value, _sparse: bool) -> str:
    site.not_negative(indices)
    return site.op("GatherElements", x, site.cast(indices, torch.int64), axis=x.axis(dim))


@converts("nonzero")
def _nonzero(site: Site, x: Value) -> str:
    refuse_if(x.rank == 0, "a tensor of rank 0")
    return site.permute(site.op("NonZero", x), [1, 0])


class _Places:
    """The tensors of an advanced index, with each mask as the positions where it is true."""

    def __init__(self, site: Site, x: Value, indices: Sequence[Value | None]) -> None:
        self._site = site
        self.by_axis: dict[int, str] = {}
        self.rank = axis = 0
        for index in indices:
            if index is None:
                axis += 1
            elif index.dtype in (torch.bool, torch.uint8):
                refuse_if(index.rank == 0, "a mask of rank 0")
                found = site.op("NonZero", index)
                for row in range(index.rank):
                    self.by_axis[axis + row] = site.op("Gather", found, row)
                axis, self.rank = axis + index.rank, max(self.rank, 1)
            else:
                self.by_axis[axis] = site.cast(index, torch.int64)
                axis, self.rank = axis + 1, max(self.rank, index.rank)
        axes = list(self.by_axis)
        self.others = [each for each in range(x.rank) if each not in axes]
        # Brings the indexed axes to the front.
        self.order = axes + self.others
        # Takes a result with the index's axes in front to PyTorch's, where adjacent axes stay put.
        before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        rest = range(self.rank, self.rank + len(self.others))
        self.layout = [*rest[:before], *range(self.rank), *rest[before:]]

    def shape(self) -> str:
        site = self._site
        return site.op(
            "Shape", functools.reduce(lambda x, y: site.op("Add", x, y), self.by_axis.values())
        )

    def stacked(self) -> str:
        site, shape = self._site, self.shape()
        columns = [site.op("Expand", each, shape) for each in self.by_axis.values()]
        return site.op("Concat", *(site.unsqueeze(each, [-1]) for each in columns), axis=-1)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@converts("index.Tensor _unsafe_index.Tensor")
def _index(site: Site, x: Value, indices: list[Value | None]) -> str:
    places = _Places(site, x, indices)
    if len(places.by_axis) == 1:
        [(axis, index)] = places.by_axis.items()
        return site.op("Gather", x, index, axis=axis)
    gathered = site.op("GatherND", site.permute(x, places.order), places.stacked())
    return site.permute(gathered, places.layout)


@converts("index_put _unsafe_index_put")
def _index_put(
    site: Site, x: Value, indices: list[Value | None], values: Value, accumulate: bool
) -> str:
    mask = indices[0] if len(indices) == 1 else None
    if mask and mask.dtype == torch.bool and values.rank == 0 and not accumulate:
        spread = site.unsqueeze(mask, range(mask.rank, x.rank))
        return site.op("Where", spread, site.cast(values), x)
    places = _Places(site, x, indices)
    extra = values.rank - len(places.layout)
    updates = site.unsqueeze(site.squeeze(site.cast(values), range(extra)), range(-extra))
    shape = site.op(
        "Concat", places.shape(), [site.size(x, each) for each in places.others], axis=0
    )
    updates = site.op("Expand", site.permute(updates, _inverse(places.layout)), shape)
    reduction = "add" if accumulate else "none"
    front = site.permute(x, places.order)
    result = site.op("ScatterND", front, places.stacked(), updates, reduction=reduction)
    return site.permute(result, _inverse(places.order))


def _updates(site: Site, indices: Value, source: Operand) -> str:
    """A source may be a number, or larger than the indices."""
    if isinstance(source, Value) and source.rank:
        return site.op("Slice", source, [0] * indices.rank, site.sizes(indices))
    return site.op("Expand", site.cast(source), site.sizes(indices))


def _scatter(
    site: Site, x: Value, dim: int, indices: Value, source: Operand, reduce: str | None = None
) -> str:
    reduction = _REDUCTIONS[reduce] if reduce else "none"
    places, updates = site.not_negative(indices), _updates(site, indices, source)
    return site.op("ScatterElements", x, places, updates, axis=x.axis(dim), reduction=reduction)


converts("scatter.src scatter.value scatter.reduce scatter.value_reduce")(along_an_axis(_scatter))
converts("scatter_add")(along_an_axis(functools.partial(_scatter, reduce="sum")))


@converts("scatter_reduce.two")
@along_an_axis
def _scatter_reduce(
    site: Site, x: Value, dim: int, indices: Value, source: Value, reduce: str, include_self: bool
) -> str:
    refuse_if(reduce == "mean" and not x.dtype.is_floating_point, "a mean of integers")

    def start_from(tensor: str) -> Value:
        if include_self:
            return Value(tensor, x.meta)
        # Any one of the updates leaves a maximum or a minimum as it is.
        neutral = {"sum": 0, "mean": 0, "prod": 1}.get(reduce, source)
        return Value(_scatter(site, Value(tensor, x.meta), dim, indices, neutral), x.meta)

    result = _scatter(site, start_from(x.name), dim, indices, source, reduce)
    if reduce != "mean":
        return result
    ones = site.op("Expand", site.cast(1), site.sizes(x))
    return site.op("Div", result, _scatter(site, start_from(ones), dim, indices, 1, "sum"))


@converts("slice_scatter")
def _slice_scatter(
    site: Site, x: Value, source: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> str:
    axis = x.axis(dim)
    if step == 1:
        head = take_slice(site, x, axis, 0, start or 0)
        skipped = site.op("Gather", site.op("Shape", head), axis)
        tail = take_slice(site, x, axis, site.op("Add", skipped, site.size(source, axis)), None)
        return site.op("Concat", head, site.cast(source), tail, axis=axis)
    places = take_slice(site, site.range(site.size(x, axis)), 0, start, end, step)
    places = site.unsqueeze(places, [each for each in range(x.rank) if each != axis])
    places = site.op("Expand", places, site.sizes(source))
    return site.op("ScatterElements", x, places, site.cast(source), axis=axis)


@converts("masked_select")
def _masked_select(site: Site, x: Value, mask: Value) -> str:
    shape = site.op("Shape", site.op("Where", mask, x, x))
    return site.op(
        "Compress", *(site.reshape(site.op("Expand", each, shape), [-1]) for each in (x, mask))
    )


@converts("bucketize.Tensor")
def _bucketize(site: Site, x: Value, edges: Value, _narrow: bool, right: bool) -> str:
    """Counts the edges that are passed. NaN passes all."""
    dtype = promoted(x, edges)
    column = site.unsqueeze(site.cast(x, dtype), [-1])
    row = site.unsqueeze(site.cast(edges, dtype), [-2] if edges.rank > 1 else [])
    short = site.op("Less" if right else "LessOrEqual", column, row)
    return site.op("ReduceSum", site.cast(site.op("Not", short)), [-1], keepdims=0)


@converts("searchsorted.Tensor")
def _search_sorted(site: Site, edges: Value, x: Value, *options: Any) -> str:
    narrow, right, side, _order = options
    return _bucketize(site, x, edges, narrow, right or side == "right")


@converts("masked_scatter")
def _masked_scatter(site: Site, x: Value, mask: Value, source: Value) -> str:
    shape = site.op("Shape", site.op("Where", mask, x, x))
    places = site.permute(site.op("NonZero", site.op("Expand", mask, shape)), [1, 0])
    count = site.op("Gather", site.op("Shape", places), 0)
    updates = take_slice(site, site.reshape(source, [-1]), 0, 0, count)
    return site.op("ScatterND", site.op("Expand", x, shape), places, updates)
