"""Writes a graph of ONNX's operators, a node at a time. A value is its name."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from tenon._arrays import Array
from tenon._errors import UnsupportedError
from tenon._frontends import Calling, Translation

OPSET = 23
# A left-out input.
NOTHING = ""


def type_code(dtype: npt.DTypeLike) -> int:
    """As ONNX's attributes name a type."""
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Writer:
    def __init__(self) -> None:
        self._graph = onnx.GraphProto()
        self._weights: dict[str, Array] = {}
        self._refusals: dict[str, None] = {}
        # No name of the user's is a number in parentheses.
        self._names = (f"({number})" for number in itertools.count())
        self._origin = ""

    def input(self, name: str, dtype: npt.DTypeLike, shape: Sequence[int | str]) -> str:
        """Sizes with the same name are one symbol."""
        self._graph.input.append(onnx.helper.make_tensor_value_info(name, type_code(dtype), shape))
        return name

    def output(self, name: str, value: str) -> None:
        if name != value:
            self._graph.node.append(onnx.helper.make_node("Identity", [value], [name], name))
        self._graph.output.add(name=name)

    def constant(self, value: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> str:
        name = next(self._names)
        self._weights[name] = np.asarray(value, dtype)
        return name

    def nodes(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        """A node with `count` outputs. Outside the default domain, `op` starts with its own."""
        domain, _, op_type = op.rpartition(".")
        outputs = [*itertools.islice(self._names, count)]
        self._graph.node.append(
            onnx.helper.make_node(
                op_type, inputs, outputs, self._origin, None, domain, **attributes
            )
        )
        return outputs

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.nodes(op, 1, *inputs, **attributes)[0]

    def require(self, condition: str, message: str) -> None:
        """Stops a run, with an `InputError`, unless a boolean scalar is true."""
        self.nodes("tenon.Require", 0, condition, message=message)

    @contextmanager
    def translating(self, origin: str) -> Iterator[None]:
        """Names the nodes within, and keeps an `UnsupportedError` for `finish` to raise."""
        outer, self._origin = self._origin, origin
        try:
            yield
        except UnsupportedError as error:
            self._refusals[f"{origin}: {error}"] = None
        finally:
            self._origin = outer

    @contextmanager
    def body(self, inputs: int = 0) -> Iterator["Body"]:
        """The nodes within make a body for an If or a Loop, which sees all values around it."""
        outer, self._graph = self._graph, onnx.GraphProto()
        try:
            yield Body(self._graph, [*itertools.islice(self._names, inputs)])
        finally:
            self._graph = outer

    def finish(self, calling: Calling | None = None) -> Translation:
        if (count := len(self._refusals)) > 0:
            heading = [f"{count} parts are not supported:"] if count > 1 else []
            raise UnsupportedError("\n  ".join([*heading, *self._refusals]))
        versions = {"": OPSET, "com.microsoft": 1, "tenon": 1}
        opsets = [onnx.helper.make_opsetid(*pair) for pair in versions.items()]
        model = onnx.helper.make_model(self._graph, opset_imports=opsets)
        return Translation(model.SerializeToString(), self._weights, calling)


class Body:
    """Its `graph` is the value of an attribute."""

    def __init__(self, graph: onnx.GraphProto, inputs: list[str]) -> None:
        self.graph, self.inputs = graph, inputs
        graph.input.extend(onnx.ValueInfoProto(name=name) for name in inputs)

    def give(self, *outputs: str) -> None:
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
