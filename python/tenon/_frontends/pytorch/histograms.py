"""Operators that count or reduce elements by the bin or segment that they fall in."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tenon._frontends.pytorch.call import (
    Call,
    Operand,
    Size,
    Value,
    converts,
    fixed,
    refuse_if,
    widened,
)
from tenon._frontends.pytorch.movement import take_slice
from tenon._frontends.pytorch.terms import Term, positions, term

# For each reduction of segments, ONNX's name and the initial value.
_SEGMENT_REDUCTIONS = {
    "sum": ("add", 0),
    "mean": ("add", 0),
    "prod": ("mul", 1),
    "max": ("max", -math.inf),
    "min": ("min", math.inf),
}


def _totals(call: Call, bins: Term, count: Size, weights: Value | None) -> Term:
    """Sums the weights by bin, or counts in int64. The bin `count` is for elements to leave out."""
    if weights:
        addends = term(call, weights, widened(call.dtype)).reshape([-1])
        refuse_if(call.writer.for_gradient, "the gradient of its weights")
    else:
        addends = term(call, 1).op("Expand", bins.op("Shape"))
    zeros = addends.like(0).op("Expand", [term(call, count) + 1])
    sums = zeros.op("ScatterElements", bins, addends, reduction="add")
    return Term(call, take_slice(call, sums, 0, 0, count))


@converts("bincount")
def _count_integers(call: Call, x: Value, weights: Value | None, least: Size) -> str:
    bins = term(call, call.not_negative(x), torch.int64)
    count = (bins.reduce("Max") + 1).at_least(term(call, least)).at_least(0)
    return _totals(call, bins, count, weights)


def _outer_edges(x: Term, given: Sequence[Operand] | None, margin: float) -> tuple[Term, Term]:
    """The given range, or else that of the vector. An empty one is widened by `margin`."""
    call = x.call
    if given:
        low, high = (Term(call, call.wide(each)) for each in given)
    else:
        x, has_elements = x.with_gradient_of(), x.size(0) > 0
        low = x.reduce("Min").where(has_elements, 0)
        high = x.reduce("Max").where(has_elements, 1)
    call.writer.require(abs(low) + abs(high) < math.inf, "the histogram's range is not finite")
    is_empty = low.equals(high)
    return low.unless(is_empty, low - margin), high.unless(is_empty, high + margin)


@converts("histc")
def _count_evenly(call: Call, operand: Value, count: Size, *limits: Operand) -> str:
    refuse_if(not call.dtype.is_floating_point, "a histogram of integers (use bincount)")
    least, most = fixed(limits)
    x, size = Term(call, call.wide(operand)).reshape([-1]), term(call, count)
    low, high = _outer_edges(x, None if least == most else limits, 1)
    bins = ((x - low) * call.wide(size) / (high - low)).to(torch.int64).at_most(size - 1)
    return _totals(call, bins.where((x >= low) & (x <= high), size), size, None)


def _even_edges(x: Term, count: Size, given: Sequence[Operand] | None) -> Term:
    """As `linspace`, which measures each edge from the nearer end."""
    call, size = x.call, term(x.call, count)
    low, high = _outer_edges(x, given, 0.5)
    steps, width = positions(call, size + 1), (high - low) / call.wide(size)
    from_low, from_high = low + width * call.wide(steps), high - width * call.wide(size - steps)
    return from_low.where(steps < (size + 1) / 2, from_high)


def _histogram(
    call: Call, columns: list[Term], edges: list[Term], weights: Value | None, density: bool
) -> Term:
    """The last bin of each axis includes its upper edge."""
    bins, total, inside = term(call, 0), term(call, 1), term(call, True, torch.bool)
    volumes = Term(call, call.wide(1))
    for x, edge in zip(columns, edges, strict=True):
        lower, upper = (
            Term(call, take_slice(call, edge, 0, *ends)) for ends in ((0, -1), (1, None))
        )
        below = (lower <= x.unsqueeze(1)).to(torch.int64).reduce("Sum", 1)
        inside = inside & (below > 0) & (x <= edge.op("Gather", -1))
        bins, total = bins * lower.size(0) + below - 1, total * lower.size(0)
        volumes = volumes.unsqueeze(-1) * (upper - lower)
    sums = _totals(call, bins.where(inside, total), total, weights).op("CastLike", volumes)
    sums = sums.reshape(volumes.op("Shape"))
    return sums / sums.reduce("Sum") / volumes if density else sums


@converts("histogram.bin_ct histogram.bins_tensor")
def _histogram_of_all(call: Call, operand: Value, bins: Any, *options: Any) -> list[str]:
    *given, weights, density = options
    x = Term(call, call.wide(operand)).reshape([-1])
    edges = _even_edges(x, bins, *given) if given else Term(call, call.wide(bins))
    return [_histogram(call, [x], [edges], weights, density), edges]


def _columns(call: Call, x: Value, count: int) -> list[Term]:
    points = Term(call, call.wide(x)).reshape([-1, count])
    return [points.op("Gather", column, axis=1) for column in range(count)]


@converts("_histogramdd_bin_edges")
def _edges_of_points(call: Call, x: Value, bins: list[int], limits: Any, *_: object) -> list[Any]:
    return [
        _even_edges(column, bins[n], limits and limits[2 * n : 2 * n + 2])
        for n, column in enumerate(_columns(call, x, len(bins)))
    ]


@converts("_histogramdd_from_bin_cts")
def _even_histogram(call: Call, x: Value, bins: list[int], limits: Any, *options: Any) -> str:
    edges = _edges_of_points(call, x, bins, limits)
    return _histogram(call, _columns(call, x, len(bins)), edges, *options)


@converts("_histogramdd_from_bin_tensors")
def _histogram_of_points(call: Call, x: Value, bins: list[Value], *options: Any) -> str:
    edges = [Term(call, call.wide(each)) for each in bins]
    return _histogram(call, _columns(call, x, len(bins)), edges, *options)


@converts("segment_reduce")
def _reduce_segments(call: Call, x: Value, kind: str, *options: Any) -> str:
    lengths, indices, offsets, dim, unsafe, initial = options
    refuse_if(indices, "indices (give lengths or offsets)")
    axis, kind = x.axis(dim), kind.removeprefix("a")
    length, trailing = term(call, call.size(x, axis)), range(axis + 1, x.rank)
    bounds = term(call, offsets or lengths, torch.int64)
    if not offsets:
        bounds = bounds.op("CumSum", axis).op("Pad", [1, 0], None, [axis])
        if not unsafe:
            covers = bounds.op("Gather", -1, axis=axis).equals(length)
            call.writer.require(covers, "the segments' lengths do not add up to the axis's size")
    sizes = Term(call, take_slice(call, bounds, axis, 1, None)) - take_slice(
        call, bounds, axis, 0, -1
    )
    call.writer.require(sizes >= 0, "a segment has a negative length")

    def filled(value: str, size: Term) -> Term:
        return Term(call, value).op("Expand", [*call.sizes(x)[:axis], size])

    # Elements before the first segment go to one more bin, and so do those after the last.
    ones = filled(term(call, 1), bounds.size(axis))
    marks = filled(term(call, 0), length + 1)
    marks = marks.op("ScatterElements", bounds, ones, axis=axis, reduction="add")
    bins = Term(call, take_slice(call, marks.op("CumSum", axis), axis, 0, length))
    bins = bins.unsqueeze(*trailing).op("Expand", call.sizes(x))
    reduction, neutral = _SEGMENT_REDUCTIONS[kind]
    start = filled(call.wide(neutral if initial is None else initial), bounds.size(axis) + 1)
    start = start.unsqueeze(*trailing).op("Expand", [1, *call.sizes(x)[axis + 1 :]])
    result = start.op("ScatterElements", bins, call.wide(x), axis=axis, reduction=reduction)
    result = Term(call, take_slice(call, result, axis, 1, -1))
    if kind != "mean":
        return result
    return result / call.wide(
        (sizes if initial is None else sizes.at_least(1)).unsqueeze(*trailing)
    )
