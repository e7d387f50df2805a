"""Operators that pick or place elements by position."""

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.tflite.call import Call, Operand, Rules
from tenon._frontends.tflite.movement import padding_value

# Slice clamps these to the ends of any axis.
BEFORE_ALL, AFTER_ALL = -(2**63), 2**63 - 1


def _slice(call: Call) -> str:
    x, begin, sizes = call.raw(0), call.integers(1), call.integers(2)
    to_end = call.node("Equal", sizes, -1)
    end = call.node("Where", to_end, call.node("Shape", x), call.node("Add", begin, sizes))
    return call.node("Slice", x, begin, end)


def _strided_slice(call: Call) -> str:
    strides = call.known(3, "strides")
    masks = {
        name: call.option(f"{name}Mask")
        for name in ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
    }

    def is_set(mask: str, entry: int) -> bool:
        return bool(masks[mask] >> entry & 1)

    def bound(position: int, index: Operand) -> str:
        return call.node("Gather", call.integers(position), index)

    def cut(x: str, entry: int, axis: int) -> str:
        stride = strides[entry]
        first, last = (0, AFTER_ALL) if stride > 0 else (-1, BEFORE_ALL)
        if is_set("ShrinkAxis", entry):
            index = first if is_set("Begin", entry) else bound(1, entry)
            return call.node("Gather", x, index, axis=axis)
        if stride == 1 and is_set("Begin", entry) and is_set("End", entry):
            return x
        begin = [first] if is_set("Begin", entry) else bound(1, [entry])
        end = [last] if is_set("End", entry) else bound(2, [entry])
        if stride < 0 and not is_set("Begin", entry):
            # Going down from before the first element gives nothing, where Slice gives that one.
            is_outside = call.node("Less", call.node("Add", begin, call.size(x, axis)), 0)
            end = call.node("Where", is_outside, [0], end)
        return call.node("Slice", x, begin, end, [axis], [stride])

    count = len(strides)
    ellipses = [entry for entry in range(count) if is_set("Ellipsis", entry)]
    if len(ellipses) > 1:
        raise ModelError("it has more than one ellipsis")
    gap = ellipses[0] if ellipses else count
    x = call.raw(0)
    # Entries after the ellipsis count their axes from the end.
    for entries, axis, step in [(range(gap), 0, 1), (range(count - 1, gap, -1), -1, -1)]:
        for entry in entries:
            is_new = is_set("NewAxis", entry)
            x = call.node("Unsqueeze", x, [axis]) if is_new else cut(x, entry, axis)
            if is_new or not is_set("ShrinkAxis", entry):
                axis += step
    return x


def reversed_along(call: Call, x: str, axes: list[int]) -> str:
    down = [-1] * len(axes)
    return call.node("Slice", x, down, [BEFORE_ALL] * len(axes), axes, down)


def _reverse_sequence(call: Call) -> str:
    axes, rank = [call.option("BatchDim"), call.option("SeqDim")], call.rank(0)
    if axes[0] == axes[1] or not all(0 <= axis < rank for axis in axes):
        raise ModelError(f"the axes {axes} do not fit an input of rank {rank}")
    order = [*axes, *(axis for axis in range(rank) if axis not in axes)]
    x = call.node("Transpose", call.raw(0), perm=order)
    y = call.node("ReverseSequence", x, call.integers(1), batch_axis=0, time_axis=1)
    return call.node("Transpose", y, perm=[*map(order.index, range(rank))])


def _gather(call: Call) -> str:
    x, indices = call.raw(0), call.indices(1)
    axis, batch = call.option("Axis"), call.option("BatchDims")
    if batch < 0:
        batch += call.rank(1)
    if batch == 0:
        return call.node("Gather", x, indices, axis=axis)
    if batch != (axis + call.rank(0) if axis < 0 else axis):
        raise UnsupportedError("its axis must come straight after its batch axes")
    return call.node("GatherND", x, call.node("Unsqueeze", indices, [-1]), batch_dims=batch)


def _embedding(call: Call) -> str:
    quantization = call.tensor(1).quantization
    if quantization is None or call.output.dtype.kind != "f":
        return call.node("Gather", call.raw(1), call.indices(0))
    if call.tensor(1).dtype.kind == "u" or quantization.zero.any():
        raise UnsupportedError("its table must be signed, with a zero point of 0")
    return call.node("Gather", call.real(1), call.indices(0))


def _scatter(call: Call) -> str:
    zeros = call.node("Expand", padding_value(call), call.integers(2))
    if call.output.quantization is not None:
        raise UnsupportedError("its updates are quantised")
    return call.node("ScatterND", zeros, call.indices(0), call.raw(1), reduction="add")


def _update_slice(call: Call) -> str:
    """The start indices are clamped so that the update lies inside the tensor."""
    call.require_same_scale(0, 1)
    x, update = call.raw(0), call.raw(1)
    sizes = call.node("Shape", update)
    room = call.node("Sub", call.node("Shape", x), sizes)
    before = call.node("Max", call.node("Min", call.integers(2), room), 0)
    margins = call.join(before, call.node("Sub", room, before))
    is_new = call.node("Pad", call.node("Expand", call.writer.constant(True), sizes), margins)
    return call.node("Where", is_new, call.node("Pad", update, margins), x)


def _one_hot(call: Call) -> str:
    """An index that is negative or too large marks nothing."""
    axis = call.option("Axis")
    later_axes = 0 if axis == -1 else call.rank(0) - axis
    if axis < -1 or later_axes < 0:
        raise ModelError(f"axis {axis} does not fit its indices")
    classes = call.node("Range", 0, call.node("Reshape", call.integers(1), []), 1)
    classes = call.node("Reshape", classes, [-1] + [1] * later_axes)
    is_hot = call.node("Equal", call.node("Unsqueeze", call.integers(0), [axis]), classes)
    return call.node("Where", is_hot, call.raw(2), call.raw(3))


RULES: Rules = {
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "EMBEDDING_LOOKUP": _embedding,
    "GATHER": _gather,
    "GATHER_ND": lambda call: call.node("GatherND", call.raw(0), call.indices(1)),
    "ONE_HOT": _one_hot,
    "REVERSE_SEQUENCE": _reverse_sequence,
    "REVERSE_V2": lambda call: reversed_along(call, call.raw(0), call.known(1, "axes")),
    "SCATTER_ND": _scatter,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "WHERE": lambda call: call.node("Transpose", call.node("NonZero", call.raw(0)), perm=[1, 0]),
}
