"""Values of data types, and the plain tensors that carry them. See `docs/artefacts.md`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon._arrays import ANY_SIZE, Array, as_array, dtype_named
from tenon._errors import InputError


class Data:
    """A value of a data type: the name of its constructor, and its fields."""

    __module__ = "tenon"
    __slots__ = ("constructor", "fields")
    __match_args__ = ("constructor", "fields")

    def __init__(self, constructor: str, /, *fields: Any) -> None:
        self.constructor = constructor
        self.fields = fields

    def __repr__(self) -> str:
        return f"Data({', '.join(map(repr, (self.constructor, *self.fields)))})"


@dataclass(frozen=True)
class _Type:
    kind: str
    text: str
    # Each is a position in the layout's types.
    parts: Sequence[int]
    constructors: Sequence[tuple[str, Sequence[int]]]
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


class _MisfitError(Exception):
    pass


class Layout:
    """Converts the values of one input or output. No depth of nesting is too much for it."""

    def __init__(self, name: str, types: Sequence[Mapping[str, Any]]) -> None:
        self._name = name
        self._types = [
            _Type(
                entry["kind"],
                entry["text"],
                entry.get("parts", ()),
                [(one["name"], one["parts"]) for one in entry.get("constructors", ())],
                dtype_named(entry.get("dtype", "object")),
                tuple(entry.get("shape", ())),
            )
            for entry in types
        ]
        self._dtypes = list(dict.fromkeys(one.dtype for one in self._types if one.kind == "tensor"))
        self.text = self._types[0].text

    def encode(self, whole: object) -> list[Array]:
        """The vectors of elements, and then the structure."""
        pieces: dict[np.dtype[Any], list[Array]] = {x: [np.empty(0, x)] for x in self._dtypes}
        structure: list[int] = []
        # A value that holds itself must pass through a list, since the rest are immutable.
        open_lists: dict[int, None] = {}
        waiting: list[tuple[Any, int]] = [(whole, 0)]
        while waiting:
            value, number = waiting.pop()
            if number < 0:
                open_lists.popitem()
                continue
            wanted = self._types[number]
            try:
                if wanted.kind == "tensor":
                    pieces[wanted.dtype].append(self._tensor(value, wanted, structure))
                    continue
                parts, numbers = self._open(value, wanted, structure)
            except _MisfitError:
                raise InputError(
                    f"input {self._name!r} holds {_describe(value)} where {wanted.text} belongs"
                ) from None
            if isinstance(value, list):
                if id(value) in open_lists:
                    raise InputError(f"input {self._name!r} holds itself")
                open_lists[id(value)] = None
                waiting.append((value, -1))
            waiting.extend(zip(reversed(parts), reversed(numbers), strict=True))
        return [*map(np.concatenate, pieces.values()), np.array(structure, np.int64)]

    def _tensor(self, value: object, wanted: _Type, structure: list[int]) -> Array:
        array = value if type(value) is np.ndarray else from_python(self._name, value, wanted.dtype)
        if array.dtype != wanted.dtype or array.ndim != len(wanted.shape):
            raise _MisfitError
        if array.shape != wanted.shape:
            for size, declared in zip(array.shape, wanted.shape, strict=True):
                if declared == ANY_SIZE:
                    structure.append(size)
                elif declared != size:
                    raise _MisfitError
        return array.reshape(-1)

    def _open(
        self, value: object, wanted: _Type, structure: list[int]
    ) -> tuple[Sequence[object], Sequence[int]]:
        """Its parts and their types."""
        if wanted.kind == "list" and isinstance(value, list | tuple):
            structure.append(len(value))
            return value, [wanted.parts[0]] * len(value)
        if wanted.kind == "tuple" and isinstance(value, list | tuple):
            if len(value) == len(wanted.parts) and wanted.text != "_":
                return value, wanted.parts
        elif wanted.constructors:
            name, fields = _constructor_of(value, wanted)
            for tag, (known, numbers) in enumerate(wanted.constructors):
                if known == name and len(fields) == len(numbers):
                    structure.append(tag)
                    return fields, numbers
        raise _MisfitError

    def decode(self, vectors: Sequence[Array]) -> object:
        """The reverse of `encode`."""
        elements = dict(zip(self._dtypes, vectors, strict=False))
        starts = dict.fromkeys(self._dtypes, 0)
        structure = iter(vectors[-1].tolist())
        done: list[object] = []
        # A type to read; or one to build, with its constructor, from the last `count` values.
        waiting: list[int | tuple[_Type, str, int]] = [0]
        while waiting:
            step = waiting.pop()
            if isinstance(step, tuple):
                wanted, name, count = step
                first = len(done) - count
                done[first:] = [self._close(wanted, name, done[first:])]
            elif (wanted := self._types[step]).kind == "tensor":
                shape = [next(structure) if size == ANY_SIZE else size for size in wanted.shape]
                start = starts[wanted.dtype]
                end = starts[wanted.dtype] = start + math.prod(shape)
                done.append(elements[wanted.dtype][start:end].reshape(shape))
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
        if wanted.kind == "option" and self._types[wanted.constructors[1][1][0]].kind != "option":
            return parts[0]
        return Data(name, *parts)


def _constructor_of(value: object, wanted: _Type) -> tuple[str, Sequence[object]]:
    if wanted.kind == "option":
        if value is None:
            return "None", ()
        if not isinstance(value, Data) or value.constructor not in ("None", "Some"):
            return "Some", (value,)
    if isinstance(value, Data):
        return value.constructor, value.fields
    if isinstance(value, list | tuple) and len(wanted.constructors) == 1:
        return wanted.constructors[0][0], value
    raise _MisfitError


def from_python(name: str, value: object, dtype: np.dtype[Any]) -> Array:
    """Python's own numbers, and lists of them, take `dtype` if they are of its kind."""
    array = as_array(name, value)
    if isinstance(value, np.generic) or not isinstance(value, int | float | list | tuple):
        return array
    is_real = "float" in dtype.name
    if array.size and array.dtype.kind not in (
        "iuf" if is_real else "iu" if dtype.kind != "b" else ""
    ):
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
