"""What scalars and tensors have in common. `src/import/expressions.h` lists the kinds."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tenon._core.arrays import dtype_named
from tenon._core.errors import ModelError

# The type of sizes and positions.
INDEX = "index"
FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))


class Term:
    """A node of an expression. Terms are immutable, and compared by identity."""

    def __init__(
        self, kind: str, type: str, operands: Sequence["Term"] = (), text: str = "", number: int = 0
    ) -> None:
        self._kind, self._type, self._operands = kind, type, tuple(operands)
        self._text, self._number = text, number

    @property
    def dtype(self) -> np.dtype[Any]:
        """A size or a position is an int64."""
        return dtype_named(stored(self._type))


def stored(type: str) -> str:
    return "int64" if type == INDEX else type


def computed(type: str) -> str:
    """The type in which arithmetic is done. 16-bit floats are computed in float32."""
    return "float32" if type in FLOATS[:2] else type


def type_named(dtype: npt.DTypeLike) -> str:
    try:
        name = (dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)).name
    except TypeError:
        name = repr(dtype)
    if name not in ("bool", *INTEGERS, *FLOATS):
        raise ModelError(f"tensor expressions have no type {name}")
    return name


def in_order(root: Term, seen: set[int]) -> Iterator[Term]:
    """Yields each term whose id is not yet in `seen`, after its operands, without recursion."""
    pending = [(root, False)]
    while pending:
        term, is_ready = pending.pop()
        if is_ready:
            yield term
        elif id(term) not in seen:
            seen.add(id(term))
            pending += [(term, True), *((each, False) for each in reversed(term._operands))]
