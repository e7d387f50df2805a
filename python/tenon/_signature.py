"""A model's inputs and outputs, as users see them and as the plain tensors that executors see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tenon._errors import InputError

Array: TypeAlias = npt.NDArray[Any]

ANY_SIZE = "?"
ANY_SHAPE = ("...",)


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A size that is not fixed is a string: a symbol, or a formula of them.

    For a sequence, `dtype` and `shape` describe each of its tensors. Their sizes may differ, so
    each is `"?"`, and the shape is `("...",)` if not even the rank is known.
    """

    __module__ = "tenon"

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    is_sequence: bool = False
    is_optional: bool = False

    def __str__(self) -> str:
        text = f"{self.dtype}[{','.join(map(str, self.shape))}]"
        text = f"sequence of {text}" if self.is_sequence else text
        return f"optional {text}" if self.is_optional else text


class Part(StrEnum):
    """What a plain tensor holds of an input or output."""

    TENSOR = "tensor"
    PRESENCE = "presence"
    HEAP = "heap"
    TABLE = "table"


@dataclass(frozen=True)
class Port(TensorInfo):
    """One plain tensor that an executor takes or returns."""

    part: Part = Part.TENSOR


@dataclass(frozen=True)
class Slot:
    """An input or output, and the neighbouring ports that carry it."""

    info: TensorInfo
    ports: tuple[Port, ...]


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        # It teaches NumPy the narrow types' names, but can take a second to load.
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def tensor_infos(entries: Sequence[Mapping[str, Any]]) -> tuple[Port, ...]:
    """From the list of inputs or outputs in an artefact's description."""
    return tuple(
        Port(
            entry["name"],
            dtype_named(entry["dtype"]),
            tuple(entry["shape"]),
            part=Part(entry.get("part", Part.TENSOR)),
        )
        for entry in entries
    )


def slots(ports: Sequence[Port]) -> tuple[Slot, ...]:
    ends = [i + 1 for i, port in enumerate(ports) if port.part in (Part.TENSOR, Part.TABLE)]
    return tuple(_slot(ports[start:end]) for start, end in zip([0, *ends], ends, strict=False))


def _slot(ports: Sequence[Port]) -> Slot:
    is_optional = ports[0].part == Part.PRESENCE
    is_sequence = ports[-1].part == Part.TABLE
    elements = ports[is_optional]
    shape = elements.shape
    if is_sequence:
        width = ports[-1].shape[-1]
        shape = (ANY_SIZE,) * (width - 1) if isinstance(width, int) else ANY_SHAPE
    info = TensorInfo(elements.name, elements.dtype, shape, is_sequence, is_optional)
    return Slot(info, tuple(ports))


def as_array(name: str, value: object) -> Array:
    """The value as a NumPy array, without a copy where it can be."""
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            value = np.from_dlpack(value)
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"input {name!r} cannot be read as an array: {error}") from None
