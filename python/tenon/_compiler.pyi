from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from os import PathLike
from typing import TypeAlias

_Raw: TypeAlias = tuple[str, Sequence[int], bytes]

LOG_FORMAT: int
PACKING_PARAMETER: str
PROBE_ROW: int
TEXT_FORMAT: int

_Shape: TypeAlias = Sequence[int | str]
Flattened: TypeAlias = tuple[list[tuple[str, list[int], str, int]], Sequence[_Raw], list[int]]
Definer: TypeAlias = Callable[
    [Sequence[tuple[str, _Shape] | None], Mapping[str, object]], Flattened
]
_Decisions: TypeAlias = list[tuple[str, int, list[int]]]
# A kernel's key, template, nodes and decisions.
Kernel: TypeAlias = tuple[str, str, list[str], _Decisions]
_Notify: TypeAlias = Callable[[str], object]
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
    key: str
    nodes: list[str]
    target: str
    def general(self) -> Task | None: ...
    def decide(
        self, parameters: Mapping[str, int], adjusts: bool, /
    ) -> tuple[str, _Decisions, dict[str, float]]: ...

class Constant:
    def __init__(self, dtype: str, shape: Sequence[int], contents: bytes, /) -> None: ...

class Options:
    """Its attributes are the fields of `tenon::Options`."""

    def report_to(self, warn: _Notify, inform: _Notify, /) -> None: ...

class Executor(Enum):
    aot = 0
    vm = 1
    interpreter = 2

class Calibration:
    def add(self, output: str, values: object, /) -> None: ...

class Settings:
    calibration: Calibration | None
    observes: bool
    emits_c: bool
    foreign_system: str
    is_for_gpu: bool
    architecture: str
    target: str
    executor: Executor
    state: dict[str, str]
    plan: Mapping[str, Sequence[Mapping[str, int]]] | None
    profile: bool
    guard: bool
    seeds_all: bool
    progress: Callable[[str, int, int], None]
    def __init__(
        self, options: Options, model: str | PathLike[str], backends: Sequence[Backend], /
    ) -> None: ...

class Module:
    def describe(self, settings: Settings, /) -> str: ...

class Compilation:
    settings: Settings
    def __init__(self, module: Module, settings: Settings, /) -> None: ...
    @staticmethod
    def probe(module: Module, target: str, opt_level: int, /) -> Compilation: ...
    def signature(self) -> str: ...
    def show(self, stage: str, /) -> str: ...
    def formulas(self) -> Module: ...
    def call_graph(self) -> str: ...
    def tasks(self) -> list[Task]: ...
    def kernels(self) -> list[Kernel]: ...
    def values(self, outputs: Sequence[str], /) -> list[tuple[str, str, list[str], bool, bool]]: ...
    def expose(self, names: Sequence[str], /) -> None: ...
    def build(self, descriptor: int, /) -> Built: ...

class Program:
    def elaborate(self, settings: Settings, /) -> Module: ...
    def print(self, weights_file: bytes | None) -> str: ...
    def stored_weights(self) -> bytes: ...

class Needs:
    constants: int
    workspace: int
    live: int
    stack: int

class Built:
    description: str
    needs: Needs
    prefix: str
    call_graph: str
    keys: list[str]
    def save(self, contents: int, path: str | PathLike[str], /) -> None: ...

class Interpreter:
    def __init__(self, module: Module, seeds_all: bool = False) -> None: ...
    def run(self, inputs: Sequence[_Raw], entry: int, /) -> list[_Raw]: ...

def read_model(path: bytes, settings: Settings, operators: Mapping[str, Definer], /) -> Module: ...
def onnx_interface(model: bytes, /) -> str: ...
def import_decoder(description: str, settings: Settings, /) -> Module: ...
def import_onnx(
    model: bytes,
    settings: Settings,
    operators: Mapping[str, Definer],
    weights: Mapping[str, _Raw],
    /,
) -> Module: ...
def import_expressions(
    flattened: Flattened,
    inputs: Sequence[tuple[str, str, _Shape]],
    outputs: Sequence[str],
    settings: Settings,
    /,
) -> Module: ...
def differentiate(
    module: Module, inputs: Sequence[str], output: str | None, entry: str | None
) -> Module: ...
def parse(
    text: bytes, path: bytes | None, weights: Mapping[str, _Raw], line_names: Sequence[str]
) -> Program: ...
def wrong_file(model: bytes, /) -> str | None: ...
def external_data(model: bytes, /) -> dict[bytes, bytes]: ...
def require_intact_files() -> None: ...
def is_keyword(word: str, /) -> bool: ...
def builtin_names() -> list[str]: ...
def architecture_of(target: str, /) -> str: ...
def cuda_architectures_of(target: str, /) -> list[int]: ...
def read_log(
    path: str | PathLike[str], warn: _Notify, /
) -> tuple[
    list[tuple[str, str, dict[str, int], str, str, float]],
    list[tuple[str, str, dict[str, int], float]],
]: ...
def empty_probe() -> Module: ...
def arithmetic_probe() -> Module: ...
def memory_probe() -> Module: ...
def optional_passes() -> list[str]: ...
def onnx_operators() -> list[str]: ...
