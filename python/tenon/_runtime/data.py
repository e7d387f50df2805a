"""Values of data types, and the plain tensors that carry them. See `docs/artefacts.md`."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from tenon import _loader
from tenon._core.arrays import Array, as_array, dtype_named, is_float
from tenon._core.errors import InputError


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Data:
    """A value of a data type: the name of its constructor, and its fields."""

    __module__ = "tenon"
    constructor: str
    fields: tuple[Any, ...]

    def __init__(self, constructor: str, /, *fields: Any) -> None:
        object.__setattr__(self, "constructor", constructor)
        object.__setattr__(self, "fields", fields)

    def __repr__(self) -> str:
        """Avoids recursion, which would overflow a small stack on a long chain."""
        words: list[str] = []
        waiting: list[Data | str] = [self]
        while waiting:
            step = waiting.pop()
            if isinstance(step, str):
                words.append(step)
                continue
            words.append(f"Data({step.constructor!r}")
            waiting.append(")")
            for field in reversed(step.fields):
                waiting += [field if isinstance(field, Data) else repr(field), ", "]
        return "".join(words)


@dataclass(frozen=True)
class _Type:
    kind: str
    text: str
    # The types of the elements or fields, as positions in the layout's list of types.
    parts: Sequence[int]
    constructors: Sequence[tuple[str, Sequence[int]]]
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    # Which of the vectors holds a tensor's elements.
    vector: int


class Layout:
    """Converts one input's or output's values to and from tensors, at any depth of nesting."""

    def __init__(self, name: str, types: Sequence[Mapping[str, Any]]) -> None:
        names = list(dict.fromkeys(entry["dtype"] for entry in types if "dtype" in entry))
        self._dtypes = [*map(dtype_named, names)]
        self._types = [
            _Type(
                entry["kind"],
                entry["text"],
                entry.get("parts", ()),
                [(one["name"], one["parts"]) for one in entry.get("constructors", ())],
                dtype_named(entry.get("dtype", "object")),
                tuple(entry.get("shape", ())),
                names.index(entry["dtype"]) if "dtype" in entry else 0,
            )
            for entry in types
        ]
        self._encoder = _loader.Encoder(
            self._types, functools.partial(_to_array, name), functools.partial(_refuse, name)
        )
        self.text = self._types[0].text

    def encode(self, value: object) -> list[Array]:
        """Returns a flat vector for each element type, and then the vector of the structure."""
        vectors = zip(self._encoder.encode(value), [*self._dtypes, np.dtype(np.int64)], strict=True)
        return [np.frombuffer(data, dtype) for data, dtype in vectors]

    def decode(self, vectors: Sequence[Array]) -> object:
        """The reverse of `encode`."""
        starts = [0] * len(vectors)
        structure = iter(vectors[-1].tolist())
        done: list[object] = []
        # A stack of types to read, and of values to build from the last `count` finished ones.
        waiting: list[int | tuple[_Type, str, int]] = [0]
        while waiting:
            step = waiting.pop()
            if isinstance(step, tuple):
                wanted, name, count = step
                first = len(done) - count
                done[first:] = [self._close(wanted, name, done[first:])]
            elif (wanted := self._types[step]).kind == "tensor":
                shape = [
                    size if isinstance(size, int) else next(structure) for size in wanted.shape
                ]
                start = starts[wanted.vector]
                end = starts[wanted.vector] = start + math.prod(shape)
                part = vectors[wanted.vector][start:end].reshape(shape)
                # A view would keep the value vector alive.
                done.append(part if part.size == vectors[wanted.vector].size else part.copy())
            else:
                name, numbers = "", wanted.parts
                if wanted.kind == "list":
                    numbers = [wanted.parts[0]] * next(structure)
                elif wanted.constructors:
                    name, numbers = wanted.constructors[next(structure)]
                waiting += [(wanted, name, len(numbers)), *reversed(numbers)]
        return done[0]

    def _close(self, wanted: _Type, name: str, parts: list[object]) -> object:
        if not name:
            return parts if wanted.kind == "list" else tuple(parts)
        if wanted.kind == "option" and not parts:
            return None
        if wanted.kind == "option":
            held = self._types[wanted.constructors[1][1][0]]
            # A nested option keeps its `Some`, or it would be read back as the outer option.
            if not {"None", "Some"} & {name for name, _ in held.constructors}:
                return parts[0]
        return Data(name, *parts)


def _to_array(name: str, value: object, wanted: _Type) -> Array:
    return from_python(name, value, wanted.dtype)


def _refuse(name: str, value: object, wanted: _Type | None) -> NoReturn:
    fault = f"{_describe(value)} where {wanted.text} belongs" if wanted else "itself"
    raise InputError(f"input {name!r} holds {fault}")


def from_python(name: str, value: object, dtype: np.dtype[Any]) -> Array:
    """Python's own numbers, and lists of them, take `dtype` if they are of its kind."""
    array = as_array(name, value)
    if isinstance(value, np.generic) or not isinstance(value, int | float | list | tuple):
        return array
    is_real = is_float(dtype)
    kinds = "iuf" if is_real else "iu"
    if array.size and (dtype.kind == "b" or array.dtype.kind not in kinds):
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    return converted if is_real or converted.tolist() == array.tolist() else array


def _describe(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype}{list(value.shape) or ''}"
    if isinstance(value, Data):
        return f"{value.constructor!r} with {len(value.fields)} fields"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return (
        repr(value)
        if value is None or isinstance(value, int | float)
        else f"a {type(value).__name__}"
    )
