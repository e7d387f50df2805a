from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

_Raw: TypeAlias = tuple[str, Sequence[int], bytes]

PROBE_ROW: int
TEXT_FORMAT: int

_Shape: TypeAlias = Sequence[int | str]
Flattened: TypeAlias = tuple[list[tuple[str, list[int], str, int]], Sequence[_Raw], list[int]]
Definer: TypeAlias = Callable[
    [Sequence[tuple[str, _Shape] | None], Mapping[str, object]], Flattened
]
_Constants: TypeAlias = Mapping[int, Module]

class Pattern:
    @staticmethod
    def any(name: str, /) -> Pattern: ...
    @staticmethod
    def constant(name: str, /) -> Pattern: ...
    @staticmethod
    def op(name: str, inputs: Sequence[Pattern] | None) -> Pattern: ...
    def either(self, other: Pattern, /) -> Pattern: ...
    def named(self, name: str, /) -> Pattern: ...
    def unless(self, objection: Callable[[str, _Constants], str | None], /) -> Pattern: ...

class Backend:
    @staticmethod
    def dnnl() -> Backend: ...
    @staticmethod
    def in_python(
        name: str,
        patterns: Sequence[tuple[str, Pattern]],
        emit: Callable[[str, _Constants], tuple[str, Sequence[_Raw]]],
        build: Callable[[Sequence[str]], tuple[bytes, Sequence[bytes]]],
        merges: bool,
        binds_constants: bool,
        is_for_cuda: bool,
        /,
    ) -> Backend: ...

class Task:
    def identity(self) -> str: ...
    def origins(self) -> list[str]: ...
    def target(self) -> str: ...
    def general(self) -> Task | None: ...
    def decide(
        self, parameters: Mapping[str, int], adjusts: bool, /
    ) -> tuple[str, list[tuple[str, int, list[int]]], dict[str, float]]: ...

class Options:
    parameters: Callable[[Task], Mapping[str, int]] | None
    backends: Sequence[Backend]
    weights: str
    precision: str
    vm: bool
    profile: bool
    guard: bool
    progress: Callable[[str, int, int], None]
    def __init__(
        self,
        name: str,
        target: str,
        opt_level: int,
        disabled_passes: Sequence[str],
        state: Mapping[str, str] = ...,
        /,
    ) -> None: ...

class Module:
    def describe(self, options: Options, /) -> str: ...

class Program:
    def elaborate(
        self, shapes: Mapping[str, Sequence[int | str]], constants: Mapping[str, _Raw], /
    ) -> Module: ...
    def print(self, weights_file: bytes | None) -> str: ...
    def stored_weights(self) -> bytes: ...

class Needs:
    constants: int
    workspace: int
    live: int
    stack: int

class Compiled:
    outline: str
    needs: Needs
    def write_static_library(self, library: int, descriptor: int, /) -> None: ...

class Interpreter:
    def __init__(self, module: Module, /) -> None: ...
    def run(self, inputs: Sequence[_Raw], entry: int, /) -> list[_Raw]: ...

def import_onnx(
    source: int | bytes,
    path: bytes | None,
    shapes: Mapping[str, Sequence[int | str]],
    constants: Mapping[str, _Raw],
    weights: Mapping[str, _Raw] = ...,
    operators: Mapping[str, Definer] = ...,
) -> Module: ...
def import_expressions(
    flattened: Flattened,
    inputs: Sequence[tuple[str, str, _Shape]],
    outputs: Sequence[str],
    shapes: Mapping[str, _Shape],
    constants: Mapping[str, _Raw],
    /,
) -> Module: ...
def differentiate(
    module: Module, inputs: Sequence[str], output: str | None, entry: str | None
) -> Module: ...
def parse(
    text: bytes, path: bytes | None, weights: Mapping[str, _Raw], line_names: Sequence[str]
) -> Program: ...
def default_name(stem: bytes, /) -> str: ...
def builtin_names() -> list[str]: ...
def architecture_of(target: str, /) -> str: ...
def cuda_architectures_of(target: str, /) -> list[int]: ...
def has_precision(options: Options, /) -> bool: ...
def optimize(module: Module, options: Options, /) -> Module: ...
def compile(module: Module, options: Options, descriptor: int, /) -> Compiled: ...
def show(module: Module, options: Options, stage: str, /) -> str: ...
def outline(module: Module, options: Options, /) -> str: ...
def empty_probe() -> Module: ...
def arithmetic_probe() -> Module: ...
def memory_probe() -> Module: ...
def optional_passes() -> list[str]: ...
def onnx_operators() -> list[str]: ...
