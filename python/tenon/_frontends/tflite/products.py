"""Convolutions and matrix products."""

import numpy as np

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.tflite.call import Call, Rules
from tenon._frontends.tflite.spatial import CHANNELS_FIRST, is_same, window


def _bias(call: Call, position: int = 2, data: int = 0) -> list[str]:
    """The real bias, as a list of 0 or 1. An integer bias always has the accumulator's scale."""
    if not call.has(position):
        return []
    bias, lhs, rhs = call.raw(position), call.tensor(data).quantization, call.tensor(1).quantization
    dtype = call.tensor(position).dtype
    if lhs is None or rhs is None or dtype.kind == "f":
        return [bias]
    if lhs.scale.ndim > 0:
        raise UnsupportedError("its input has a scale for each channel")
    with np.errstate(all="ignore"):
        scale = call.writer.constant(lhs.scale * rhs.scale)
    if dtype == np.int32:
        return [call.node("DequantizeLinear", bias, scale, axis=0)]
    return [call.node("Mul", call.cast(bias, np.float32), scale)]


def _convolve(call: Call, weights: str, groups: int, axes: str = "HW") -> str:
    rank = len(axes) + 2
    x = call.real(0, [0, rank - 1, *range(1, rank - 1)])
    dilations = [call.option(f"Dilation{axis}Factor") for axis in axes]
    attributes = {"group": groups, "dilations": dilations, **window(call, axes)}
    y = call.node("Conv", x, weights, *_bias(call), **attributes)
    return call.activated(call.node("Transpose", y, perm=[0, *range(2, rank), 1]))


def _conv(call: Call) -> str:
    x, depth = call.tensor(0), call.shape(1, 4)[3]
    # If the channels are not declared, and there are groups after all, the compiler says so.
    channels = x.shape[3] if len(x.shape) == 4 and 3 not in x.free_axes else depth
    return _convolve(call, call.weights(1, CHANNELS_FIRST), max(channels // max(depth, 1), 1))


def _depthwise(call: Call) -> str:
    x, filters = call.tensor(0), call.shape(1, 4)[3]
    if len(x.shape) == 4 and 3 not in x.free_axes:
        channels = x.shape[3]
    else:
        channels = filters // max(call.option("DepthMultiplier"), 1)
    return _convolve(call, call.weights(1, (3, 0, 1, 2)), channels)


def _transposed(call: Call, weights: str, axes: str, dilations: list[int]) -> str:
    """LiteRT crops the requested size from the full result, which it pads with zeros."""
    rank, strides = len(axes) + 2, [call.option(f"Stride{axis}") for axis in axes]
    if min(*strides, *dilations) < 1:
        raise ModelError("strides and dilations must be positive")
    x = call.real(2, [0, rank - 1, *range(1, rank - 1)])
    y = call.node("ConvTranspose", x, weights, strides=strides, dilations=dilations)

    sizes = call.node("Slice", call.integers(0), [1], [rank - 1])
    cut = call.value([0] * len(axes))
    if is_same(call):
        reach = call.node("Sub", call.node("Shape", weights, start=2), 1)
        # The last window of the forward convolution starts this far before the last element.
        slack = call.node("Mod", call.node("Sub", sizes, 1), strides)
        overhang = call.node("Sub", call.node("Mul", reach, dilations), slack)
        cut = call.node("Div", call.node("Max", overhang, 0), 2)
    after = call.node("Sub", call.node("Add", sizes, cut), call.node("Shape", y, start=2))
    y = call.node("Pad", y, call.join([0, 0], call.node("Neg", cut), [0, 0], after))
    y = call.node("Transpose", y, perm=[0, *range(2, rank), 1])
    for bias in _bias(call, 3, data=2):
        y = call.node("Add", y, bias)
    return call.activated(y)


def _transposed_2d(call: Call) -> str:
    return _transposed(call, call.weights(1, (3, 0, 1, 2), data=2), "HW", [1, 1])


def _transposed_3d(call: Call) -> str:
    dilations = [call.option(f"Dilation{axis}Factor") for axis in "DHW"]
    return _transposed(call, call.weights(1, (4, 3, 0, 1, 2), data=2), "DHW", dilations)


def _fully_connected(call: Call) -> str:
    x = call.real(0)
    if not call.option("KeepNumDims"):
        x = call.node("Reshape", x, [-1, call.shape(1, 2)[1]])
    y = call.node("MatMul", x, call.weights(1, (1, 0)))
    for bias in _bias(call):
        y = call.node("Add", y, bias)
    return call.activated(y)


def _batch_matmul(call: Call) -> str:
    def operand(position: int, option: str) -> str:
        if not call.option(option):
            return call.real(position)
        order = [*range(call.rank(position))]
        return call.real(position, [*order[:-2], *order[:-3:-1]] or [0])

    return call.stored(call.node("MatMul", operand(0, "AdjX"), operand(1, "AdjY")))


RULES: Rules = {
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _conv,
    "CONV_3D": lambda call: _convolve(call, call.weights(1, (4, 3, 0, 1, 2)), 1, "DHW"),
    "CONV_3D_TRANSPOSE": _transposed_3d,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transposed_2d,
}
