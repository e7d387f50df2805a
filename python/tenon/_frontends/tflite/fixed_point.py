"""Integer arithmetic that rounds exactly as LiteRT's kernels do.

An operator that feeds its results back cannot round in its own way, since one step of difference
would spread to all later results. A number in Qm.n has m integer bits and n fractional bits.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.tflite.call import Call
from tenon._frontends.tflite.model import Tensor

Term: TypeAlias = "Integers | int"
# A multiplier's significand is in Q0.31.
SIGNIFICAND_BITS = 31


@dataclass(frozen=True)
class Integers:
    """A value of the graph. Its operators write nodes, and wrap on overflow."""

    call: Call
    name: str
    dtype: str

    @staticmethod
    def input(call: Call, position: int) -> "Integers":
        return Integers(call, call.raw(position), call.tensor(position).dtype.name)

    def apply(self, op: str, *others: Term, **attributes: Any) -> "Integers":
        name = self.call.node(op, self.name, *map(self._name_of, others), **attributes)
        return Integers(self.call, name, self.dtype)

    def __add__(self, other: Term) -> "Integers":
        return self.apply("Add", other)

    def __sub__(self, other: Term) -> "Integers":
        return self.apply("Sub", other)

    def __rsub__(self, other: int) -> "Integers":
        return self.constant(other) - self

    def __neg__(self) -> "Integers":
        return self.apply("Neg")

    def __mul__(self, other: Term) -> "Integers":
        return self.apply("Mul", other)

    def __and__(self, other: Term) -> "Integers":
        return self.apply("BitwiseAnd", other)

    def __lshift__(self, bits: Term) -> "Integers":
        return self.apply("BitShift", bits, direction="LEFT")

    def __rshift__(self, bits: Term) -> "Integers":
        """Rounds down, for either sign."""
        return self.apply("BitShift", bits, direction="RIGHT")

    def constant(self, value: np.typing.ArrayLike) -> "Integers":
        return Integers(self.call, self.call.writer.constant(value, self.dtype), self.dtype)

    def to(self, dtype: str) -> "Integers":
        return Integers(self.call, self.call.cast(self.name, dtype), dtype)

    def clip(self, low: int, high: int) -> "Integers":
        return self.apply("Clip", low, high)

    def saturate(self, dtype: str) -> "Integers":
        """Clips to the range of `dtype`, but keeps its own type."""
        return self.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)

    def if_below(self, limit: int, then: Term, otherwise: Term) -> "Integers":
        is_below = self.call.node("Less", self.name, self._name_of(limit))
        name = self.call.node("Where", is_below, self._name_of(then), self._name_of(otherwise))
        return Integers(self.call, name, self.dtype)

    def sum(self) -> "Integers":
        """Over the last axis, which stays with a size of 1."""
        return Integers(self.call, self.call.node("ReduceSum", self.name, [-1]), self.dtype)

    def _name_of(self, term: Term) -> str:
        return (term if isinstance(term, Integers) else self.constant(term)).name


def scale_of(tensor: Tensor, *, is_symmetric: bool = False) -> np.float32:
    quantization = tensor.quantization
    if quantization is None:
        raise ModelError(f"tensor {tensor.name!r} has no scale")
    if quantization.scale.ndim > 0:
        raise UnsupportedError(
            f"tensor {tensor.name!r} has a scale for each channel: quantise it with one scale"
        )
    if is_symmetric and quantization.zero != 0:
        raise UnsupportedError(
            f"tensor {tensor.name!r} has the zero point {quantization.zero}: "
            "quantise it symmetrically"
        )
    return np.float32(quantization.scale)


def zero_of(tensor: Tensor) -> int:
    scale_of(tensor)
    assert tensor.quantization is not None
    return int(tensor.quantization.zero)


def product_scale(lhs: np.float32, rhs: np.float32, result: np.float32) -> float:
    """The factor from a product of two codes to a code of the result, computed in float32."""
    with np.errstate(all="ignore"):
        return float(lhs * rhs / result)


def project(x: Integers, zero: int, weights: int) -> Integers:
    """Multiplies `x - zero` by the transpose of the int8 input at position `weights`, in int32."""
    call = x.call
    transposed = call.node("Transpose", call.raw(weights), perm=(1, 0))
    name = call.node("MatMulInteger", x.name, transposed, x.constant(zero).name)
    return Integers(call, name, "int32")


def high_product(a: Integers, b: Term, bits: int) -> Integers:
    """`a * b / 2**bits`, with ties rounded up."""
    return (a * b + (1 << bits - 1)) >> bits


def shift_rounding(x: Integers, bits: int, ties_up: np.typing.ArrayLike = False) -> Integers:
    """`x / 2**bits`, with ties rounded away from zero, except in the columns of `ties_up`."""
    if bits == 0:
        return x
    nudge = sign_mask(x)
    if np.any(ties_up):
        nudge *= x.constant(np.logical_not(ties_up))
    return (x + nudge + (1 << bits - 1)) >> bits


def sign_mask(x: Integers) -> Integers:
    """-1 where `x` is negative, and 0 elsewhere."""
    return x >> np.iinfo(x.dtype).bits - 1


@dataclass(frozen=True)
class Multiplier:
    """The real number `significand * 2**(exponent - 31)`."""

    significand: int
    exponent: int

    @staticmethod
    def nearest(factor: float, extra_bits: int = 0) -> "Multiplier":
        """To `factor * 2**extra_bits`. A float32 `factor` is held exactly, unless it is tiny."""
        fraction, exponent = math.frexp(factor)
        if not math.isfinite(factor) or exponent + extra_bits >= SIGNIFICAND_BITS:
            raise ModelError(f"its scales call for the factor {factor:g}, which overflows int32")
        if exponent < -SIGNIFICAND_BITS:
            return Multiplier(0, 0)
        return Multiplier(round(math.ldexp(fraction, SIGNIFICAND_BITS)), exponent + extra_bits)

    def times(self, x: Integers, ties_up: np.typing.ArrayLike = False) -> Integers:
        """From int32 to int32. It rounds twice: the product's high half, and then the shift."""
        raised = x << self.exponent if self.exponent > 0 else x
        high = high_product(raised.to("int64"), self.significand, SIGNIFICAND_BITS)
        return shift_rounding(high, max(-self.exponent, 0), ties_up).to("int32")


def rescale(x: Integers, factor: float) -> Integers:
    return Multiplier.nearest(factor).times(x)
