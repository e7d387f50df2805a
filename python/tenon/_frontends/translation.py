"""What a front end is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tenon._core.arrays import Array
from tenon._core.errors import Error
from tenon._runtime.calling import Calling
from tenon._runtime.signature import Shapes


@dataclass(frozen=True)
class Translation:
    """`graph` is a serialised `onnx.ModelProto`, which reads `weights` by name.

    `traced` has the shapes of inputs whose fixed sizes may be built into the graph. `state` is the
    model's own state, in the form that `tenon.compile(state=)` takes.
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
