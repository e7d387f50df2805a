"""Pooling, resizing, and moving blocks of an image."""

from functools import partial
from typing import Any

import numpy as np

from tenon._core.errors import ModelError
from tenon._frontends.onnx_writer import NOTHING
from tenon._frontends.tflite.call import Call, Rule, Rules
from tenon._frontends.tflite.movement import padding_value

CHANNELS_FIRST = (0, 3, 1, 2)
CHANNELS_LAST = (0, 2, 3, 1)
SAME, VALID = 0, 1
# LiteRT's resizing holds positions in fixed point, in which this is a step of one element.
POSITION_UNIT = 1024


def is_same(call: Call) -> bool:
    padding: int = call.option("Padding")
    if padding not in (SAME, VALID):
        raise ModelError(f"there is no padding number {padding}")
    return padding == SAME


def window(call: Call, axes: str = "HW") -> dict[str, Any]:
    """ONNX's attributes for the window. With SAME, an odd element of padding goes at the end."""
    return {
        "strides": [call.option(f"Stride{axis}") for axis in axes],
        "auto_pad": "SAME_UPPER" if is_same(call) else "VALID",
    }


def _pooled(call: Call, op: str, x: str) -> str:
    call.require_same_scale(0)
    taps = [call.option("FilterHeight"), call.option("FilterWidth")]
    y = call.node(op, x, kernel_shape=taps, **window(call))
    return call.node("Transpose", y, perm=CHANNELS_LAST)


def _pool(op: str) -> Rule:
    return lambda call: call.activated(_pooled(call, op, call.real(0, CHANNELS_FIRST)))


def _l2_pool(call: Call) -> str:
    x = call.real(0, CHANNELS_FIRST)
    return call.activated(call.node("Sqrt", _pooled(call, "AveragePool", call.node("Mul", x, x))))


def _spans(call: Call, x: str, axis: int, corners: bool) -> tuple[str, str, str]:
    """The old and new sizes, and the 0 or 1 to subtract from both before taking their ratio."""
    old = call.node("Gather", call.node("Shape", x), axis)
    new = call.node("Gather", call.integers(1), axis - 1)
    return old, new, call.node("Min", call.node("Sub", new, 1), int(corners))


def _interpolate_coarsely(call: Call, x: str, axis: int, corners: bool, centres: bool) -> str:
    """For signed quantised types LiteRT rounds the step between positions, so far ones drift."""
    old, new, ends = _spans(call, x, axis, corners)
    steps = call.node("Sub", new, ends)
    span = call.node("Mul", call.node("Sub", old, ends), POSITION_UNIT)
    step = call.node("Div", call.node("Add", span, call.node("Div", steps, 2)), steps)
    at = call.node("Mul", call.node("Range", 0, new, 1), step)
    if centres:
        at = call.node("Add", at, call.node("Sub", call.node("Div", step, 2), POSITION_UNIT // 2))
    at, last = call.node("Max", at, 0), call.node("Sub", old, 1)
    index = call.node("Div", at, POSITION_UNIT)
    low, high = (
        call.node("Gather", x, call.node("Min", call.node("Add", index, side), last), axis=axis)
        for side in (0, 1)
    )
    share = call.cast(call.node("Mod", at, POSITION_UNIT), np.float32)
    share = call.node("Unsqueeze", call.node("Mul", share, 1 / POSITION_UNIT), [1, 2][: 3 - axis])
    return call.node("Add", low, call.node("Mul", call.node("Sub", high, low), share))


def _bilinear(call: Call) -> str:
    call.require_same_scale(0)
    corners, centres = call.option("AlignCorners"), call.option("HalfPixelCenters")
    if corners and centres:
        raise ModelError("it cannot align both corners and centres")
    if call.output.quantization is not None and call.output.dtype.kind == "i":
        x = _interpolate_coarsely(call, call.real(0), 1, corners, centres)
        return call.stored(_interpolate_coarsely(call, x, 2, corners, centres))
    alignment = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    inputs = call.real(0), NOTHING, NOTHING, call.integers(1)
    attributes = {"mode": "linear", "coordinate_transformation_mode": alignment, "axes": [1, 2]}
    return call.stored(call.node("Resize", *inputs, **attributes))


def _nearest(call: Call) -> str:
    """Positions are found in float32, step by step as in LiteRT, whose rounding decides ties."""
    corners, centres = call.option("AlignCorners"), call.option("HalfPixelCenters")
    x = call.raw(0)
    for axis in (1, 2):
        old, new, ends = _spans(call, x, axis, corners)
        spans = (call.cast(call.node("Sub", size, ends), np.float32) for size in (old, new))
        at = call.cast(call.node("Range", 0, new, 1), np.float32)
        at = call.node("Mul", call.node("Add", at, 0.5 * centres), call.node("Div", *spans))
        floor = call.node("Floor", at)
        index = call.cast(floor, np.int64)
        if corners:
            rounds_up = call.node("GreaterOrEqual", call.node("Sub", at, floor), 0.5)
            index = call.node("Add", index, call.cast(rounds_up, np.int64))
        x = call.node("Gather", x, call.node("Min", index, call.node("Sub", old, 1)), axis=axis)
    return x


def _blocks(op: str, call: Call) -> str:
    x = call.node("Transpose", call.raw(0), perm=CHANNELS_FIRST)
    y = call.node(op, x, blocksize=call.option("BlockSize"))
    return call.node("Transpose", y, perm=CHANNELS_LAST)


def _block_shape(call: Call) -> tuple[list[int], str]:
    """Returns the block's shape, and the pads in the order that Pad takes."""
    block = call.known(1, "block shape")
    if not 1 <= len(block) <= 2 or min(block) < 1:
        raise ModelError(f"the block shape {block} is invalid")
    before, after = (call.node("Gather", call.integers(2), side, axis=1) for side in (0, 1))
    return block, call.join([0], before, [0, 0], after, [0])


def _space_to_batch(call: Call) -> str:
    block, margins = _block_shape(call)
    x, count = call.node("Pad", call.raw(0), margins, padding_value(call)), len(block)
    sizes = [call.node("Div", call.size(x, 1 + i), step) for i, step in enumerate(block)]
    pairs = (call.join(size, [step]) for size, step in zip(sizes, block, strict=True))
    batch, channels = call.size(x, 0), call.size(x, -1)
    x = call.node("Reshape", x, call.join(batch, *pairs, channels), allowzero=1)
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    for step in block:
        batch = call.node("Mul", batch, step)
    shape = call.join(batch, *sizes, channels)
    return call.node("Reshape", call.node("Transpose", x, perm=order), shape, allowzero=1)


def _batch_to_space(call: Call) -> str:
    block, margins = _block_shape(call)
    x, count = call.raw(0), len(block)
    batch, channels = call.size(x, 0), call.size(x, -1)
    for step in block:
        batch = call.node("Div", batch, step)
    sizes = [call.node("Mul", call.size(x, 1 + i), step) for i, step in enumerate(block)]
    x = call.node("Reshape", x, call.join(block, batch, call.node("Shape", x, start=1)))
    pairs = [axis for i in range(count) for axis in (count + 1 + i, i)]
    x = call.node("Transpose", x, perm=[count, *pairs, 2 * count + 1])
    x = call.node("Reshape", x, call.join(batch, *sizes, channels), allowzero=1)
    return call.node("Pad", x, call.node("Neg", margins))


def _response_norm(call: Call) -> str:
    size = 2 * call.option("Radius") + 1
    alpha, beta, bias = (float(call.option(name)) for name in ("Alpha", "Beta", "Bias"))
    x = call.real(0, CHANNELS_FIRST)
    y = call.node("LRN", x, size=size, alpha=alpha * size, beta=beta, bias=bias)
    return call.stored(call.node("Transpose", y, perm=CHANNELS_LAST))


RULES: Rules = {
    "AVERAGE_POOL_2D": _pool("AveragePool"),
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "DEPTH_TO_SPACE": partial(_blocks, "DepthToSpace"),
    "L2_POOL_2D": _l2_pool,
    "LOCAL_RESPONSE_NORMALIZATION": _response_norm,
    "MAX_POOL_2D": _pool("MaxPool"),
    "RESIZE_BILINEAR": _bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _nearest,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": partial(_blocks, "SpaceToDepth"),
}
