"""One operator, as the rule that translates it sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.onnx_writer import Writer, type_code
from tenon._frontends.tflite.model import Grid, Operator, Tensor

# A value's name, or a constant: int64 for integers, and float32 for a float.
Operand: TypeAlias = str | float | Sequence[int]
# It returns the operator's outputs, as they are stored.
Rule: TypeAlias = Callable[["Call"], str | list[str]]
Rules: TypeAlias = Mapping[str, Rule]

# The bounds of each fused activation, by its number in the schema.
ACTIVATIONS = {0: None, 1: (0, None), 2: (-1, 1), 3: (0, 6)}
TANH = 4
REFUSED_ACTIVATIONS = {TANH: "TANH", 5: "SIGN_BIT"}
CODE_TYPES = ("int8", "uint8", "int16")
# These repeat what the tensors say, or choose among LiteRT's ways of rounding.
REDUNDANT_OPTIONS = {
    *("AsymmetricQuantizeInputs", "DepthMultiplier", "InDataType", "Num", "NumSplits"),
    *("OutDataType", "OutType", "OutputType", "PotScaleInt16", "QuantizedBiasType", "ValuesCount"),
}


class Call:
    def __init__(
        self,
        operator: Operator,
        writer: Writer,
        value_of: Callable[[Tensor], str],
        inline: Callable[[int, Sequence[str]], list[str]],
    ) -> None:
        self.writer, self.outputs = writer, operator.outputs
        self.input_count = len(operator.inputs)
        # Translates a subgraph in place, given its inputs.
        self.inline = inline
        self._operator, self._value_of = operator, value_of
        self._read_options = set(REDUNDANT_OPTIONS)

    def option(self, name: str) -> Any:
        """As in LiteRT, an operator that has no options takes each to be 0."""
        self._read_options.add(name)
        return self._operator.options.get(name, 0)

    def unread_options(self) -> list[str]:
        options = self._operator.options
        return [name for name in options if options[name] and name not in self._read_options]

    def has(self, position: int) -> bool:
        return position < self.input_count and self._operator.inputs[position] is not None

    def tensor(self, position: int) -> Tensor:
        tensor = self._operator.inputs[position] if position < self.input_count else None
        if tensor is None:
            raise ModelError(f"input {position} is missing")
        return tensor

    @property
    def output(self) -> Tensor:
        if not self.outputs:
            raise ModelError("it has no output")
        return self.outputs[0]

    def shape(self, position: int, rank: int) -> tuple[int, ...]:
        """As declared, which is to be trusted only for weights and channels."""
        shape = self.tensor(position).shape
        if len(shape) != rank:
            raise ModelError(f"input {position} has {len(shape)} axes, but needs {rank}")
        return shape

    def rank(self, position: int) -> int:
        """As declared. The compiler checks it, since an older file may leave it out."""
        if not self.tensor(position).has_rank:
            raise UnsupportedError(f"the file gives no rank for its input {position}")
        rank = len(self.tensor(position).shape)
        actual = self.node("Size", self.node("Shape", self.raw(position)))
        message = f"input {position} does not have the {rank} axes that the file declares"
        self.writer.require(self.node("Equal", actual, rank), message)
        return rank

    def known(self, position: int, what: str) -> list[int]:
        """The elements of an input that must be a constant of integers."""
        data = self.tensor(position).data
        if data is None:
            raise UnsupportedError(f"its {what} must be constant")
        if data.dtype.kind not in "iu" or data.dtype == np.uint64:
            raise ModelError(f"its {what} cannot have type {data.dtype}")
        return [int(element) for element in data.flat]

    def axis(self, position: int) -> int:
        axes = self.known(position, "axis")
        if len(axes) != 1:
            raise ModelError(f"it takes one axis, not {len(axes)}")
        return axes[0]

    def raw(self, position: int) -> str:
        """An input as it is stored: its codes, if it is quantised."""
        return self._value_of(self.tensor(position))

    def all_raw(self) -> list[str]:
        return [self.raw(position) for position in range(self.input_count)]

    def integers(self, position: int) -> str:
        return self.cast(self.raw(position), np.int64)

    def indices(self, position: int) -> str:
        return self.writer.require_not_negative(self.integers(position), np.int64)

    def real(self, position: int, order: Sequence[int] | None = None) -> str:
        """The numbers that an input stands for, with its axes in `order`."""
        tensor, x = self.tensor(position), self.raw(position)
        if order is not None:
            x = self.node("Transpose", x, perm=order)
        if tensor.grid is None:
            return x
        axis = _axis_of(tensor, tensor.grid)
        if order is not None and axis in order:
            axis = order.index(axis)
        return self.node("DequantizeLinear", x, *self._parameters(tensor.grid), axis=axis)

    def weights(self, position: int, order: Sequence[int], data: int = 0) -> str:
        """As `real`, for what multiplies the input at `data`."""
        # LiteRT reads such bytes as signed, whatever the file says.
        if self.tensor(data).grid is None and self.tensor(position).dtype == np.uint8:
            raise UnsupportedError("it has uint8 weights, but its input is not quantised")
        return self.real(position, order)

    def stored(self, y: str) -> str:
        """The output, from the numbers that it stands for."""
        output = self.output
        if output.grid is None:
            if output.dtype.kind in "iu" and self.tensor(0).grid is not None:
                raise UnsupportedError("its input is quantised, but its integer output is not")
            return y
        if output.dtype.name not in CODE_TYPES:
            raise UnsupportedError(f"its output is quantised to {output.dtype}")
        axis = _axis_of(output, output.grid)
        return self.node("QuantizeLinear", y, *self._parameters(output.grid), axis=axis)

    def activated(self, y: str) -> str:
        """The output, from the numbers before the fused activation."""
        return self.stored(self.fused_activation(y))

    def fused_activation(self, y: str) -> str:
        code = self.option("FusedActivationFunction")
        if code not in ACTIVATIONS:
            name = REFUSED_ACTIVATIONS.get(code, code)
            raise UnsupportedError(f"the fused activation {name} is not supported")
        bounds = ACTIVATIONS[code]
        return y if bounds is None else self.clip(y, *bounds)

    def keeps_grid(self, position: int) -> bool:
        grid = self.tensor(position).grid
        return self.output.grid is None if grid is None else grid.same_as(self.output.grid)

    def require_same_grid(self, *positions: int) -> None:
        """For operators that LiteRT applies to codes, whatever they stand for."""
        if not all(map(self.keeps_grid, positions)):
            raise UnsupportedError("its input and output differ in scale or zero point")

    def node(self, op: str, *operands: Operand, **attributes: Any) -> str:
        return self.writer.node(op, *map(self.value, operands), **attributes)

    def value(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        return self.writer.constant(operand, np.float32 if isinstance(operand, float) else np.int64)

    def number(self, value: float) -> str:
        """In the type of the numbers that the output stands for."""
        dtype = self.output.dtype if self.output.grid is None else np.dtype(np.float32)
        return self.writer.constant(np.asarray(value).astype(dtype))

    def cast(self, x: str, dtype: np.typing.DTypeLike) -> str:
        return self.node("Cast", x, to=type_code(dtype))

    def clip(self, x: str, low: float, high: float | None) -> str:
        if high is None:
            return self.node("Relu", x)
        return self.node("Clip", x, self.number(low), self.number(high))

    def size(self, x: str, axis: int) -> str:
        """A vector of one element."""
        return self.node("Gather", self.node("Shape", x), [axis])

    def join(self, *vectors: Operand) -> str:
        return self.node("Concat", *vectors, axis=0)

    def _parameters(self, grid: Grid) -> tuple[str, str]:
        return self.writer.constant(grid.scale), self.writer.constant(grid.zero)


def _axis_of(tensor: Tensor, grid: Grid) -> int:
    if grid.scale.ndim == 0:
        return 0
    if grid.axis < 0 or tensor.shape[grid.axis : grid.axis + 1] != grid.scale.shape:
        raise ModelError(f"the scales of tensor {tensor.name!r} do not fit its axis {grid.axis}")
    return grid.axis
