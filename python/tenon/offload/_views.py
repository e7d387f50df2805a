"""A back end's view of a graph, read from the JSON of `src/offload/description.cpp`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tenon._core.arrays import Array, dtype_named

if TYPE_CHECKING:
    from tenon import _compiler


@dataclass(frozen=True)
class Size:
    """A size that is known only at run time. `str` gives its C expression within a region."""

    name: str
    position: int

    def __str__(self) -> str:
        return f"call->sizes[{self.position}]"


@dataclass(frozen=True)
class Value:
    """A tensor. Its name is an identifier in C."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | Size, ...]
    _module: "_compiler.Module | None" = field(repr=False, compare=False)

    @property
    def is_constant(self) -> bool:
        return self._module is not None

    @cached_property
    def constant(self) -> Array | None:
        """The tensor's elements, if they are known at compile time."""
        from tenon import _compiler
        from tenon._executors.interpreted import Interpreted

        if self._module is None:
            return None
        return Interpreted(self._module, _compiler.Options("constant", "host", 0, [])).run(0, [])[0]


@dataclass(frozen=True)
class Node:
    """One operator. `origin` is the user's text, so escape it before it goes into code."""

    operator: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attributes: Mapping[str, Any]
    origin: str


@dataclass(frozen=True)
class Match:
    """A match of a pattern, with nodes in dependence order. `match[name]` is a captured value."""

    value: Value
    nodes: tuple[Node, ...]
    captures: Mapping[str, Value]

    def __getitem__(self, name: str) -> Value:
        return self.captures[name]


@dataclass(frozen=True)
class Composite(Match):
    """A match as a function named `backend.pattern`, whose result is that of its last node."""

    name: str
    inputs: tuple[Value, ...]


@dataclass(frozen=True)
class Region:
    """The composites that one C function, named `symbol`, must compute, in dependence order."""

    backend: str
    symbol: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    composites: tuple[Composite, ...]


class Reader:
    def __init__(self, text: str, constants: Mapping[int, "_compiler.Module"]) -> None:
        self._root = json.loads(text)
        self._values = {
            int(number): Value(
                f"v{number}",
                dtype_named(value["dtype"]),
                self._decode(value["shape"]),
                constants.get(int(number)),
            )
            for number, value in self._root["values"].items()
        }

    def match(self) -> Match:
        return Match(*self._parts(self._root))

    def region(self) -> Region:
        root = self._root
        composites = tuple(
            Composite(*self._parts(one), one["name"], self._all(one["inputs"]))
            for one in root["composites"]
        )
        inputs, outputs = self._all(root["inputs"]), self._all(root["outputs"])
        return Region(root["backend"], root["symbol"], inputs, outputs, composites)

    def _parts(self, match: Mapping[str, Any]) -> tuple[Value, tuple[Node, ...], dict[str, Value]]:
        captures = {name: self._values[number] for name, number in match["captures"].items()}
        return self._values[match["value"]], tuple(map(self._node, match["nodes"])), captures

    def _node(self, node: Mapping[str, Any]) -> Node:
        attributes = {name: self._decode(value) for name, value in node["attributes"].items()}
        inputs, outputs = self._all(node["inputs"]), self._all(node["outputs"])
        return Node(node["operator"], inputs, outputs, attributes, node["origin"])

    def _all(self, numbers: list[int]) -> tuple[Value, ...]:
        return tuple(self._values[number] for number in numbers)

    def _decode(self, item: Any) -> Any:
        match item:
            case [*parts]:
                return tuple(map(self._decode, parts))
            case {"size": position}:
                return Size(self._root["sizes"][position], position)
            case {"real": text}:
                return float(text)
        return item
