"""Resizing with a filter that widens as the image shrinks, as in Pillow. Each axis is one pass."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from tenon._frontends.pytorch.call import Call, Operand, Size, Value, converts, same, widened
from tenon._frontends.pytorch.terms import Term, positions, term

# PyTorch resizes bytes with weights in int16, which have at most this many bits after the point.
_MOST_FRACTION_BITS = 22


@dataclass(frozen=True)
class _Filter:
    radius: int
    # The weight at a distance that is not negative.
    weight: Callable[[Term], Term]
    # The `mode` of ONNX's Resize that has this filter.
    mode: str | None = None


@dataclass(frozen=True)
class _Taps:
    """For each output pixel, a row of the positions that it reads and their weights."""

    places: Term
    weights: Term
    # Rows are of one length, so some end with taps that are not used.
    is_used: Term


def _cubic(x: Term) -> Term:
    """Keys's kernel, with the slope -0.5."""
    outer = x.polynomial([2, -4, 2.5, -0.5]).where(x < 2, 0)
    return x.polynomial([1, 0, -2.5, 1.5]).where(x < 1, outer)


def _lanczos(x: Term) -> Term:
    angle = x * math.pi
    weight = 3 * angle.op("Sin") * (angle / 3).op("Sin") / (angle * angle)
    return weight.where(x < 3, 0).unless(x.equals(0), 1)


_FILTERS = {
    "bilinear": _Filter(1, lambda x: (1 - x).at_least(0), "linear"),
    "bicubic": _Filter(2, _cubic, "cubic"),
    "lanczos": _Filter(3, _lanczos),
}


def _taps(kernel: _Filter, length: Term, count: Term, step: Term) -> _Taps:
    """`step` is the distance between output pixels, in input pixels."""
    call, stretch = step.call, step.at_least(1)
    reach = stretch * kernel.radius
    centres = (positions(call, count, 1).op("CastLike", step) + 0.5) * step
    first = (centres - reach + 0.5).to(torch.int64).at_least(0)
    end = (centres + reach + 0.5).to(torch.int64).at_most(length)
    places = first + positions(call, (2 * reach).op("Ceil").to(torch.int64) + 1)
    distances = abs(places.op("CastLike", step) - centres + 0.5) * (1 / stretch)
    weights = kernel.weight(distances).where(places < end, 0)
    total = weights.reduce("Sum", 1, keep=True)
    return _Taps(
        places.at_most(length - 1), weights / total.unless(total.equals(0), 1), places < end
    )


def _weighted(x: Term, axis: int, taps: _Taps, weights: Term) -> Term:
    trailing = range(2, 5 - axis)
    pixels = x.op("Gather", taps.places, axis=axis).op("CastLike", weights)
    pixels = pixels.where(taps.is_used.unsqueeze(*trailing), 0)
    return (pixels * weights.unsqueeze(*trailing)).reduce("Sum", axis + 1)


def _in_fixed_point(x: Term, axis: int, taps: _Taps) -> Term:
    """Resizes bytes. Weights get as many bits after the point as the largest leaves room for."""
    scales = [2.0**bits for bits in range(_MOST_FRACTION_BITS + 1)]
    choices = Term(x.call, x.call.writer.constant(scales))
    scale = choices.where(choices * taps.weights.reduce("Max") + 0.5 < 2**15, 1).reduce("Max")
    weights = (taps.weights * scale + taps.weights.op("Sign") / 2).to(torch.int32)
    one = scale.to(torch.int32)
    return (
        ((_weighted(x, axis, taps, weights) + one / 2) / one)
        .at_least(0)
        .at_most(255)
        .to(torch.uint8)
    )


def _resize(
    kernel: _Filter, call: Call, x: Value, shape: list[Size], corners: bool, *scales: Operand | None
) -> str:
    is_bytes = x.dtype == torch.uint8
    if kernel.mode and not (is_bytes or corners or any(scales)):
        # Resize is four times as fast as the taps below, but maps coordinates only this way.
        method = {"mode": kernel.mode, "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
        return call.op("Resize", x, None, None, shape, axes=[2, 3], **method)
    dtype = torch.float64 if is_bytes else widened(x.dtype)
    result = term(call, x)
    # Bytes are rounded after each pass, so they keep PyTorch's order. Floats shrink the height
    # first, since that pass reads whole rows.
    for axis in (3, 2) if is_bytes else (2, 3):
        if same(x.shape[axis], call.result.shape[axis]):
            continue
        length, count = term(call, call.size(x, axis)), term(call, shape[axis - 2])
        if corners:
            step = ((length - 1).to(dtype) / (count - 1).at_least(1).to(dtype)).where(count > 1, 0)
        elif scale := scales[axis - 2]:
            step = (1 / term(call, scale, torch.float64)).to(dtype)
        else:
            step = length.to(dtype) / count.to(dtype)
        # PyTorch skips an axis that keeps its size, whatever the scale.
        taps = _taps(kernel, length, count, step.unless(length.equals(count), 1))
        if is_bytes:
            result = _in_fixed_point(result, axis, taps)
        else:
            result = _weighted(result, axis, taps, taps.weights)
    return result


for name, kernel in _FILTERS.items():
    converts(f"_upsample_{name}2d_aa")(partial(_resize, kernel))
