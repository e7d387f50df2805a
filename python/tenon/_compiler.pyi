from collections.abc import Mapping, Sequence
from typing import TypeAlias

_Raw: TypeAlias = tuple[str, Sequence[int], bytes]

class Options:
    def __init__(
        self,
        name: str,
        target: str,
        opt_level: int,
        disabled_passes: Sequence[str],
        state: Mapping[str, str] = ...,
        /,
    ) -> None: ...

class Graph:
    def describe(self, options: Options, /) -> str: ...

class Interpreter:
    def __init__(self, graph: Graph, /) -> None: ...
    def run(self, inputs: Sequence[_Raw], /) -> list[_Raw]: ...

def import_onnx(
    source: int | bytes,
    folder: bytes | None,
    shapes: Mapping[str, Sequence[int | str]],
    constants: Mapping[str, _Raw],
) -> Graph: ...
def optimize(graph: Graph, options: Options, /) -> Graph: ...
def compile(graph: Graph, options: Options, descriptor: int, /) -> None: ...
def show(graph: Graph, options: Options, stage: str, /) -> str: ...
def optional_passes() -> list[str]: ...
def onnx_operators() -> list[str]: ...
