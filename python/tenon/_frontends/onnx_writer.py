"""Writes a graph of ONNX's operators, a node at a time. A value is its name."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from tenon._core.arrays import Array
from tenon._core.errors import UnsupportedError
from tenon._frontends.translation import Translation
from tenon._runtime.calling import Calling

OPSET = 23
# ONNX's name for an omitted optional input.
NOTHING = ""
NEGATIVE_INDEX = "an index is out of range: it is negative"


def type_code(dtype: npt.DTypeLike) -> int:
    """ONNX's number for an element type."""
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def refuse_all(refusals: Collection[str]) -> None:
    """Raises one error that lists all the unsupported parts, if there are any."""
    if refusals:
        heading = [f"{len(refusals)} parts are not supported:"] if len(refusals) > 1 else []
        raise UnsupportedError("\n  ".join([*heading, *refusals]))


class Writer:
    def __init__(self, for_gradient: bool = False) -> None:
        self.for_gradient = for_gradient
        self._graph = onnx.GraphProto()
        self._inputs: set[str] = set()
        self._weights: dict[str, Array] = {}
        self._refusals: dict[str, None] = {}
        # Generated names are numbers in parentheses, which no input or output may be called.
        self._names = (f"({number})" for number in itertools.count())
        self._origin = ""

    def input(self, name: str, dtype: npt.DTypeLike, shape: Sequence[int | str]) -> str:
        """Sizes with the same name are one symbol."""
        self._inputs.add(name)
        self._graph.input.append(onnx.helper.make_tensor_value_info(name, type_code(dtype), shape))
        return name

    def is_input(self, value: str) -> bool:
        return value in self._inputs

    def optional_input(self, name: str, dtype: npt.DTypeLike, shape: Sequence[int | str]) -> str:
        held = onnx.helper.make_tensor_type_proto(type_code(dtype), shape)
        self._graph.input.add(name=name, type=onnx.helper.make_optional_type_proto(held))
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
        """Writes a node with `count` outputs. `op` may have a domain, as in `tenon.Require`."""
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
        """Stops a run, with an `InputError`, unless all of a boolean tensor is true."""
        self.nodes("tenon.Require", 0, condition, message=message)

    def require_not_negative(self, indices: str, dtype: npt.DTypeLike) -> str:
        """Returns the indices. ONNX's operators would count a negative one from the end."""
        holds = self.node("GreaterOrEqual", indices, self.constant(0, dtype))
        self.require(holds, NEGATIVE_INDEX)
        return indices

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

    def branch(
        self, condition: str, taken: Callable[[], Sequence[str]], other: Callable[[], Sequence[str]]
    ) -> list[str]:
        """Writes an If on a boolean of one element. Each function writes a branch's results."""
        first, second = self._body(0, lambda _: taken()), self._body(0, lambda _: other())
        branches = {"then_branch": first, "else_branch": second}
        return self.nodes("If", len(first.output), self._scalar(condition), **branches)

    def loop(
        self,
        initial: Sequence[str],
        goes_on: Callable[[Sequence[str]], str],
        step: Callable[[Sequence[str]], Sequence[str]],
    ) -> list[str]:
        """Writes a Loop. From a state, `goes_on` writes the condition and `step` the next state."""

        def iterate(inputs: Sequence[str]) -> list[str]:
            # A body's first two inputs are the iteration number and the condition.
            state = step(inputs[2:])
            return [self._scalar(goes_on(state)), *state]

        body, starts = self._body(2 + len(initial), iterate), self._scalar(goes_on(initial))
        return self.nodes("Loop", len(initial), NOTHING, starts, *initial, body=body)

    def _scalar(self, value: str) -> str:
        return self.node("Reshape", value, self.constant([], np.int64))

    def _body(self, count: int, write: Callable[[list[str]], Sequence[str]]) -> onnx.GraphProto:
        """Writes a subgraph of `count` inputs, which also sees the enclosing graph's values."""
        inputs = [*itertools.islice(self._names, count)]
        body = onnx.GraphProto(input=[onnx.ValueInfoProto(name=name) for name in inputs])
        outer, self._graph = self._graph, body
        try:
            for result in write(inputs):
                # An output must be made in the graph that gives it.
                body.output.add(name=self.node("Identity", result))
        finally:
            self._graph = outer
        return body

    def finish(self, calling: Calling | None = None) -> Translation:
        refuse_all(self._refusals)
        versions = {"": OPSET, "com.microsoft": 1, "tenon": 1}
        opsets = [onnx.helper.make_opsetid(*pair) for pair in versions.items()]
        model = onnx.helper.make_model(self._graph, opset_imports=opsets)
        return Translation(model.SerializeToString(), self._weights, calling)
