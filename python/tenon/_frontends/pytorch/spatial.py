"""Convolution, pooling and resampling."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from tenon._frontends.pytorch.call import Call, Size, Value, converts, fixed, refuse_if
from tenon._frontends.pytorch.terms import Term, positions, term
from tenon._frontends.pytorch.weight_inputs import convolution_by_im2col, suits_im2col
from tenon._frontends.pytorch.window_maxima import largest_in_windows


@converts("convolution")
def _convolution(call: Call, x: Value, weight: Value, bias: Value | None, *options: Any) -> str:
    stride, padding, dilation, transposed, extra, groups = options
    rank = weight.rank - 2
    attributes: dict[str, Any] = {
        "strides": fixed(stride, rank),
        "pads": fixed(padding, rank) * 2,
        "dilations": fixed(dilation, rank),
        "group": fixed(groups)[0],
    }
    if transposed:
        attributes["output_padding"] = fixed(extra, rank)
    elif suits_im2col(call, weight, attributes["group"]):
        product = convolution_by_im2col(call, x, weight, attributes)
        return (
            call.op("Add", product, call.unsqueeze(bias, range(1, rank + 1))) if bias else product
        )
    return call.op("ConvTranspose" if transposed else "Conv", x, weight, bias, **attributes)


def _window(rank: int, kernel: Any, stride: Any, padding: Any, ceil: bool) -> dict[str, Any]:
    return {
        "kernel_shape": fixed(kernel, rank),
        "strides": fixed(stride or kernel, rank),
        "pads": fixed(padding, rank) * 2,
        "ceil_mode": int(ceil),
    }


def _max_pool(rank: int, call: Call, x: Value, *options: Any) -> list[str]:
    kernel, stride, padding, dilation, ceil = options
    window = _window(rank, kernel, stride, padding, ceil) | {"dilations": fixed(dilation, rank)}
    batch = range(rank + 2 - x.rank)
    results = call.ops("MaxPool", 1 + (1 in call.used), call.unsqueeze(x, batch), **window)
    if 1 in call.used:
        # ONNX counts through the whole tensor, and PyTorch within a plane.
        results[1] = call.op("Mod", results[1], call.count(x, range(x.rank - rank, x.rank)))
    return [call.squeeze(each, batch) for each in results]


def _average_pool(rank: int, call: Call, x: Value, *options: Any) -> str:
    kernel, stride, padding, ceil, count_padding, *rest = options
    divisor = rest[0] if rest else None
    window = _window(rank, kernel, stride, padding, ceil)
    batch = range(rank + 2 - x.rank)
    with_pad = int(bool(count_padding or divisor))
    result = call.op("AveragePool", call.unsqueeze(x, batch), count_include_pad=with_pad, **window)
    if divisor and ceil:
        # The last window may reach past the padding, and then it is a mean of fewer elements.
        for axis in range(-rank, 0):
            width, step, pad = (window[key][axis] for key in ("kernel_shape", "strides", "pads"))
            starts = positions(call, Term(call, result).size(axis), -1 - axis) * step
            room = term(call, call.size(x, axis)) + 2 * pad - starts
            result = call.compute("Mul", result, room.at_most(width))
        result = call.compute("Div", result, divisor)
    elif divisor:
        result = call.scaled(result, math.prod(window["kernel_shape"]) / divisor)
    return call.squeeze(result, batch)


def _adaptive_windows(call: Call, length: Size, count: Size) -> tuple[Term, Term]:
    """For each window, a row of positions that may run past its end, and its last position."""
    size, windows = term(call, length), term(call, count)
    steps = positions(call, count, 1) * size
    return steps / windows + positions(call, size / windows + 2), (steps + (size - 1)) / windows


def _adaptive_pool(kind: str, rank: int, call: Call, x: Value, shape: list[Size]) -> str:
    sizes = list(zip(x.shape[-rank:], call.first.shape[-rank:], strict=True))
    if all(isinstance(n, int) and isinstance(m, int) and m and n % m == 0 for n, m in sizes):
        kernel, batch = [n // m for n, m in sizes], range(rank + 2 - x.rank)
        pooled = call.op(
            f"{kind}Pool", call.unsqueeze(x, batch), kernel_shape=kernel, strides=kernel
        )
        return call.squeeze(pooled, batch)
    result = call.wide(x)
    # A gradient goes to the first of the largest elements, so the last axis is searched first.
    to_first = kind == "Max" and call.writer.for_gradient
    for axis, count in sorted(enumerate(shape, x.rank - rank), reverse=to_first):
        places, lasts = _adaptive_windows(call, call.size(x, axis), count)
        windows = call.op("Gather", result, call.op("Min", places, lasts), axis=axis)
        if to_first:
            first = call.op("ArgMax", windows, axis=axis + 1)
            result = call.op("GatherElements", windows, first, axis=axis + 1)
            result = call.squeeze(result, [axis + 1])
            continue
        if kind == "Max":
            result = call.op("ReduceMax", windows, [axis + 1], keepdims=0)
            continue
        inside = call.unsqueeze(call.op("LessOrEqual", places, lasts), range(2, x.rank - axis + 1))
        terms = call.op("Where", inside, windows, call.wide(0))
        totals = (
            call.op("ReduceSum", each, [axis - x.rank], keepdims=0)
            for each in (terms, call.wide(inside))
        )
        result = call.op("Div", *totals)
    return result


def _adaptive_max_pool(rank: int, call: Call, x: Value, shape: list[Size]) -> list[str]:
    if 1 not in call.used:
        return [_adaptive_pool("Max", rank, call, x, shape)]
    pairs = zip(call.sizes(x)[-rank:], shape, strict=True)
    windows = [_adaptive_windows(call, length, count) for length, count in pairs]
    return largest_in_windows(call, x, [places.at_most(lasts) for places, lasts in windows])


for rank in (2, 3):
    converts(f"max_pool{rank}d_with_indices")(partial(_max_pool, rank))
    converts(f"_adaptive_avg_pool{rank}d")(partial(_adaptive_pool, "Average", rank))
    converts(f"adaptive_max_pool{rank}d")(partial(_adaptive_max_pool, rank))
for rank in (1, 2, 3):
    converts(f"avg_pool{rank}d")(partial(_average_pool, rank))


def _resized(call: Call, x: Value, shape: list[Size] | None, scales: Any) -> list[Size]:
    if shape:
        return shape
    pairs = zip(call.sizes(x)[2:], scales, strict=True)
    return [
        call.cast(call.op("Mul", *(call.cast(each, torch.float64) for each in pair)), torch.int64)
        for pair in pairs
    ]


def _require_no_shortcut(call: Call, x: Value, scales: Any, ratios: tuple[int, ...]) -> None:
    """Refuses sizes at one of these ratios, where only some of PyTorch's kernels use the scale."""
    pairs = zip(call.sizes(x)[2:], _resized(call, x, None, scales), strict=True)
    for scale, (length, count) in zip(fixed(scales), pairs, strict=True):
        what = f"the scale {scale} for this size (give the size instead)"
        for ratio in (each for each in ratios if each < scale < each + 1):
            if isinstance(length, int):
                refuse_if(length > 1 and int(length * scale) == length * ratio, what)
            else:
                grows = call.op("Greater", count, call.op("Mul", length, ratio))
                holds = call.op("Or", grows, call.op("LessOrEqual", length, 1))
                call.writer.require(holds, f"{what} is not supported")


def _nearest(offset: float, call: Call, x: Value, shape: list[Size] | None, scales: Any) -> str:
    pairs = zip(x.shape[2:], call.result.shape[2:], strict=True)
    factors = (
        fixed(scales)
        if scales
        else [m / n if isinstance(n, int) and isinstance(m, int) else math.nan for n, m in pairs]
    )
    if all(float(factor).is_integer() for factor in factors):
        multiples = call.writer.constant([1, 1, *factors], np.float32)
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return call.op("Resize", x, None, multiples, **modes)
    if scales:
        _require_no_shortcut(call, x, scales, (1,) if offset else (1, 2))
    # Which element is nearest depends on rounding, so this is PyTorch's own arithmetic.
    single = partial(call.cast, dtype=torch.float32)
    result = x.name
    for axis, count in enumerate(_resized(call, x, shape, scales), 2):
        length = call.size(x, axis)
        step = call.op("Div", single(length), single(count))
        step = single(1 / scales[axis - 2]) if scales else step
        centres = call.op("Add", single(call.range(count)), single(offset))
        places = call.cast(call.op("Mul", centres, step), torch.int64)
        places = call.op("Min", places, call.op("Sub", length, 1))
        result = call.op("Gather", result, places, axis=axis)
    return result


def _interpolate(
    mode: str, call: Call, x: Value, shape: list[Size] | None, corners: bool, scales: Any
) -> str:
    refuse_if(not x.dtype.is_floating_point, "interpolating integers")
    mapping = "align_corners" if corners else "half_pixel"
    resize = partial(call.op, "Resize", x, None, mode=mode, coordinate_transformation_mode=mapping)
    if shape or corners:
        return resize(None, [*call.sizes(x)[:2], *_resized(call, x, shape, scales)])
    _require_no_shortcut(call, x, scales, (1,))
    for scale, n, m in zip(fixed(scales), x.shape[2:], call.result.shape[2:], strict=True):
        # ONNX finds the size in float32, and PyTorch in float64.
        if isinstance(n, int):
            agree = int(np.float32(n) * np.float32(scale)) == m
        else:
            agree = float(np.float32(scale)) == scale
        refuse_if(not agree, f"the scale {scale} for this size (give the size instead)")
    return resize(call.writer.constant([1, 1, *scales], np.float32))


for rank in (1, 2, 3):
    converts(f"upsample_nearest{rank}d.vec")(partial(_nearest, 0.0))
    converts(f"_upsample_nearest_exact{rank}d.vec")(partial(_nearest, 0.5))
converts("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")(
    partial(_interpolate, "linear")
)
converts("upsample_bicubic2d.vec")(partial(_interpolate, "cubic"))


@converts("grid_sampler_2d grid_sampler_3d grid_sampler")
def _grid_sample(call: Call, x: Value, grid: Value, mode: int, padding: int, corners: bool) -> str:
    return call.op(
        "GridSample",
        x,
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=int(corners),
    )


@converts("col2im")
def _fold(call: Call, x: Value, shape: list[Size], *options: Any) -> str:
    kernel, dilation, padding, stride = (fixed(each, 2) for each in options)
    batch = range(3 - x.rank)
    window = {"dilations": dilation, "pads": padding * 2, "strides": stride}
    return call.squeeze(call.op("Col2Im", call.unsqueeze(x, batch), shape, kernel, **window), batch)
