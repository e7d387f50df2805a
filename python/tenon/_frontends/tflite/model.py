"""The contents of a `.tflite` file, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon._core.arrays import Array
from tenon._core.errors import ModelError, UnsupportedError

# The kind of the one custom operator whose options are read.
DETECTION = "custom operator 'TFLite_Detection_PostProcess'"
# The refusal of a variable, which is lifted if the variable becomes a session's state.
KEEPS_STATE = "keeps state between runs"


@dataclass(frozen=True)
class Quantization:
    """A value `q` stands for `scale * (q - zero)`. Both are scalars, or vectors along `axis`."""

    scale: Array
    zero: Array
    axis: int

    def same_as(self, other: "Quantization | None") -> bool:
        return (
            other is not None
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero, other.zero)
        )


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: np.dtype[Any]
    # Except for inputs and constants, the shape is only what the converter expected.
    shape: tuple[int, ...]
    free_axes: frozenset[int] = frozenset()
    quantization: Quantization | None = None
    data: Array | None = None
    has_rank: bool = True
    # Why the tensor is not supported, if it is not.
    refusal: str | None = None
    is_variable: bool = False

    def require_supported(self) -> None:
        if self.refusal is not None:
            raise UnsupportedError(f"tensor {self.name!r} {self.refusal}")


@dataclass(frozen=True)
class Operator:
    # The operator's name in the schema, such as CONV_2D.
    kind: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    # The keys are the schema's accessors, such as StrideW, or a custom operator's own names.
    options: Mapping[str, Any]
    # Tensors that hold no values, but give the scales of results within the operator.
    intermediates: Sequence[Tensor | None]


@dataclass(frozen=True)
class Subgraph:
    tensors: Sequence[Tensor]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    operators: Sequence[Operator]


@dataclass(frozen=True)
class Signature:
    subgraph: int
    inputs: Sequence[tuple[str, Tensor]]
    outputs: Sequence[tuple[str, Tensor]]


@dataclass(frozen=True)
class Model:
    subgraphs: Sequence[Subgraph]
    signatures: Mapping[str, Signature]

    def subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self.subgraphs):
            raise ModelError(f"there is no subgraph {index}")
        return self.subgraphs[index]
