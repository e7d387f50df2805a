"""The operands and the context that a converter of an ATen operator is given."""

import operator
from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tenon._core.errors import UnsupportedError
from tenon._frontends.onnx_writer import NOTHING, Writer, type_code
from tenon._frontends.pytorch.tensors import numpy_dtype

END = 2**63 - 1


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor or a symbolic number. `meta` is the fake tensor or the symbol that was traced."""

    name: str
    meta: Any
    # Of a complex tensor, the names of the real and the imaginary part, if those are written.
    parts: tuple[str, str] | None = None

    @property
    def dtype(self) -> torch.dtype:
        return dtype_of(self.meta)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(getattr(self.meta, "shape", ()))

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        if self.rank == 0:
            raise UnsupportedError("an axis of a tensor of rank 0 is not supported")
        return dim % self.rank


# A string is the name of a value that has just been written.
Operand: TypeAlias = Value | str | float
Size: TypeAlias = Value | str | int
Input: TypeAlias = Size | Sequence[Size] | None

# A converter takes a `Call` and all the arguments of its operator's schema, in order. It returns a
# name or a list of names, which are then cast to the types that were traced.
CONVERTERS: dict[object, Callable[..., Any]] = {}
_Converter = TypeVar("_Converter", bound=Callable[..., Any])


def converts(
    *operators: object, into: dict[object, Callable[..., Any]] = CONVERTERS
) -> Callable[[_Converter], _Converter]:
    """A string names operators of ATen, with spaces between; the overload `default` is implied.

    An operator of a library that may not be loaded is known by a name such as `torchvision::nms`.
    """

    def register(converter: _Converter) -> _Converter:
        for each in operators:
            for target in map(aten_operator, each.split()) if isinstance(each, str) else [each]:
                into[target] = converter
        return converter

    return register


def along_an_axis(converter: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a converter whose operator takes a tensor of rank 0 as a vector of one element."""

    def convert(call: "Call", *arguments: Any) -> Any:
        lifted = (
            call.as_vector(each)
            if isinstance(each, Value) and isinstance(each.meta, torch.Tensor)
            else each
            for each in arguments
        )
        names = converter(call, *lifted)
        if call.first.dim():
            return names
        if isinstance(names, list):
            return [call.reshape(name, []) for name in names]
        return call.reshape(names, [])

    return convert


def aten_operator(name: str) -> object:
    if "::" in name:
        return name
    return operator.attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten)


def dtype_of(meta: object) -> torch.dtype:
    if isinstance(meta, bool | torch.SymBool):
        return torch.bool
    if isinstance(meta, int | torch.SymInt):
        return torch.int64
    return getattr(meta, "dtype", torch.float64)


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type in which PyTorch computes a result that it then stores as `dtype`."""
    if dtype == torch.bool:
        return torch.int32
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def same(first: object, second: object) -> bool:
    """Whether two traced sizes are equal in every run."""
    return bool(statically_known_true(first == second))


def refuse_if(condition: object, what: str) -> None:
    if condition:
        raise UnsupportedError(f"{what} is not supported")


def fixed(numbers: Any, count: int = 1) -> list[Any]:
    """Requires constants, as for an ONNX attribute. A single number is repeated `count` times."""
    listed = list(numbers) if isinstance(numbers, list | tuple) else [numbers]
    refuse_if(any(isinstance(each, Value) for each in listed), "a symbolic argument")
    return listed * count if len(listed) == 1 else listed


class Call:
    """A call of one operator. `result` is its traced value, and `used` lists the results read."""

    def __init__(self, writer: Writer, result: Any = None, used: Set[int] = frozenset()) -> None:
        self.writer, self.result, self.used = writer, result, used

    @property
    def first(self) -> Any:
        return self.result[0] if isinstance(self.result, list | tuple) else self.result

    @property
    def dtype(self) -> torch.dtype:
        return dtype_of(self.first)

    def ops(self, op: str, count: int, *inputs: Input, **attributes: Any) -> list[str]:
        """An integer among the inputs is a scalar of int64, and a list is a vector of them."""
        return self.writer.nodes(op, count, *map(self._input, inputs), **attributes)

    def op(self, op: str, *inputs: Input, **attributes: Any) -> str:
        return self.ops(op, 1, *inputs, **attributes)[0]

    def _input(self, given: Input) -> str:
        if given is None:
            return NOTHING
        if isinstance(given, Value | str):
            return given if isinstance(given, str) else given.name
        if isinstance(given, int) or all(isinstance(size, int) for size in given):
            return self.writer.constant(np.array(given, np.int64))
        return self.op("Concat", *(self.op("Unsqueeze", size, [0]) for size in given), axis=0)

    def cast(self, operand: Operand, dtype: torch.dtype | None = None) -> str:
        """Casts to `dtype`, or by default to the result's type."""
        dtype = dtype or self.dtype
        if isinstance(operand, Value) and operand.dtype == dtype:
            return operand.name
        if isinstance(operand, Value | str):
            return self.op("Cast", operand, to=type_code(numpy_dtype(dtype)))
        refuse_if(isinstance(operand, complex), "a complex number")
        with np.errstate(all="ignore"):
            return self.writer.constant(np.asarray(operand).astype(numpy_dtype(dtype)))

    def wide(self, operand: Operand) -> str:
        """Casts to the type in which the result is computed."""
        return self.cast(operand, widened(self.dtype))

    def rounded(self, operand: Operand) -> Operand:
        """Rounds to the result's type if that is a small float, as PyTorch does before widening."""
        if not self.dtype.is_floating_point or widened(self.dtype) == self.dtype:
            return operand
        if isinstance(operand, Value | str):
            is_rounded = isinstance(operand, Value) and operand.dtype == self.dtype
            return operand if is_rounded else self.cast(operand)
        refuse_if(isinstance(operand, complex), "a complex number")
        with np.errstate(all="ignore"):
            return float(np.asarray(operand, np.float32).astype(numpy_dtype(self.dtype)))

    def compute(self, op: str, *operands: Operand, **attributes: Any) -> str:
        return self.op(op, *map(self.wide, operands), **attributes)

    def scaled(self, operand: Operand, factor: Operand) -> str:
        return self.wide(operand) if factor == 1 else self.compute("Mul", operand, factor)

    def not_negative(self, indices: Value) -> str:
        return self.writer.require_not_negative(indices.name, numpy_dtype(indices.dtype))

    def size(self, x: Value, dim: int) -> int | str:
        size = x.shape[dim]
        return size if isinstance(size, int) else self.op("Gather", self.op("Shape", x), dim)

    def sizes(self, x: Value) -> list[int | str]:
        return [self.size(x, axis) for axis in range(x.rank)]

    def count(self, x: Value, axes: Sequence[int]) -> Size:
        """The product of the sizes of `axes`."""
        product: Size = 1
        for axis in axes:
            product = self.op("Mul", product, self.size(x, axis))
        return product

    def reshape(self, x: Value | str, shape: Input) -> str:
        return self.op("Reshape", x, shape, allowzero=1)

    def unsqueeze(self, x: Value | str, axes: Collection[int]) -> str:
        return self.op("Unsqueeze", x, list(axes)) if axes else self._input(x)

    def squeeze(self, x: Value | str, axes: Collection[int]) -> str:
        return self.op("Squeeze", x, list(axes)) if axes else self._input(x)

    def permute(self, x: Value | str, order: Sequence[int]) -> str:
        if list(order) == sorted(order):
            return self._input(x)
        return self.op("Transpose", x, perm=list(order))

    def as_vector(self, x: Value) -> Value:
        meta = torch.empty(1, dtype=x.dtype, device="meta")
        return x if x.rank else Value(self.unsqueeze(x, [0]), meta)

    def range(self, count: Size) -> str:
        return self.op("Range", 0, count, 1)
