"""Operators that make, reshape, join, split and pad tensors, without dequantising them."""

import numpy as np

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.tflite.call import Call, Operand, Rules

REFLECT, SYMMETRIC = 0, 1


def padding_value(call: Call) -> str:
    """The stored value that stands for 0 in the output: its zero point, if it is quantised."""
    quantization = call.output.quantization
    if quantization is not None and quantization.zero.ndim > 0:
        raise UnsupportedError("its output has a scale for each channel")
    return call.number(0) if quantization is None else call.writer.constant(quantization.zero)


def _reshape(call: Call) -> str:
    shape: Operand = call.option("NewShape") or []
    if call.has(1) and call.rank(1) == 1:
        shape = call.integers(1)
    elif shape == [0]:
        # Old converters write a scalar's shape as [0].
        shape = []
    return call.node("Reshape", call.raw(0), shape, allowzero=1)


def _squeeze(call: Call) -> str:
    axes = call.option("SqueezeDims")
    return call.node("Squeeze", call.raw(0), *([sorted(set(axes))] if axes else []))


def _transpose(call: Call) -> str:
    order = call.known(1, "permutation")
    if not order:
        return call.raw(0)
    return call.node("Transpose", call.raw(0), perm=[i + len(order) * (i < 0) for i in order])


def _concatenate(call: Call) -> str:
    positions, axis = range(call.input_count), call.option("Axis")
    if all(map(call.keeps_scale, positions)):
        return call.node("Concat", *call.all_raw(), axis=axis)
    return call.stored(call.node("Concat", *map(call.real, positions), axis=axis))


def _pack(call: Call) -> str:
    call.require_same_scale(*range(call.input_count))
    axis = call.option("Axis")
    parts = (call.node("Unsqueeze", x, [axis]) for x in call.all_raw())
    return call.node("Concat", *parts, axis=axis)


def _equal_parts(call: Call, x: str, axis: int) -> list[str]:
    count = len(call.outputs)
    sizes = call.node("Expand", call.node("Div", call.size(x, axis), max(count, 1)), [count])
    return call.writer.nodes("Split", count, x, sizes, axis=axis)


def _unpack(call: Call) -> list[str]:
    axis = call.option("Axis")
    return [call.node("Squeeze", x, [axis]) for x in _equal_parts(call, call.raw(0), axis)]


def _split_unevenly(call: Call) -> list[str]:
    x, sizes, axis = call.raw(0), call.integers(1), call.axis(2)
    # A size of -1 takes the rest, and is itself part of the sum.
    rest = call.node("Sub", call.size(x, axis), call.node("Add", call.node("ReduceSum", sizes), 1))
    sizes = call.node("Where", call.node("Equal", sizes, -1), rest, sizes)
    return call.writer.nodes("Split", len(call.outputs), x, sizes, axis=axis)


def _margins(call: Call) -> str:
    """The pads in ONNX's order: all those before the axes, and then all those after."""
    return call.node("Reshape", call.node("Transpose", call.integers(1), perm=[1, 0]), [-1])


def _pad(call: Call) -> str:
    value = call.node("Reshape", call.raw(2), []) if call.has(2) else padding_value(call)
    return call.node("Pad", call.raw(0), _margins(call), value)


def _mirror_pad(call: Call) -> str:
    x, mode = call.raw(0), call.option("Mode")
    if mode == REFLECT:
        return call.node("Pad", x, _margins(call), mode="reflect")
    if mode != SYMMETRIC:
        raise ModelError(f"there is no mode number {mode}")
    margins = call.known(1, "padding")
    if len(margins) != 2 * call.rank(0) or min(margins, default=0) < 0:
        raise ModelError(f"the padding {margins} does not fit its input")
    for axis, (before, after) in enumerate(zip(margins[::2], margins[1::2], strict=True)):
        if before or after:
            size = call.node("Squeeze", call.size(x, axis), [0])
            at = call.node("Range", -before, call.node("Add", size, after), 1)
            at = call.node("Max", at, call.node("Sub", -1, at))
            end = call.node("Sub", call.node("Mul", size, 2), 1)
            x = call.node("Gather", x, call.node("Min", at, call.node("Sub", end, at)), axis=axis)
    return x


def _broadcast_args(call: Call) -> str:
    both = call.node("Expand", call.node("Expand", 0, call.integers(0)), call.integers(1))
    return call.cast(call.node("Shape", both), call.output.dtype)


def _zeros_like(call: Call) -> str:
    return call.node("Expand", padding_value(call), call.node("Shape", call.raw(0)))


RULES: Rules = {
    "BROADCAST_ARGS": _broadcast_args,
    "BROADCAST_TO": lambda call: call.node("Expand", call.raw(0), call.integers(1)),
    "CONCATENATION": _concatenate,
    "EXPAND_DIMS": lambda call: call.node("Unsqueeze", call.raw(0), [call.axis(1)]),
    "FILL": lambda call: call.node("Expand", call.raw(1), call.integers(0)),
    "MIRROR_PAD": _mirror_pad,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RANGE": lambda call: call.node("Range", call.raw(0), call.raw(1), call.raw(2)),
    "RANK": lambda call: call.cast(call.node("Size", call.node("Shape", call.raw(0))), np.int32),
    "RESHAPE": _reshape,
    "SHAPE": lambda call: call.cast(call.node("Shape", call.raw(0)), call.output.dtype),
    "SPLIT": lambda call: _equal_parts(call, call.raw(1), call.axis(0)),
    "SPLIT_V": _split_unevenly,
    "SQUEEZE": _squeeze,
    "TILE": lambda call: call.node("Tile", call.raw(0), call.integers(1)),
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
    "ZEROS_LIKE": _zeros_like,
}
