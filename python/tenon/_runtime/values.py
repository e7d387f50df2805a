"""Turns the values that users give into plain tensors, and plain tensors into results."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from tenon._core.arrays import Array, as_array
from tenon._core.cuda_tensors import CudaInput, is_on_cuda
from tenon._core.errors import InputError, UnsupportedError
from tenon._runtime.signature import ANY_SHAPE, Slot, TensorInfo
from tenon._runtime.strings import Unlisted

Value: TypeAlias = Array | list[Array] | None
# A `Value` or a `Data`, depending on the model. `Any` spares users from narrowing the type.
Result: TypeAlias = Array | Any
# The plain tensors of one slot, by port.
Parts: TypeAlias = list[Array]


def to_parts(
    slots: Sequence[Slot],
    given: Mapping[str, object],
    taker: str = "the model",
    *,
    takes_cuda: bool = False,
    unlisted: Unlisted | None = None,
) -> dict[str, Parts | None]:
    """Checks names, types and ranks; the model itself checks sizes. None is an empty optional."""
    check_names([slot.info for slot in slots], given, taker)
    unlisted = {} if unlisted is None else unlisted
    return {
        slot.info.name: _parts(slot, given.get(slot.info.name), takes_cuda, unlisted)
        for slot in slots
    }


def exact_arrays(slots: Sequence[Slot], given: Mapping[str, object]) -> list[Array]:
    """The arrays of plain slots if all are just what they take, and else none.

    This is the usual case. A server's threads hold the GIL meanwhile, so it does no more.
    """
    if type(given) is not dict or len(given) != len(slots):
        return []
    arrays = []
    for slot in slots:
        info = slot.info
        array = given.get(info.name)
        if (
            type(array) is not np.ndarray
            or array.dtype != info.dtype
            or array.ndim != len(info.shape)
            or not array.flags.aligned
        ):
            return []
        arrays.append(array)
    return arrays


def is_plain(slot: Slot) -> bool:
    return not (slot.info.is_sequence or slot.info.is_optional or slot.info.dtype.kind == "O")


def check_names(infos: Sequence[TensorInfo], given: Mapping[str, object], taker: str) -> None:
    if not isinstance(given, Mapping):
        raise InputError(f"the inputs must be a dict by name, not a {type(given).__name__}")
    names = [info.name for info in infos]
    faults = [f"there is no input {name!r}" for name in given if name not in names]
    faults += [
        f"input {info.name!r} is missing"
        for info in infos
        if info.name not in given and not info.is_optional
    ]
    if faults:
        listing = ", ".join(map(repr, names)) or "none"
        raise InputError(f"{'; '.join(faults)} ({taker} takes {listing})")


def _parts(slot: Slot, value: object, takes_cuda: bool, unlisted: Unlisted) -> Parts | None:
    if takes_cuda and is_plain(slot) and is_on_cuda(value):
        return [cast(Array, CudaInput(slot.info.name, value))]
    if layout := slot.ports[-1].layout:
        return layout.encode(value)
    info = slot.info
    if value is None:
        if info.is_optional:
            return None
        raise InputError(f"input {info.name!r} is None, but the model takes {info}")
    if strings := slot.ports[-1].strings:
        return [strings.encode(info.name, _checked(info, np.asarray(value, object)), unlisted)]
    parts = _heap_and_table(info, value) if info.is_sequence else [_checked(info, value)]
    return [np.array(True), *parts] if info.is_optional else parts


def _checked(info: TensorInfo, value: object) -> Array:
    array = as_array(info.name, value)
    if array.dtype != info.dtype or (array.ndim != len(info.shape) and info.shape != ANY_SHAPE):
        found = TensorInfo(info.name, array.dtype, array.shape)
        verb = "holds" if info.is_sequence else "is"
        raise InputError(f"input {info.name!r} {verb} {found}, but the model takes {info}")
    return array if array.flags.aligned else array.copy()


def _heap_and_table(info: TensorInfo, value: object) -> Parts:
    if not isinstance(value, list | tuple):
        raise InputError(
            f"input {info.name!r} is a sequence, so it must be a list, not a {type(value).__name__}"
        )
    tensors = [_checked(info, item) for item in value]
    ranks = {tensor.ndim for tensor in tensors}
    if len(ranks) > 1:
        raise UnsupportedError(
            f"input {info.name!r} holds tensors of ranks {sorted(ranks)}, "
            "but those of a sequence must have one rank"
        )
    rank = max(ranks, default=0) if info.shape == ANY_SHAPE else len(info.shape)
    heap = np.empty(sum(tensor.size for tensor in tensors), info.dtype)
    table = np.empty((len(tensors), 1 + rank), np.int64)
    start = 0
    for row, tensor in zip(table, tensors, strict=True):
        row[:] = start, *tensor.shape
        heap[start : start + tensor.size].reshape(tensor.shape)[...] = tensor
        start += tensor.size
    return [heap, table]


def flattened(slots: Sequence[Slot], values: Mapping[str, Parts | None]) -> list[Array]:
    """The tensors for all ports, in order."""
    return [
        array for slot in slots for array in values[slot.info.name] or _absent(slot, slots, values)
    ]


def _absent(slot: Slot, slots: Sequence[Slot], values: Mapping[str, Parts | None]) -> Parts:
    """Zeros for an empty optional. A symbolic size is 0, unless another input sets it."""
    sizes = {
        symbol: size
        for other in slots
        for port, array in zip(other.ports, values[other.info.name] or (), strict=False)
        for symbol, size in zip(port.shape, array.shape, strict=True)
    }
    return [
        np.zeros([n if isinstance(n, int) else sizes.get(n, 0) for n in port.shape], port.dtype)
        for port in slot.ports
    ]


def _grouped(slots: Sequence[Slot], arrays: Sequence[Array]) -> list[Parts | None]:
    """The reverse of `flattened`."""
    if len(slots) == len(arrays):
        return [[array] for array in arrays]
    rest = iter(arrays)
    groups = [(slot.info, list(itertools.islice(rest, len(slot.ports)))) for slot in slots]
    return [None if info.is_optional and not parts[0] else parts for info, parts in groups]


def to_results(slots: Sequence[Slot], arrays: Sequence[Array], unlisted: Unlisted) -> list[Result]:
    """Takes the tensors for all ports, and what `to_parts` has added to `unlisted`."""
    pairs = zip(slots, _grouped(slots, arrays), strict=True)
    return [_from_parts(slot, parts, unlisted) for slot, parts in pairs]


def _from_parts(slot: Slot, parts: Parts | None, unlisted: Unlisted) -> Result:
    """A sequence's tensors are copies, since rows of the table may overlap in the heap."""
    if parts is None:
        return None
    if layout := slot.ports[-1].layout:
        return layout.decode(parts)
    if strings := slot.ports[-1].strings:
        return strings.decode(parts[-1], unlisted)
    if (keys := slot.ports[-1].keys) is not None:
        return [*map(dict, map(zip, itertools.repeat(keys), parts[-1].tolist()))]
    if not slot.info.is_sequence:
        return parts[-1]
    heap, table = parts[-2:]
    return [
        heap[start : start + math.prod(shape)].reshape(shape).copy()
        for start, *shape in table.tolist()
    ]
