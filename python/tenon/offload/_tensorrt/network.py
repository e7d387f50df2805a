"""A TensorRT network under construction, with the tensors that stand for a region's values."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from tenon._core.arrays import Array
from tenon.offload._tensorrt.sizes import Formula, formula_of
from tenon.offload._views import Size, Value

# A `tensorrt.ITensor`.
Tensor = Any
Shape = Sequence[int | Size]

TYPES = {
    "float32": "FLOAT",
    "float16": "HALF",
    "bfloat16": "BF16",
    "int64": "INT64",
    "bool": "BOOL",
}
SIZE_OPERATIONS = {
    "+": "SUM",
    "-": "SUB",
    "*": "PROD",
    "//": "FLOOR_DIV",
    "min": "MIN",
    "max": "MAX",
}


class RefusedError(Exception):
    """TensorRT has refused a step, and has logged why."""


@dataclass(frozen=True)
class Port:
    """An engine's input or output. One with no value is empty, and only brings its size."""

    name: str
    shape: tuple[int | Size, ...]
    value: Value | None


class Network:
    def __init__(self, trt: ModuleType, definition: Any) -> None:
        self.trt = trt
        self.definition = definition
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        # TensorRT keeps only the addresses of weights, until the engine is built.
        self._arrays: list[Array] = []
        # Each value's tensors by type. The first is the one that was computed.
        self._tensors: dict[Value, dict[str, Tensor]] = {}
        # For each symbolic size, a tensor that has it, and the axis.
        self._axes: dict[Size, tuple[Tensor, int]] = {}

    def layer(
        self,
        kind: str,
        *arguments: object,
        inputs: Mapping[int, Tensor] | None = None,
        **settings: object,
    ) -> Tensor:
        """Calls `add_KIND`, sets the layer's properties and other inputs, and gives its result."""
        layer = getattr(self.definition, f"add_{kind}")(*arguments)
        if layer is None:
            raise RefusedError
        for name, value in settings.items():
            setattr(layer, name, value)
        for position, tensor in (inputs or {}).items():
            layer.set_input(position, tensor)
        return layer.get_output(0)

    def combine(self, operation: str, a: Tensor, b: Tensor) -> Tensor:
        return self.layer("elementwise", a, b, getattr(self.trt.ElementWiseOperation, operation))

    def weights(self, array: Array) -> Any:
        self._arrays.append(whole := np.ascontiguousarray(array))
        return self.trt.Weights(self._type(array.dtype.name), whole.ctypes.data, whole.size)

    def constant(self, array: Array) -> Tensor:
        return self.layer("constant", array.shape, self.weights(array))

    def add_input(self, value: Value) -> None:
        tensor = self._add_port(Port(value.name, value.shape, value), value.dtype.name)
        self.define(value, tensor, value.dtype.name)

    def add_output(self, value: Value) -> None:
        # The value's own tensor may be an input too, or another output.
        tensor = self.layer("identity", self.read(value, value.dtype.name))
        tensor.name = value.name
        self.definition.mark_output(tensor)
        self.outputs.append(Port(value.name, value.shape, value))

    def define(self, value: Value, tensor: Tensor, dtype: str) -> None:
        self._tensors[value] = {dtype: tensor}
        self._note_sizes(tensor, value.shape)

    def read(self, value: Value, dtype: str, rank: int = 0) -> Tensor:
        """The value in that type, with leading axes up to `rank`, which TensorRT does not add."""
        shape = (1,) * (rank - len(value.shape)) + value.shape
        if value.constant is not None:
            return self.constant(value.constant.astype(dtype).reshape(np.array(shape, np.int64)))
        forms = self._tensors[value]
        if dtype not in forms:
            forms[dtype] = self.layer("cast", next(iter(forms.values())), self._type(dtype))
        return forms[dtype] if shape == value.shape else self.reshape(forms[dtype], shape)

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        if is_static(shape):
            return self.layer("shuffle", tensor, reshape_dims=tuple(shape))
        sizes = self.shape_tensor(shape)
        return self.layer("shuffle", tensor, inputs={1: sizes}, zero_is_placeholder=False)

    def slice(
        self, tensor: Tensor, starts: Shape, shape: Shape, steps: Sequence[int], **settings: Any
    ) -> Tensor:
        inputs = settings.pop("inputs", {})
        fixed = []
        for position, sizes in enumerate((starts, shape), 1):
            fixed.append(tuple(size if isinstance(size, int) else 0 for size in sizes))
            if not is_static(sizes):
                inputs[position] = self.shape_tensor(sizes)
        return self.layer("slice", tensor, *fixed, tuple(steps), inputs=inputs, **settings)

    def shape_tensor(self, shape: Shape) -> Tensor:
        parts = [self._size(size) for size in shape]
        return parts[0] if len(parts) == 1 else self.layer("concatenation", parts, axis=0)

    def _size(self, size: int | Size) -> Tensor:
        """Follows from the network's own sizes if it can, so that TensorRT sees how they relate."""
        if isinstance(size, Size) and size in self._axes:
            tensor, axis = self._axes[size]
            return self.layer("slice", self.layer("shape", tensor), (axis,), (1,), (1,))
        formula = formula_of(size)
        # Two symbols may have one name, and a formula does not say which it means.
        counts = Counter(map(formula_of, self._axes))
        known = {own: x for x in self._axes if counts[own := formula_of(x)] == 1}
        if isinstance(size, int) or (not isinstance(formula, str) and _follows(formula, known)):
            return self._compute(formula, known)
        self._add_port(Port(f"size{size.position}", (size, 0), None), "float32")
        return self._size(size)

    def _compute(self, formula: Formula, known: Mapping[Formula, Size]) -> Tensor:
        if isinstance(formula, int):
            return self.constant(np.array([formula], np.int64))
        if isinstance(formula, str) or formula in known:
            return self._size(known[formula])
        a, b = (self._compute(part, known) for part in formula.operands)
        return self.combine(SIZE_OPERATIONS[formula.name], a, b)

    def _add_port(self, port: Port, dtype: str) -> Tensor:
        shape = tuple(size if isinstance(size, int) else -1 for size in port.shape)
        tensor = self.definition.add_input(port.name, self._type(dtype), shape)
        if tensor is None:
            raise RefusedError
        for axis, size in enumerate(port.shape):
            if isinstance(size, Size):
                tensor.set_dimension_name(axis, f"size{size.position}")
        self.inputs.append(port)
        self._note_sizes(tensor, port.shape)
        return tensor

    def _note_sizes(self, tensor: Tensor, shape: Shape) -> None:
        for axis, size in enumerate(shape):
            if isinstance(size, Size):
                self._axes.setdefault(size, (tensor, axis))

    def _type(self, dtype: str) -> Any:
        return getattr(self.trt.DataType, TYPES[dtype])


def is_static(sizes: Shape) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _follows(formula: Formula, known: Mapping[Formula, Size]) -> bool:
    if isinstance(formula, int) or formula in known:
        return True
    return (
        not isinstance(formula, str)
        and formula.name in SIZE_OPERATIONS
        and all(_follows(part, known) for part in formula.operands)
    )
