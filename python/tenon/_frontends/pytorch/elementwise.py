"""Operators on each element, with PyTorch's promotion of types."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import torch

from tenon._frontends.pytorch.call import (
    Operand,
    Site,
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


def plain(op: str, site: Site, *operands: Operand) -> str:
    return site.compute(op, *map(site.rounded, operands))


def _factors(site: Site, x: Operand, y: Operand) -> tuple[Operand, Operand]:
    """To multiply or divide by a single number, PyTorch does not round it to a narrow float."""
    is_single = not isinstance(y, Value) or all(same(size, 1) for size in y.shape)
    return site.rounded(x), y if is_single else site.rounded(y)


def _sum(op: str, site: Site, x: Operand, y: Operand, alpha: Operand) -> str:
    return site.compute(op, site.rounded(x), site.scaled(site.rounded(y), site.rounded(alpha)))


def logical(op: str, site: Site, *operands: Operand) -> str:
    return site.op(op, *(site.cast(each, torch.bool) for each in operands))


def bitwise(op: str, site: Site, *operands: Operand) -> str:
    return site.op(op if site.dtype == torch.bool else f"Bitwise{op}", *map(site.cast, operands))


def _shift(direction: str, site: Site, x: Operand, count: Operand) -> str:
    return site.op("BitShift", site.cast(x), site.cast(count), direction=direction)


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


def compare(relation: str, site: Site, x: Operand, y: Operand) -> str:
    dtype = promoted(x, y)
    dtype = torch.uint8 if dtype == torch.bool else dtype
    result = site.op(RELATIONS[relation], site.cast(x, dtype), site.cast(y, dtype))
    return site.op("Not", result) if relation == "ne" else result


def _whole(op: str, site: Site, x: Value) -> str:
    return site.op(op, x) if x.dtype.is_floating_point else x.name


def _test(op: str, site: Site, x: Value) -> str:
    return site.op(op, x if x.dtype.is_floating_point else site.cast(x, torch.float32))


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
    converts(op.lower())(partial(_whole, op))
for op in ("IsInf", "IsNaN"):
    converts(op.lower())(partial(_test, op))

_FORMULAS: dict[str, Callable[..., str]] = {
    "add.Tensor add.Scalar": partial(_sum, "Add"),
    "sub.Tensor sub.Scalar": partial(_sum, "Sub"),
    "mul.Tensor mul.Scalar": lambda s, x, y: s.compute("Mul", *_factors(s, x, y)),
    "div.Tensor div.Scalar": lambda s, x, y: s.compute("Div", *_factors(s, x, y)),
    "fmod.Tensor fmod.Scalar": lambda s, x, y: s.compute("Mod", s.rounded(x), s.rounded(y), fmod=1),
    "rsqrt": lambda s, x: s.op("Reciprocal", s.compute("Sqrt", x)),
    "exp2": lambda s, x: s.compute("Pow", 2, x),
    "log2": lambda s, x: _logarithm(s, x, 2),
    "log10": lambda s, x: _logarithm(s, x, 10),
    "signbit": lambda s, x: _has_sign(s, x),
    "copysign.Tensor copysign.Scalar": lambda s, x, y: s.op(
        "Where", _has_sign(s, y), s.op("Neg", s.compute("Abs", x)), s.compute("Abs", x)
    ),
    "fmax": lambda s, x, y: _ignoring_nan(s, "Max", x, y),
    "fmin": lambda s, x, y: _ignoring_nan(s, "Min", x, y),
    "silu": lambda s, x: s.compute("Mul", x, s.compute("Sigmoid", x)),
    "gelu": lambda s, x, approximate: s.op("Gelu", x, approximate=approximate),
    "hardsigmoid": lambda s, x: s.op("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    "leaky_relu": lambda s, x, slope: s.op("LeakyRelu", x, alpha=float(*fixed(slope))),
    "_prelu_kernel": lambda s, x, slope: s.op("PRelu", x, slope),
    "round.decimals": lambda s, x, decimals: s.compute(
        "Div", s.op("Round", s.scaled(x, 10.0**decimals)), 10.0**decimals
    ),
}
for names, formula in _FORMULAS.items():
    converts(names)(formula)


def _logarithm(site: Site, x: Value, base: int) -> str:
    """`n + log(x / base**n) / log(base)` for the nearest power, so that powers come out exact."""
    limits = np.finfo(numpy_dtype(widened(site.dtype)))
    # A denormal holds a power of two exactly, but a power of ten only to a few bits.
    least = limits.minexp - limits.nmant if base == 2 else math.ceil(math.log10(limits.tiny))
    most = limits.maxexp - 1 if base == 2 else math.floor(math.log10(limits.max))
    powers = [float(Fraction(base) ** n) for n in range(least, most + 1)]

    def roughly(value: Operand) -> str:
        return site.compute("Div", site.compute("Log", value), math.log(base))

    nearest = site.op(
        "Clip",
        site.cast(site.op("Round", roughly(x)), torch.int32),
        *(site.cast(each, torch.int32) for each in (least, most)),
    )
    place = site.op("Sub", nearest, site.cast(least, torch.int32))
    power = site.op("Gather", site.writer.constant(powers, limits.dtype), place)
    return site.compute("Add", nearest, roughly(site.compute("Div", x, power)))


def _ignoring_nan(site: Site, op: str, x: Value, y: Value) -> str:
    result = site.compute(op, x, y)
    for tested, other in ((x, y), (y, x)):
        result = site.op("Where", _test("IsNaN", site, tested), site.wide(other), result)
    return result


@converts("where.self")
def where(site: Site, condition: Operand, x: Operand, y: Operand) -> str:
    return site.op("Where", site.cast(condition, torch.bool), site.cast(x), site.cast(y))


@converts("pow.Tensor_Scalar")
def _power(site: Site, x: Value, exponent: Operand) -> str:
    if exponent == 0.5:
        return site.compute("Sqrt", x)
    return site.compute("Pow", x, site.rounded(exponent))


@converts("trunc")
def _truncate(site: Site, x: Operand) -> str:
    if not site.dtype.is_floating_point:
        return site.cast(x)
    negative = site.compute("Less", x, 0)
    return site.op("Where", negative, site.compute("Ceil", x), site.compute("Floor", x))


@converts("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(site: Site, x: Operand, y: Operand) -> str:
    if not site.dtype.is_floating_point:
        return site.compute("Mod", x, y)
    x, y = site.rounded(x), site.rounded(y)
    rest = site.compute("Mod", x, y, fmod=1)
    opposed = site.compute("Less", site.compute("Mul", rest, site.compute("Sign", y)), 0)
    return site.op("Where", opposed, site.compute("Add", rest, y), rest)


def floor_divide(site: Site, x: Operand, y: Operand) -> str:
    if not site.dtype.is_floating_point:
        return site.compute("Div", site.compute("Sub", x, remainder(site, x, y)), y)
    # The floor of the rounded quotient would make 1 // 0.1 ten, where it is nine.
    rest = site.compute("Mod", x, y, fmod=1)
    quotient = site.op("Round", site.compute("Div", site.compute("Sub", x, rest), y))
    opposed = site.compute("Less", site.compute("Mul", rest, site.compute("Sign", y)), 0)
    floor = site.compute("Sub", quotient, opposed)
    return site.op("Where", site.compute("Equal", y, 0), site.compute("Div", x, y), floor)


@converts("div.Tensor_mode div.Scalar_mode")
def _divide(site: Site, x: Operand, y: Operand, mode: str | None) -> str:
    x, y = _factors(site, x, y)
    if mode == "floor":
        return floor_divide(site, x, y)
    quotient = site.compute("Div", x, y)
    return _truncate(site, quotient) if mode == "trunc" else quotient


def _has_sign(site: Site, x: Operand) -> str:
    """True of -0 too."""
    exact, zero = site.cast(x, torch.float64), site.cast(0, torch.float64)
    inverse = site.op("Reciprocal", exact)
    return site.op("Or", site.op("Less", exact, zero), site.op("Less", inverse, zero))


@converts("atan2")
def _atan2(site: Site, y: Value, x: Value) -> str:
    rise, run = site.compute("Abs", y), site.compute("Abs", x)
    # Two zeros or two infinities have no quotient.
    level = site.op("Equal", rise, run)
    slope = site.op("Where", level, site.op("Sign", rise), site.op("Div", rise, run))
    angle = site.op("Atan", slope)
    angle = site.op("Where", _has_sign(site, x), site.compute("Sub", math.pi, angle), angle)
    angle = site.op("Where", _has_sign(site, y), site.op("Neg", angle), angle)
    if not site.writer.for_gradient:
        return angle
    # That has kinks on the axes and diagonals. This differs from it by a constant, and has none.
    steep = site.op("Neg", site.op("Atan", site.compute("Div", x, y)))
    flat = site.op("Atan", site.compute("Div", y, x))
    flat = site.op("Where", site.compute("Equal", x, 0), site.wide(0), flat)
    smooth = site.op("Where", site.op("Greater", rise, run), steep, flat)
    return site.op("tenon.Surrogate", angle, smooth)


@converts("clamp hardtanh clamp.Tensor")
def _clamp(site: Site, x: Value, least: Operand | None, most: Operand | None) -> str:
    if not isinstance(least, Value) and not isinstance(most, Value):
        bounds = [None if each is None else site.wide(each) for each in (least, most)]
        return site.op("Clip", site.wide(x), *bounds)
    result = site.wide(x) if least is None else site.compute("Max", x, least)
    return result if most is None else site.compute("Min", result, most)


@converts("elu")
def _elu(site: Site, x: Value, alpha: float, scale: float, input_scale: float) -> str:
    if input_scale == 1:
        return site.scaled(site.compute("Elu", x, alpha=float(*fixed(alpha))), scale)
    negative = site.scaled(site.op("Expm1", site.scaled(x, input_scale)), alpha)
    positive = site.compute("Greater", x, 0)
    return site.scaled(site.op("Where", positive, site.wide(x), negative), scale)


@converts("native_dropout")
def _dropout(site: Site, x: Value, rate: float, training: bool | None) -> list[str]:
    refuse_if(training is not False and rate != 0, "dropout in training mode (call eval())")
    return [x.name]
