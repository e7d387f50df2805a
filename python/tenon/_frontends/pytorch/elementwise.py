"""Operators on each element, with PyTorch's promotion of types."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import torch

from tenon._frontends.pytorch.call import (
    Call,
    Operand,
    Value,
    converts,
    fixed,
    refuse_if,
    same,
    widened,
)
from tenon._frontends.pytorch.tensors import numpy_dtype

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 HardSwish Log Log1p Mish Neg "
    "Reciprocal Relu Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
)
_PLAIN = {op.lower(): op for op in _SAME_NAME.split()} | {
    "maximum": "Max",
    "minimum": "Min",
    "pow.Tensor_Tensor pow.Scalar": "Pow",
}
RELATIONS = {
    "eq": "Equal",
    "ne": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}


def plain(op: str, call: Call, *operands: Operand) -> str:
    return call.compute(op, *map(call.rounded, operands))


def _mul_operands(call: Call, x: Operand, y: Operand) -> tuple[Operand, Operand]:
    """PyTorch does not round a scalar multiplier or divisor to a 16-bit float."""
    is_single = not isinstance(y, Value) or all(same(size, 1) for size in y.shape)
    return call.rounded(x), y if is_single else call.rounded(y)


def _sum(op: str, call: Call, x: Operand, y: Operand, alpha: Operand) -> str:
    return call.compute(op, call.rounded(x), call.scaled(call.rounded(y), call.rounded(alpha)))


def logical(op: str, call: Call, *operands: Operand) -> str:
    return call.op(op, *(call.cast(each, torch.bool) for each in operands))


def bitwise(op: str, call: Call, *operands: Operand) -> str:
    return call.op(op if call.dtype == torch.bool else f"Bitwise{op}", *map(call.cast, operands))


def _shift(direction: str, call: Call, x: Operand, count: Operand) -> str:
    return call.op("BitShift", call.cast(x), call.cast(count), direction=direction)


def promoted(x: Any, y: Any) -> torch.dtype:
    def stand_in(operand: Any) -> object:
        if not isinstance(operand, Value):
            return operand
        if isinstance(operand.meta, torch.Tensor):
            return torch.empty([1] * operand.rank, dtype=operand.dtype, device="meta")
        return {torch.bool: False, torch.int64: 0}.get(operand.dtype, 0.0)

    first, second = stand_in(x), stand_in(y)
    dtype = torch.result_type(first, second)
    # Between two of Python's numbers, a float has 64 bits.
    numbers = not isinstance(first, torch.Tensor) and not isinstance(second, torch.Tensor)
    return torch.float64 if numbers and dtype.is_floating_point else dtype


def compare(relation: str, call: Call, x: Operand, y: Operand) -> str:
    dtype = promoted(x, y)
    dtype = torch.uint8 if dtype == torch.bool else dtype
    result = call.op(RELATIONS[relation], call.cast(x, dtype), call.cast(y, dtype))
    return call.op("Not", result) if relation == "ne" else result


def _round_to_integer(op: str, call: Call, x: Value) -> str:
    return call.op(op, x) if x.dtype.is_floating_point else x.name


def _test(op: str, call: Call, x: Value) -> str:
    return call.op(op, x if x.dtype.is_floating_point else call.cast(x, torch.float32))


for names, op in _PLAIN.items():
    converts(names)(partial(plain, op))
for relation in RELATIONS:
    converts(f"{relation}.Tensor {relation}.Scalar")(partial(compare, relation))
for op in ("And", "Or", "Xor"):
    converts(f"logical_{op.lower()}")(partial(logical, op))
    converts(f"bitwise_{op.lower()}.Tensor bitwise_{op.lower()}.Scalar")(partial(bitwise, op))
converts("logical_not")(partial(logical, "Not"))
converts("bitwise_not")(partial(bitwise, "Not"))
for side in ("left", "right"):
    converts(
        f"__{side[0]}shift__.Tensor __{side[0]}shift__.Scalar",
        f"bitwise_{side}_shift.Tensor bitwise_{side}_shift.Tensor_Scalar",
    )(partial(_shift, side.upper()))
for op in ("Ceil", "Floor", "Round"):
    converts(op.lower())(partial(_round_to_integer, op))
for op in ("IsInf", "IsNaN"):
    converts(op.lower())(partial(_test, op))

_FORMULAS: dict[str, Callable[..., str]] = {
    "add.Tensor add.Scalar": partial(_sum, "Add"),
    "sub.Tensor sub.Scalar": partial(_sum, "Sub"),
    "mul.Tensor mul.Scalar": lambda c, x, y: c.compute("Mul", *_mul_operands(c, x, y)),
    "div.Tensor div.Scalar": lambda c, x, y: c.compute("Div", *_mul_operands(c, x, y)),
    "fmod.Tensor fmod.Scalar": lambda c, x, y: c.compute("Mod", c.rounded(x), c.rounded(y), fmod=1),
    "rsqrt": lambda c, x: c.op("Reciprocal", c.compute("Sqrt", x)),
    "_neg_view": lambda c, x: c.compute("Neg", x),
    "exp2": lambda c, x: c.compute("Pow", 2, x),
    "log2": lambda c, x: _logarithm(c, x, 2),
    "log10": lambda c, x: _logarithm(c, x, 10),
    "signbit": lambda c, x: _has_sign(c, x),
    "copysign.Tensor copysign.Scalar": lambda c, x, y: c.op(
        "Where", _has_sign(c, y), c.op("Neg", c.compute("Abs", x)), c.compute("Abs", x)
    ),
    "fmax": lambda c, x, y: _ignoring_nan(c, "Max", x, y),
    "fmin": lambda c, x, y: _ignoring_nan(c, "Min", x, y),
    "silu": lambda c, x: c.compute("Mul", x, c.compute("Sigmoid", x)),
    "gelu": lambda c, x, approximate: c.op("Gelu", x, approximate=approximate),
    "hardsigmoid": lambda c, x: c.op("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    "leaky_relu": lambda c, x, slope: c.op("LeakyRelu", x, alpha=float(*fixed(slope))),
    "_prelu_kernel": lambda c, x, slope: c.op("PRelu", x, slope),
    "round.decimals": lambda c, x, decimals: c.compute(
        "Div", c.op("Round", c.scaled(x, 10.0**decimals)), 10.0**decimals
    ),
}
for names, formula in _FORMULAS.items():
    converts(names)(formula)


def _logarithm(call: Call, x: Value, base: int) -> str:
    """`n + log(x / base**n) / log(base)` for the nearest power, so that powers come out exact."""
    limits = np.finfo(numpy_dtype(widened(call.dtype)))
    # A denormal holds a power of two exactly, but a power of ten only to a few bits.
    least = limits.minexp - limits.nmant if base == 2 else math.ceil(math.log10(limits.tiny))
    most = limits.maxexp - 1 if base == 2 else math.floor(math.log10(limits.max))
    powers = [float(Fraction(base) ** n) for n in range(least, most + 1)]

    def roughly(value: Operand) -> str:
        return call.compute("Div", call.compute("Log", value), math.log(base))

    nearest = call.op(
        "Clip",
        call.cast(call.op("Round", roughly(x)), torch.int32),
        *(call.cast(each, torch.int32) for each in (least, most)),
    )
    place = call.op("Sub", nearest, call.cast(least, torch.int32))
    power = call.op("Gather", call.writer.constant(powers, limits.dtype), place)
    return call.compute("Add", nearest, roughly(call.compute("Div", x, power)))


def _ignoring_nan(call: Call, op: str, x: Value, y: Value) -> str:
    result = call.compute(op, x, y)
    for tested, other in ((x, y), (y, x)):
        result = call.op("Where", _test("IsNaN", call, tested), call.wide(other), result)
    return result


@converts("where.self")
def where(call: Call, condition: Operand, x: Operand, y: Operand) -> str:
    return call.op("Where", call.cast(condition, torch.bool), call.cast(x), call.cast(y))


@converts("pow.Tensor_Scalar")
def _power(call: Call, x: Value, exponent: Operand) -> str:
    if exponent == 0.5:
        return call.compute("Sqrt", x)
    return call.compute("Pow", x, call.rounded(exponent))


@converts("trunc")
def _truncate(call: Call, x: Operand) -> str:
    if not call.dtype.is_floating_point:
        return call.cast(x)
    negative = call.compute("Less", x, 0)
    return call.op("Where", negative, call.compute("Ceil", x), call.compute("Floor", x))


@converts("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(call: Call, x: Operand, y: Operand) -> str:
    if not call.dtype.is_floating_point:
        return call.compute("Mod", x, y)
    x, y = call.rounded(x), call.rounded(y)
    rest = call.compute("Mod", x, y, fmod=1)
    opposed = call.compute("Less", call.compute("Mul", rest, call.compute("Sign", y)), 0)
    return call.op("Where", opposed, call.compute("Add", rest, y), rest)


def floor_divide(call: Call, x: Operand, y: Operand) -> str:
    if not call.dtype.is_floating_point:
        return call.compute("Div", call.compute("Sub", x, remainder(call, x, y)), y)
    # The floor of the rounded quotient would make 1 // 0.1 ten, where it is nine.
    rest = call.compute("Mod", x, y, fmod=1)
    quotient = call.op("Round", call.compute("Div", call.compute("Sub", x, rest), y))
    opposed = call.compute("Less", call.compute("Mul", rest, call.compute("Sign", y)), 0)
    floor = call.compute("Sub", quotient, opposed)
    return call.op("Where", call.compute("Equal", y, 0), call.compute("Div", x, y), floor)


@converts("div.Tensor_mode div.Scalar_mode")
def _divide(call: Call, x: Operand, y: Operand, mode: str | None) -> str:
    x, y = _mul_operands(call, x, y)
    if mode == "floor":
        return floor_divide(call, x, y)
    quotient = call.compute("Div", x, y)
    return _truncate(call, quotient) if mode == "trunc" else quotient


def _has_sign(call: Call, x: Operand) -> str:
    """Whether `x` is negative or -0."""
    exact, zero = call.cast(x, torch.float64), call.cast(0, torch.float64)
    inverse = call.op("Reciprocal", exact)
    return call.op("Or", call.op("Less", exact, zero), call.op("Less", inverse, zero))


@converts("atan2")
def arctangent(call: Call, y: Operand, x: Operand) -> str:
    rise, run = call.compute("Abs", y), call.compute("Abs", x)
    # Two zeros or two infinities have no quotient.
    level = call.op("Equal", rise, run)
    slope = call.op("Where", level, call.op("Sign", rise), call.op("Div", rise, run))
    angle = call.op("Atan", slope)
    angle = call.op("Where", _has_sign(call, x), call.compute("Sub", math.pi, angle), angle)
    angle = call.op("Where", _has_sign(call, y), call.op("Neg", angle), angle)
    if not call.writer.for_gradient:
        return angle
    # `angle` has kinks on the axes and diagonals. `smooth` differs by a constant, and has none.
    steep = call.op("Neg", call.op("Atan", call.compute("Div", x, y)))
    flat = call.op("Atan", call.compute("Div", y, x))
    flat = call.op("Where", call.compute("Equal", x, 0), call.wide(0), flat)
    smooth = call.op("Where", call.op("Greater", rise, run), steep, flat)
    return call.op("tenon.Surrogate", angle, smooth)


@converts("clamp hardtanh clamp.Tensor")
def _clamp(call: Call, x: Value, least: Operand | None, most: Operand | None) -> str:
    if not isinstance(least, Value) and not isinstance(most, Value):
        bounds = [None if each is None else call.wide(each) for each in (least, most)]
        return call.op("Clip", call.wide(x), *bounds)
    result = call.wide(x) if least is None else call.compute("Max", x, least)
    return result if most is None else call.compute("Min", result, most)


@converts("elu")
def _elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> str:
    if input_scale == 1:
        return call.scaled(call.compute("Elu", x, alpha=float(*fixed(alpha))), scale)
    negative = call.scaled(call.op("Expm1", call.scaled(x, input_scale)), alpha)
    positive = call.compute("Greater", x, 0)
    return call.scaled(call.op("Where", positive, call.wide(x), negative), scale)


@converts("native_dropout")
def _dropout(call: Call, x: Value, rate: float, training: bool | None) -> list[str]:
    refuse_if(training is not False and rate != 0, "dropout in training mode (call eval())")
    return [x.name]
