"""The calls of kernels in a compiled model, and the data that flows between them.

Names come from the model, so all text here has had its control characters escaped.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self


def printable(text: str) -> str:
    """Escapes control characters, so that the text is safe on a terminal."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


@dataclass(frozen=True)
class Tensor:
    """A tensor and its producers, of which a branch may give several. Axes are in stored order."""

    type: str
    calls: tuple[int, ...]
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Call:
    number: int
    kernel: str
    nodes: tuple[str, ...]
    # Whether the call is inside a loop or a branch.
    is_nested: bool
    weight_bytes: int
    reads: tuple[Tensor, ...]
    # By the number of threads, its tasks at the typical sizes.
    tasks: Mapping[int, int] = field(default_factory=dict, compare=False)

    @property
    def title(self) -> str:
        """The title includes the call's number, since several calls may share a kernel."""
        return f"#{self.number} {self.kernel}"


@dataclass(frozen=True)
class CallGraph:
    calls: tuple[Call, ...]
    outputs: tuple[tuple[str, Tensor], ...]

    @classmethod
    def from_json(cls, text: str) -> Self:
        graph = json.loads(text)
        calls = (_call(number, call) for number, call in enumerate(graph["calls"]))
        outputs = ((printable(output["name"]), _tensor(output)) for output in graph["outputs"])
        return cls(tuple(calls), tuple(outputs))


def _call(number: int, call: Mapping[str, Any]) -> Call:
    nodes = tuple(map(printable, call["nodes"]))
    reads = tuple(map(_tensor, call["reads"]))
    tasks = {int(threads): count for threads, count in call["tasks"].items()}
    return Call(
        number, call["kernel"], nodes, call["depth"] > 0, call["weight_bytes"], reads, tasks
    )


def _tensor(tensor: Mapping[str, Any]) -> Tensor:
    inputs = tuple(map(printable, tensor["inputs"]))
    return Tensor(printable(tensor["type"]), tuple(tensor["calls"]), inputs)
