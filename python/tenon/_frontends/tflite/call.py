"""The context that a rule is given to translate one operator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.onnx_writer import type_code
from tenon._frontends.tflite.model import Operator, Quantization, Tensor
from tenon._frontends.tflite.scan import ScanWriter

# A value's name, or a constant: int64 for integers, and float32 for a float.
Operand: TypeAlias = str | float | Sequence[int]
# A rule returns the operator's outputs in their stored types, quantised if need be.
Rule: TypeAlias = Callable[["Call"], str | list[str]]
Rules: TypeAlias = Mapping[str, Rule]

# The bounds of each fused activation, by its number in the schema.
ACTIVATIONS = {0: None, 1: (0, None), 2: (-1, 1), 3: (0, 6)}
RELU, TANH = 1, 4
REFUSED_ACTIVATIONS = {TANH: "TANH", 5: "SIGN_BIT"}
QUANTIZED_TYPES = ("int8", "uint8", "int16")
# These options repeat what the tensors say, or choose among LiteRT's ways of rounding.
REDUNDANT_OPTIONS = {
    *("AsymmetricQuantizeInputs", "DepthMultiplier", "InDataType", "Num", "NumSplits"),
    *("OutDataType", "OutType", "OutputType", "PotScaleInt16", "QuantizedBiasType", "ValuesCount"),
}


class Call:
    def __init__(
        self,
        operator: Operator,
        writer: ScanWriter,
        value_of: Callable[[Tensor], str],
        inline: Callable[[int, Sequence[str]], list[str]],
    ) -> None:
        self.kind, self.writer, self.outputs = operator.kind, writer, operator.outputs
        self.input_count, self.intermediates = len(operator.inputs), operator.intermediates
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
        """An input's declared shape, which can be trusted only for weights and channels."""
        shape = self.tensor(position).shape
        if len(shape) != rank:
            raise ModelError(f"input {position} has {len(shape)} axes, but needs {rank}")
        return shape

    def require_form(self, position: int, shape: Sequence[int], *dtypes: str) -> None:
        """Checks the declared shape of weights, and that their type is one of any `dtypes`."""
        tensor = self.tensor(position)
        if tensor.shape != tuple(shape):
            raise ModelError(f"input {position} has shape {[*tensor.shape]}, but needs {[*shape]}")
        if dtypes and tensor.dtype.name not in dtypes:
            needed = " or ".join(dtypes)
            raise ModelError(f"input {position} has type {tensor.dtype}, but needs {needed}")

    def rank(self, position: int) -> int:
        """An input's declared rank. The compiler checks it, since an older file may omit it."""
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
        """An input as it is stored, without dequantising it."""
        return self._value_of(self.tensor(position))

    def all_raw(self) -> list[str]:
        return [self.raw(position) for position in range(self.input_count)]

    def integers(self, position: int) -> str:
        return self.cast(self.raw(position), np.int64)

    def indices(self, position: int) -> str:
        return self.writer.require_not_negative(self.integers(position), np.int64)

    def real(self, position: int, order: Sequence[int] | None = None) -> str:
        """An input's real values, dequantised if need be, with its axes in `order`."""
        tensor, x = self.tensor(position), self.raw(position)
        if order is not None:
            x = self.node("Transpose", x, perm=order)
        if tensor.quantization is None:
            return x
        axis = _axis_of(tensor, tensor.quantization)
        if order is not None and axis in order:
            axis = order.index(axis)
        return self.node("DequantizeLinear", x, *self._parameters(tensor.quantization), axis=axis)

    def weights(self, position: int, order: Sequence[int], data: int = 0) -> str:
        """The real values of weights that multiply the input at position `data`."""
        # LiteRT reads such bytes as signed, whatever the file says.
        if self.tensor(data).quantization is None and self.tensor(position).dtype == np.uint8:
            raise UnsupportedError("it has uint8 weights, but its input is not quantised")
        return self.real(position, order)

    def stored(self, y: str) -> str:
        """Quantises the real values `y`, if the output is quantised."""
        output = self.output
        if output.quantization is None:
            if output.dtype.kind in "iu" and self.tensor(0).quantization is not None:
                raise UnsupportedError("its input is quantised, but its integer output is not")
            return y
        if output.dtype.name not in QUANTIZED_TYPES:
            raise UnsupportedError(f"its output is quantised to {output.dtype}")
        axis = _axis_of(output, output.quantization)
        return self.node("QuantizeLinear", y, *self._parameters(output.quantization), axis=axis)

    def activated(self, y: str) -> str:
        """Applies the fused activation to `y`, and quantises it if the output is quantised."""
        return self.stored(self.fused_activation(y))

    def fused_activation(self, y: str) -> str:
        code = self.option("FusedActivationFunction")
        if code not in ACTIVATIONS:
            name = REFUSED_ACTIVATIONS.get(code, code)
            raise UnsupportedError(f"the fused activation {name} is not supported")
        bounds = ACTIVATIONS[code]
        return y if bounds is None else self.clip(y, *bounds)

    def recurrent_activation(self, y: str) -> str:
        """An operator with variables also allows TANH."""
        is_tanh = self.option("FusedActivationFunction") == TANH
        return self.node("Tanh", y) if is_tanh else self.fused_activation(y)

    def keeps_scale(self, position: int) -> bool:
        before, after = self.tensor(position).quantization, self.output.quantization
        return after is None if before is None else before.same_as(after)

    def require_same_scale(self, *positions: int) -> None:
        """LiteRT applies some operators to quantised values without requantising them."""
        if not all(map(self.keeps_scale, positions)):
            raise UnsupportedError("its input and output differ in scale or zero point")

    def node(self, op: str, *operands: Operand, **attributes: Any) -> str:
        return self.writer.node(op, *map(self.value, operands), **attributes)

    def value(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        return self.writer.constant(operand, np.float32 if isinstance(operand, float) else np.int64)

    def number(self, value: float) -> str:
        """A constant in the type of the output's real values."""
        dtype = self.output.dtype if self.output.quantization is None else np.dtype(np.float32)
        return self.writer.constant(np.asarray(value).astype(dtype))

    def cast(self, x: str, dtype: np.typing.DTypeLike) -> str:
        return self.node("Cast", x, to=type_code(dtype))

    def clip(self, x: str, low: float, high: float | None) -> str:
        if high is None:
            return self.node("Relu", x)
        return self.node("Clip", x, self.number(low), self.number(high))

    def size(self, x: str, axis: int) -> str:
        """The size of an axis, as a vector of one element."""
        return self.node("Gather", self.node("Shape", x), [axis])

    def join(self, *vectors: Operand) -> str:
        return self.node("Concat", *vectors, axis=0)

    def _parameters(self, quantization: Quantization) -> tuple[str, str]:
        return self.writer.constant(quantization.scale), self.writer.constant(quantization.zero)


def _axis_of(tensor: Tensor, quantization: Quantization) -> int:
    if quantization.scale.ndim == 0:
        return 0
    if (
        quantization.axis < 0
        or tensor.shape[quantization.axis : quantization.axis + 1] != quantization.scale.shape
    ):
        raise ModelError(
            f"the scales of tensor {tensor.name!r} do not fit its axis {quantization.axis}"
        )
    return quantization.axis
