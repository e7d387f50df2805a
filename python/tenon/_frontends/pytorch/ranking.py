"""Order statistics, running extremes and distinct elements."""

import math
from functools import partial

import torch

from tenon._frontends.pytorch.call import (
    Call,
    Size,
    Value,
    along_an_axis,
    converts,
    refuse_if,
    widened,
)
from tenon._frontends.pytorch.terms import Term, iterate, positions, term


def _comparable(call: Call, x: Value) -> Term:
    return term(call, x, widened(x.dtype))


def _smallest(x: Term, count: Size, axis: int) -> list[Term]:
    """The first values in a stable sort, with NaN last, and their positions."""
    results = x.call.ops("TopK", 2, x, [count], axis=axis, largest=0)
    return [Term(x.call, each) for each in results]


def _picked(call: Call, x: Value, places: Term, axis: int, keep: bool) -> list[str]:
    results: list[str] = [term(call, x).op("GatherElements", places, axis=axis), places]
    return results if keep else [call.squeeze(each, [axis]) for each in results]


def _median_places(x: Term, axis: int, is_float: bool, skips_nan: bool) -> Term:
    """The position of the lower median, or of the first NaN unless those are skipped."""
    middle = (x.size(axis) - 1) / 2
    order = _smallest(x, middle + 1, axis)[1]
    if is_float and skips_nan:
        counts = (~x.op("IsNaN")).to(torch.int64).reduce("Sum", axis, keep=True)
        return order.op("GatherElements", ((counts - 1) / 2).where(counts > 0, middle), axis=axis)
    places = order.op("Gather", [middle], axis=axis)
    if not is_float:
        return places
    first = x.op("IsNaN").to(torch.int32).op("ArgMax", axis=axis)
    return places.unless(x.op("IsNaN").any(axis, keep=True), first)


def _median(skips_nan: bool, call: Call, x: Value, dim: int, keep: bool) -> list[str]:
    axis = x.axis(dim)
    places = _median_places(_comparable(call, x), axis, x.dtype.is_floating_point, skips_nan)
    return _picked(call, x, places, axis, keep)


def _median_of_all(skips_nan: bool, call: Call, x: Value) -> str:
    flat, is_float = _comparable(call, x).reshape([-1]), x.dtype.is_floating_point
    if is_float:
        # The median of no elements is NaN.
        flat = flat.op("Pad", [0, (1 - flat.size(0)).at_least(0)], flat.like(math.nan))
    result = flat.op("Gather", _median_places(flat, 0, is_float, skips_nan)).reshape([])
    if not is_float or not call.writer.for_gradient:
        return result
    # PyTorch shares the gradient among the elements that equal the median.
    is_tied = flat.equals(result) | (flat.op("IsNaN") & result.op("IsNaN"))
    ties = is_tied.op("CastLike", flat).reduce("Sum")
    return result.with_gradient_of(flat.where(is_tied, 0).reduce("Sum") / ties)


for name, skips_nan in (("median", False), ("nanmedian", True)):
    converts(name)(partial(_median_of_all, skips_nan))
    converts(f"{name}.dim")(along_an_axis(partial(_median, skips_nan)))


@converts("kthvalue")
@along_an_axis
def _kth_value(call: Call, x: Value, rank: Size, dim: int, keep: bool) -> list[str]:
    axis = x.axis(dim)
    order = _smallest(_comparable(call, x), rank, axis)[1]
    return _picked(call, x, order.op("Gather", [-1], axis=axis), axis, keep)


def _previous(x: Term, axis: int, distance: str | int = 1) -> Term:
    """Moves the elements along the axis, and repeats the first."""
    return x.op("Gather", (positions(x.call, x.size(axis)) - distance).at_least(0), axis=axis)


@converts("mode")
@along_an_axis
def _mode(call: Call, x: Value, dim: int, keep: bool) -> list[str]:
    """The smallest of the commonest values, and its last position."""
    axis = x.axis(dim)
    values, order = _smallest(_comparable(call, x), call.size(x, axis), axis)
    steps = positions(call, call.size(x, axis), x.rank - axis - 1)
    runs = (
        (~values.equals(_previous(values, axis)) & (steps > 0)).to(torch.int64).op("CumSum", axis)
    )
    zeros = term(call, 0).op("Expand", call.sizes(x))
    lengths = zeros.op("ScatterElements", runs, zeros + 1, axis=axis, reduction="add")
    longest = lengths.op("ArgMax", axis=axis)
    last = lengths.op("CumSum", axis).op("GatherElements", longest, axis=axis) - 1
    return _picked(call, x, order.op("GatherElements", last, axis=axis), axis, keep)


def _running_extreme(relation: str, call: Call, x: Value, dim: int) -> list[str]:
    """Hillis and Steele's scan. Of equal elements, and of NaNs, the later one wins."""
    axis = x.axis(dim)
    length, is_float = term(call, call.size(x, axis)), x.dtype.is_floating_point

    def step(distance: Term, values: Term, places: Term) -> list[Term]:
        earlier = _previous(values, axis, distance)
        stays = values.op(relation, earlier)
        stays = stays | values.op("IsNaN") if is_float else stays
        places = places.where(stays, _previous(places, axis, distance))
        return [distance * 2, values.where(stays, earlier), places]

    own = positions(call, length, x.rank - axis - 1).op("Expand", call.sizes(x))
    values = _comparable(call, x).with_gradient_of() if is_float else _comparable(call, x)
    places = iterate([term(call, 1), values, own], lambda distance, *_: distance < length, step)[2]
    return _picked(call, x, places, axis, True)


converts("cummax")(along_an_axis(partial(_running_extreme, "GreaterOrEqual")))
converts("cummin")(along_an_axis(partial(_running_extreme, "LessOrEqual")))


def _runs(x: Term, axis: int, rank: int) -> list[Term]:
    """Merges equal neighbours. Returns what is left, each slice's place in that, and the counts."""
    call, length = x.call, x.size(axis)
    differs = ~x.equals(_previous(x, axis))
    if rank > 1:
        differs = differs.any(*(each for each in range(rank) if each != axis))
    is_start = differs | positions(call, length).equals(0)
    starts = is_start.op("NonZero").op("Gather", 0)
    ends = starts.op("Concat", [length], axis=0).op("Gather", positions(call, starts.size(0)) + 1)
    inverse = is_start.to(torch.int64).op("CumSum", 0) - 1
    return [x.op("Gather", starts, axis=axis), inverse, ends - starts]


def _distinct(call: Call, x: Value, dim: int | None, sorts: bool, *wanted: bool) -> list[str]:
    """ONNX's Unique takes all NaNs as one value, where PyTorch keeps each."""
    unasked = any(not flag and position in call.used for position, flag in enumerate(wanted, 1))
    refuse_if(unasked, "reading a result that was not asked for")
    values, axis, rank = _comparable(call, x), 0, 1
    if dim is None:
        values = values.reshape([-1])
    else:
        axis, rank = x.axis(dim), x.rank
    if sorts:
        keys = values if rank == 1 else Term(call, call.ops("Unique", 3, values, axis=axis)[2])
        order = _smallest(keys, values.size(axis), 0)[1]
        values = values.op("Gather", order, axis=axis)
    distinct, inverse, counts = _runs(values, axis, rank)
    if sorts:
        inverse = inverse.op("ScatterElements", order, inverse)
    return [distinct, inverse.reshape(call.sizes(x)) if dim is None else inverse, counts]


converts("_unique _unique2")(lambda call, x, _, *wanted: _distinct(call, x, None, True, *wanted))
converts("unique_dim")(lambda call, x, dim, _, *wanted: _distinct(call, x, dim, True, *wanted))
converts("unique_consecutive")(
    lambda call, x, inverse, counts, dim: _distinct(call, x, dim, False, inverse, counts)
)
