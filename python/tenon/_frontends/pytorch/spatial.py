"""Convolution, pooling and resampling."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from tenon._frontends.pytorch.call import Site, Size, Value, converts, fixed, refuse_if
from tenon._frontends.pytorch.weight_inputs import convolution_by_im2col, suits_im2col


@converts("convolution")
def _convolution(site: Site, x: Value, weight: Value, bias: Value | None, *options: Any) -> str:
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
    elif suits_im2col(site, weight, attributes["group"]):
        product = convolution_by_im2col(site, x, weight, attributes)
        return (
            site.op("Add", product, site.unsqueeze(bias, range(1, rank + 1))) if bias else product
        )
    return site.op("ConvTranspose" if transposed else "Conv", x, weight, bias, **attributes)


def _window(rank: int, kernel: Any, stride: Any, padding: Any, ceil: bool) -> dict[str, Any]:
    return {
        "kernel_shape": fixed(kernel, rank),
        "strides": fixed(stride or kernel, rank),
        "pads": fixed(padding, rank) * 2,
        "ceil_mode": int(ceil),
    }


def _max_pool(rank: int, site: Site, x: Value, *options: Any) -> list[str]:
    kernel, stride, padding, dilation, ceil = options
    window = _window(rank, kernel, stride, padding, ceil) | {"dilations": fixed(dilation, rank)}
    batch = range(rank + 2 - x.rank)
    results = site.ops("MaxPool", 1 + (1 in site.used), site.unsqueeze(x, batch), **window)
    if 1 in site.used:
        # ONNX counts through the whole tensor, and PyTorch within a plane.
        results[1] = site.op("Mod", results[1], site.count(x, range(x.rank - rank, x.rank)))
    return [site.squeeze(each, batch) for each in results]


def _average_pool(rank: int, site: Site, x: Value, *options: Any) -> str:
    kernel, stride, padding, ceil, count_padding, *rest = options
    divisor = rest[0] if rest else None
    refuse_if(divisor and ceil, "divisor_override with ceil_mode")
    window = _window(rank, kernel, stride, padding, ceil)
    batch = range(rank + 2 - x.rank)
    whole = int(bool(count_padding or divisor))
    result = site.op("AveragePool", site.unsqueeze(x, batch), count_include_pad=whole, **window)
    if divisor:
        result = site.scaled(result, math.prod(window["kernel_shape"]) / divisor)
    return site.squeeze(result, batch)


def _adaptive_pool(kind: str, rank: int, site: Site, x: Value, shape: list[Size]) -> str:
    sizes = list(zip(x.shape[-rank:], site.first.shape[-rank:], strict=True))
    if all(isinstance(n, int) and isinstance(m, int) and m and n % m == 0 for n, m in sizes):
        kernel, batch = [n // m for n, m in sizes], range(rank + 2 - x.rank)
        pooled = site.op(
            f"{kind}Pool", site.unsqueeze(x, batch), kernel_shape=kernel, strides=kernel
        )
        return site.squeeze(pooled, batch)
    result = site.wide(x)
    # A gradient goes to the first of the largest elements, so the last axis is searched first.
    to_first = kind == "Max" and site.writer.for_gradient
    for axis, count in sorted(enumerate(shape, x.rank - rank), reverse=to_first):
        length = site.size(x, axis)
        steps = site.unsqueeze(site.op("Mul", site.range(count), length), [1])
        starts = site.op("Div", steps, count)
        lasts = site.op("Div", site.op("Add", steps, site.op("Sub", length, 1)), count)
        widest = site.op("Add", site.op("Div", length, count), 2)
        places = site.op("Add", starts, site.range(widest))
        windows = site.op("Gather", result, site.op("Min", places, lasts), axis=axis)
        if to_first:
            first = site.op("ArgMax", windows, axis=axis + 1)
            result = site.op("GatherElements", windows, first, axis=axis + 1)
            result = site.squeeze(result, [axis + 1])
            continue
        if kind == "Max":
            result = site.op("ReduceMax", windows, [axis + 1], keepdims=0)
            continue
        inside = site.unsqueeze(site.op("LessOrEqual", places, lasts), range(2, x.rank - axis + 1))
        terms = site.op("Where", inside, windows, site.wide(0))
        totals = (
            site.op("ReduceSum", each, [axis - x.rank], keepdims=0)
            for each in (terms, site.wide(inside))
        )
        result = site.op("Div", *totals)
    return result


def _adaptive_max_pool(rank: int, site: Site, x: Value, shape: list[Size]) -> list[str]:
    return [_adaptive_pool("Max", rank, site, x, shape)]


for rank in (2, 3):
    converts(f"max_pool{rank}d_with_indices")(partial(_max_pool, rank))
    converts(f"_adaptive_avg_pool{rank}d")(partial(_adaptive_pool, "Average", rank))
    converts(f"adaptive_max_pool{rank}d")(partial(_adaptive_max_pool, rank))
for rank in (1, 2, 3):
    converts(f"avg_pool{rank}d")(partial(_average_pool, rank))


def _resized(site: Site, x: Value, shape: list[Size] | None, scales: Any) -> list[Size]:
    if shape:
        return shape
    pairs = zip(site.sizes(x)[2:], scales, strict=True)
    return [
        site.cast(site.op("Mul", *(site.cast(each, torch.float64) for each in pair)), torch.int64)
        for pair in pairs
    ]


def _require_no_shortcut(site: Site, x: Value, scales: Any, ratios: tuple[int, ...]) -> None:
    """Where sizes come to one of these ratios, only some of PyTorch's kernels use the scale."""
    pairs = zip(site.sizes(x)[2:], _resized(site, x, None, scales), strict=True)
    for scale, (length, count) in zip(fixed(scales), pairs, strict=True):
        what = f"the scale {scale} for this size (give the size instead)"
        for ratio in (each for each in ratios if each < scale < each + 1):
            if isinstance(length, int):
                refuse_if(length > 1 and int(length * scale) == length * ratio, what)
            else:
                grows = site.op("Greater", count, site.op("Mul", length, ratio))
                holds = site.op("Or", grows, site.op("LessOrEqual", length, 1))
                site.writer.require(holds, f"{what} is not supported")


def _nearest(offset: float, site: Site, x: Value, shape: list[Size] | None, scales: Any) -> str:
    pairs = zip(x.shape[2:], site.result.shape[2:], strict=True)
    factors = (
        fixed(scales)
        if scales
        else [m / n if isinstance(n, int) and isinstance(m, int) else math.nan for n, m in pairs]
    )
    if all(float(factor).is_integer() for factor in factors):
        whole = site.writer.constant([1, 1, *factors], np.float32)
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return site.op("Resize", x, None, whole, **modes)
    if scales:
        _require_no_shortcut(site, x, scales, (1,) if offset else (1, 2))
    # Which element is nearest depends on rounding, so this is PyTorch's own arithmetic.
    single = partial(site.cast, dtype=torch.float32)
    result = x.name
    for axis, count in enumerate(_resized(site, x, shape, scales), 2):
        length = site.size(x, axis)
        step = site.op("Div", single(length), single(count))
        step = single(1 / scales[axis - 2]) if scales else step
        centres = site.op("Add", single(site.range(count)), single(offset))
        places = site.cast(site.op("Mul", centres, step), torch.int64)
        places = site.op("Min", places, site.op("Sub", length, 1))
        result = site.op("Gather", result, places, axis=axis)
    return result


def _interpolate(
    mode: str, site: Site, x: Value, shape: list[Size] | None, corners: bool, scales: Any
) -> str:
    refuse_if(not x.dtype.is_floating_point, "interpolating integers")
    mapping = "align_corners" if corners else "half_pixel"
    resize = partial(site.op, "Resize", x, None, mode=mode, coordinate_transformation_mode=mapping)
    if shape or corners:
        return resize(None, [*site.sizes(x)[:2], *_resized(site, x, shape, scales)])
    _require_no_shortcut(site, x, scales, (1,))
    for scale, n, m in zip(fixed(scales), x.shape[2:], site.result.shape[2:], strict=True):
        # ONNX finds the size in float32, and PyTorch in float64.
        if isinstance(n, int):
            agree = int(np.float32(n) * np.float32(scale)) == m
        else:
            agree = float(np.float32(scale)) == scale
        refuse_if(not agree, f"the scale {scale} for this size (give the size instead)")
    return resize(site.writer.constant([1, 1, *scales], np.float32))


for rank in (1, 2, 3):
    converts(f"upsample_nearest{rank}d.vec")(partial(_nearest, 0.0))
    converts(f"_upsample_nearest_exact{rank}d.vec")(partial(_nearest, 0.5))
converts("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")(
    partial(_interpolate, "linear")
)
converts("upsample_bicubic2d.vec")(partial(_interpolate, "cubic"))


@converts("grid_sampler_2d grid_sampler_3d grid_sampler")
def _grid_sample(site: Site, x: Value, grid: Value, mode: int, padding: int, corners: bool) -> str:
    return site.op(
        "GridSample",
        x,
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=int(corners),
    )


@converts("col2im")
def _fold(site: Site, x: Value, shape: list[Size], *options: Any) -> str:
    kernel, dilation, padding, stride = (fixed(each, 2) for each in options)
    batch = range(3 - x.rank)
    window = {"dilations": dilation, "pads": padding * 2, "strides": stride}
    return site.squeeze(site.op("Col2Im", site.unsqueeze(x, batch), shape, kernel, **window), batch)
