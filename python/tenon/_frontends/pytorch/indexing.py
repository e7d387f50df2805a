"""Operators that read or write at indices given by tensors."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tenon._frontends.pytorch.call import (
    Call,
    Operand,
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
    """Adds bounds checks where the `usual` decomposition accepts an index that PyTorch rejects."""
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
        """`index_fill` accepts negative indices, but decomposes into `index_copy`, which fails."""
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
def _embedding(call: Call, table: Value, indices: Value, *_: object) -> str:
    return call.op("Gather", table, call.not_negative(indices))


def segment_ids(call: Call, starts: Value | str, total: Size) -> str:
    """For each index below `total`, how many of the `starts` are at or before it."""
    marks = call.op("Expand", 0, [call.op("Add", total, 1)])
    places = call.cast(starts, torch.int64)
    ones = call.op("Expand", 1, call.op("Shape", places))
    counts = call.op("CumSum", call.op("ScatterElements", marks, places, ones, reduction="add"), 0)
    return take_slice(call, counts, 0, 0, total)


@converts("repeat_interleave.Tensor")
def _repeat_positions(call: Call, counts: Value, _total: Size | None) -> str:
    wide = call.cast(counts, torch.int64)
    least = call.op("ReduceMin", wide, keepdims=0)
    call.writer.require(call.op("GreaterOrEqual", least, 0), "a count of repeats is negative")
    return segment_ids(call, call.op("CumSum", wide, 0), call.op("ReduceSum", wide, keepdims=0))


@converts("index_select")
@along_an_axis
def _index_select(call: Call, x: Value, dim: int, indices: Value) -> str:
    return call.op("Gather", x, call.not_negative(indices), axis=x.axis(dim))


@converts("gather")
@along_an_axis
def _gather(call: Call, x: Value, dim: int, indices: Value, _sparse: bool) -> str:
    call.not_negative(indices)
    return call.op("GatherElements", x, call.cast(indices, torch.int64), axis=x.axis(dim))


@converts("nonzero")
def _nonzero(call: Call, x: Value) -> str:
    found = call.permute(call.op("NonZero", call.as_vector(x)), [1, 0])
    return found if x.rank else take_slice(call, found, 1, 0, 0)


@converts("nonzero_static")
def _nonzero_padded(call: Call, x: Value, count: Size, fill: Operand) -> str:
    filler = call.op("Expand", call.cast(fill), [count, x.rank])
    rows = call.op("Concat", _nonzero(call, x), filler, axis=0)
    return call.op("Gather", rows, call.range(count))


class _Places:
    """The tensors of an advanced index, with each mask as the positions where it is true."""

    def __init__(
        self, call: Call, x: Value, indices: Sequence[Value | None], spell_leading: bool = False
    ) -> None:
        self._call = call
        self.by_axis: dict[int, str] = {}
        self.rank = axis = 0
        for index in indices:
            if index is None:
                axis += 1
            elif index.dtype in (torch.bool, torch.uint8):
                refuse_if(index.rank == 0, "a mask of rank 0")
                found = call.op("NonZero", index)
                for row in range(index.rank):
                    self.by_axis[axis + row] = call.op("Gather", found, row)
                axis, self.rank = axis + index.rank, max(self.rank, 1)
            else:
                self.by_axis[axis] = call.cast(index, torch.int64)
                axis, self.rank = axis + 1, max(self.rank, index.rank)
        first, last = min(self.by_axis), max(self.by_axis)
        if spell_leading and last - first == len(self.by_axis) - 1 and last < x.rank - 1:
            # The rows of `x[:, :, i]` are found where they lie, with no transpose of `x`.
            for each in reversed(range(first)):
                positions = call.unsqueeze(call.range(call.size(x, each)), range(-self.rank, 0))
                self.by_axis, self.rank = {each: positions, **self.by_axis}, self.rank + 1
        axes = list(self.by_axis)
        self.others = [each for each in range(x.rank) if each not in axes]
        # The permutation that brings the indexed axes to the front.
        self.order = axes + self.others
        # The permutation from a result with the index's axes first to PyTorch's order of axes.
        before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        rest = range(self.rank, self.rank + len(self.others))
        self.layout = [*rest[:before], *range(self.rank), *rest[before:]]

    def shape(self) -> str:
        call = self._call
        return call.op(
            "Shape", functools.reduce(lambda x, y: call.op("Add", x, y), self.by_axis.values())
        )

    def stacked(self) -> str:
        call, shape = self._call, self.shape()
        columns = [call.op("Expand", each, shape) for each in self.by_axis.values()]
        return call.op("Concat", *(call.unsqueeze(each, [-1]) for each in columns), axis=-1)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@converts("index.Tensor _unsafe_index.Tensor")
def _index(call: Call, x: Value, indices: list[Value | None]) -> str:
    places = _Places(call, x, indices)
    if len(places.by_axis) == 1:
        [(axis, index)] = places.by_axis.items()
        return call.op("Gather", x, index, axis=axis)
    gathered = call.op("GatherND", call.permute(x, places.order), places.stacked())
    return call.permute(gathered, places.layout)


@converts("index_put _unsafe_index_put")
def _index_put(
    call: Call, x: Value, indices: list[Value | None], values: Value, accumulate: bool
) -> str:
    mask = indices[0] if len(indices) == 1 else None
    if mask and mask.dtype == torch.bool and values.rank == 0 and not accumulate:
        spread = call.unsqueeze(mask, range(mask.rank, x.rank))
        return call.op("Where", spread, call.cast(values), x)
    places = _Places(call, x, indices, spell_leading=True)
    extra = values.rank - len(places.layout)
    updates = call.unsqueeze(call.squeeze(call.cast(values), range(extra)), range(-extra))
    shape = call.op(
        "Concat", places.shape(), [call.size(x, each) for each in places.others], axis=0
    )
    updates = call.op("Expand", call.permute(updates, _inverse(places.layout)), shape)
    reduction = "add" if accumulate else "none"
    front = call.permute(x, places.order)
    result = call.op("ScatterND", front, places.stacked(), updates, reduction=reduction)
    return call.permute(result, _inverse(places.order))


def _updates(call: Call, indices: Value, source: Operand) -> str:
    """Gives the source the indices' shape. It may be a number, or larger than the indices."""
    if isinstance(source, Value) and source.rank:
        return call.op("Slice", source, [0] * indices.rank, call.sizes(indices))
    return call.op("Expand", call.cast(source), call.sizes(indices))


def _scatter(
    call: Call, x: Value, dim: int, indices: Value, source: Operand, reduce: str | None = None
) -> str:
    reduction = _REDUCTIONS[reduce] if reduce else "none"
    places, updates = call.not_negative(indices), _updates(call, indices, source)
    return call.op("ScatterElements", x, places, updates, axis=x.axis(dim), reduction=reduction)


converts("scatter.src scatter.value scatter.reduce scatter.value_reduce")(along_an_axis(_scatter))
converts("scatter_add")(along_an_axis(functools.partial(_scatter, reduce="sum")))


@converts("scatter_reduce.two")
@along_an_axis
def _scatter_reduce(
    call: Call, x: Value, dim: int, indices: Value, source: Value, reduce: str, include_self: bool
) -> str:
    refuse_if(reduce == "mean" and not x.dtype.is_floating_point, "a mean of integers")

    def start_from(tensor: str) -> Value:
        if include_self:
            return Value(tensor, x.meta)
        # For a maximum or a minimum, any one of the updates serves as the initial value.
        neutral = {"sum": 0, "mean": 0, "prod": 1}.get(reduce, source)
        return Value(_scatter(call, Value(tensor, x.meta), dim, indices, neutral), x.meta)

    result = _scatter(call, start_from(x.name), dim, indices, source, reduce)
    if reduce != "mean":
        return result
    ones = call.op("Expand", call.cast(1), call.sizes(x))
    return call.op("Div", result, _scatter(call, start_from(ones), dim, indices, 1, "sum"))


@converts("slice_scatter")
def _slice_scatter(
    call: Call, x: Value, source: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> str:
    axis = x.axis(dim)
    if step == 1:
        head = take_slice(call, x, axis, 0, start or 0)
        skipped = call.op("Gather", call.op("Shape", head), axis)
        tail = take_slice(call, x, axis, call.op("Add", skipped, call.size(source, axis)), None)
        return call.op("Concat", head, call.cast(source), tail, axis=axis)
    places = take_slice(call, call.range(call.size(x, axis)), 0, start, end, step)
    places = call.unsqueeze(places, [each for each in range(x.rank) if each != axis])
    places = call.op("Expand", places, call.sizes(source))
    return call.op("ScatterElements", x, places, call.cast(source), axis=axis)


@converts("masked_select")
def _masked_select(call: Call, x: Value, mask: Value) -> str:
    shape = call.op("Shape", call.op("Where", mask, x, x))
    return call.op(
        "Compress", *(call.reshape(call.op("Expand", each, shape), [-1]) for each in (x, mask))
    )


@converts("bucketize.Tensor")
def _bucketize(call: Call, x: Value, edges: Value, _narrow: bool, right: bool) -> str:
    """Counts the bucket edges below each element. NaN is above them all."""
    dtype = promoted(x, edges)
    column = call.unsqueeze(call.cast(x, dtype), [-1])
    row = call.unsqueeze(call.cast(edges, dtype), [-2] if edges.rank > 1 else [])
    short = call.op("Less" if right else "LessOrEqual", column, row)
    return call.op("ReduceSum", call.cast(call.op("Not", short)), [-1], keepdims=0)


@converts("searchsorted.Tensor")
def _search_sorted(call: Call, edges: Value, x: Value, *options: Any) -> str:
    narrow, right, side, _order = options
    return _bucketize(call, x, edges, narrow, right or side == "right")


@converts("masked_scatter")
def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> str:
    shape = call.op("Shape", call.op("Where", mask, x, x))
    places = call.permute(call.op("NonZero", call.op("Expand", mask, shape)), [1, 0])
    count = call.op("Gather", call.op("Shape", places), 0)
    updates = take_slice(call, call.reshape(source, [-1]), 0, 0, count)
    return call.op("ScatterND", call.op("Expand", x, shape), places, updates)
