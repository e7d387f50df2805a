"""Front ends for frameworks that only Python can reach.

Each spells its model in ONNX's operators, in memory, so that one importer builds every graph. Each
is imported on first use, since it needs its framework.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Protocol

from tenon._arrays import Array
from tenon._errors import Error
from tenon._signature import Shapes
from tenon._values import Result

# By a file's suffix, and by the package of a class that the source derives from: the module that
# translates it, and the extra that installs what that needs.
SUFFIXES = {
    ".pt2": "pytorch",
    ".pt": "torchscript",
    ".tflite": "tflite",
    ".keras": "keras",
    ".h5": "keras",
}
PACKAGES = {"keras": "keras", "torch": "pytorch"}
EXTRAS = {"pytorch": "torch", "torchscript": "torch", "tflite": "tflite", "keras": "keras"}


class Calling(Protocol):
    """How the source is called, where that is not with plain tensors."""

    def flatten(
        self, positional: Sequence[object], named: Mapping[str, object]
    ) -> Mapping[str, object]: ...

    def nest(self, outputs: Sequence[Result]) -> object: ...


@dataclass(frozen=True)
class Translation:
    """`graph` is a serialised `onnx.ModelProto`, which reads `weights` by name.

    `traced` has the shapes of inputs whose fixed sizes may be built into the graph. `state` is
    the source's own, as `tenon.compile` takes it.
    """

    graph: bytes
    weights: Mapping[str, Array] = field(default_factory=dict)
    calling: Calling | None = None
    traced: Shapes = field(default_factory=dict)
    state: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Tracing:
    """The keywords of `tenon.compile` for a source that must be run to be read."""

    example_inputs: object = None
    dynamic_shapes: object = None
    shapes: Shapes = field(default_factory=dict)
    # The graph will be differentiated, so it must also say where a gradient stops.
    for_gradient: bool = False

    def require_none(self) -> None:
        if self.example_inputs is not None or self.dynamic_shapes is not None:
            raise Error("example_inputs and dynamic_shapes are for PyTorch and Keras models")


def front_end_of(source: object) -> str | None:
    if isinstance(source, Path):
        return SUFFIXES.get(source.suffix)
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    return next((name for package, name in PACKAGES.items() if package in packages), None)


def translate(front_end: str, source: object, tracing: Tracing) -> Translation:
    try:
        module = import_module(f"{__name__}.{front_end}")
    except ModuleNotFoundError as error:
        extra = EXTRAS[front_end]
        raise Error(f"{error.name} is missing: pip install 'tenon-compiler[{extra}]'") from None
    function: Callable[[object, Tracing], Translation] = module.translate
    return function(source, tracing)
