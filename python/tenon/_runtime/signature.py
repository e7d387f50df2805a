"""A model's inputs and outputs, as users see them and as the plain tensors that executors see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np

from tenon._core.arrays import dtype_named
from tenon._runtime.data import Layout
from tenon._runtime.strings import Strings

# The shape of each input, by name. A symbolic size is a string.
Shapes: TypeAlias = Mapping[str, Sequence[int | str]]

ANY_SIZE = "?"
ANY_SHAPE = ("...",)
MAPS = "list of dicts"


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A size that is not fixed is a string: a symbol, or a formula of them.

    For a sequence, `dtype` and `shape` describe each of its tensors. Their sizes may differ, so
    each is `"?"`, and the shape is `("...",)` if not even the rank is known. For a value of a data
    type, a tuple or a list of dicts, `data_type` is the text of its type, `dtype` is `object`, and
    `shape` is empty. A tensor of strings has the `dtype` `object` too.
    """

    __module__ = "tenon"

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    is_sequence: bool = False
    is_optional: bool = False
    data_type: str | None = None

    def __str__(self) -> str:
        if self.data_type is not None:
            return self.data_type
        element = "string" if self.dtype.kind == "O" else self.dtype
        text = f"{element}[{','.join(map(str, self.shape))}]"
        text = f"sequence of {text}" if self.is_sequence else text
        return f"optional {text}" if self.is_optional else text


class Part(StrEnum):
    """What a plain tensor holds of an input or output."""

    TENSOR = "tensor"
    PRESENCE = "presence"
    HEAP = "heap"
    TABLE = "table"
    ELEMENTS = "elements"
    STRUCTURE = "structure"


@dataclass(frozen=True)
class Port(TensorInfo):
    """One plain tensor that an executor takes or returns."""

    part: Part = Part.TENSOR
    # How a value of a data type is encoded, if the part is STRUCTURE.
    layout: Layout | None = None
    # What the elements stand for, if they are the codes of strings.
    strings: Strings | None = None
    # If each row stands for a dict, the key of each column.
    keys: tuple[int | str, ...] | None = None


@dataclass(frozen=True)
class Slot:
    """An input or output, and the neighbouring ports that carry it."""

    info: TensorInfo
    ports: tuple[Port, ...]


@dataclass(frozen=True)
class Signature:
    """The ports of one entry. An imported model has only one entry, whose name is empty."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


def signatures(description: Mapping[str, Any]) -> tuple[Signature, ...]:
    """Reads the signature of each entry from an artefact's description."""
    strings = Strings(description.get("strings", ()))
    return tuple(
        Signature(
            entry["name"], _ports(entry["inputs"], strings), _ports(entry["outputs"], strings)
        )
        for entry in description.get("entries", [{**description, "name": ""}])
    )


def _ports(entries: Sequence[Mapping[str, Any]], strings: Strings) -> tuple[Port, ...]:
    def port(entry: Mapping[str, Any]) -> Port:
        holds = entry.get("holds", {})
        return Port(
            entry["name"],
            dtype_named(entry["dtype"]),
            tuple(entry["shape"]),
            part=Part(entry.get("part", Part.TENSOR)),
            layout=Layout(entry["name"], entry["types"]) if "types" in entry else None,
            strings=strings if holds.get("text") == "strings" else None,
            keys=tuple(holds["keys"]) if "keys" in holds else None,
        )

    return tuple(map(port, entries))


def slots(ports: Sequence[Port]) -> tuple[Slot, ...]:
    ends = [
        i + 1
        for i, port in enumerate(ports)
        if port.part in (Part.TENSOR, Part.TABLE, Part.STRUCTURE)
    ]
    return tuple(_slot(ports[start:end]) for start, end in zip([0, *ends], ends, strict=False))


def _slot(ports: Sequence[Port]) -> Slot:
    if layout := ports[-1].layout:
        info = TensorInfo(ports[-1].name, np.dtype(object), (), data_type=layout.text)
        return Slot(info, tuple(ports))
    if ports[-1].keys is not None:
        return Slot(TensorInfo(ports[-1].name, np.dtype(object), (), data_type=MAPS), tuple(ports))
    if ports[-1].strings is not None:
        return Slot(TensorInfo(ports[-1].name, np.dtype(object), ports[-1].shape), tuple(ports))
    is_optional = ports[0].part == Part.PRESENCE
    is_sequence = ports[-1].part == Part.TABLE
    elements = ports[is_optional]
    shape = elements.shape
    if is_sequence:
        width = ports[-1].shape[-1]
        shape = (ANY_SIZE,) * (width - 1) if isinstance(width, int) else ANY_SHAPE
    info = TensorInfo(elements.name, elements.dtype, shape, is_sequence, is_optional)
    return Slot(info, tuple(ports))
