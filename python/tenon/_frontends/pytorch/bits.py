"""Operators that depend on how a number is represented."""

import math
from functools import reduce

import torch

from tenon._frontends.onnx_writer import type_code
from tenon._frontends.pytorch.call import Call, Value, converts, refuse_if, widened
from tenon._frontends.pytorch.tensors import numpy_dtype
from tenon._frontends.pytorch.terms import Term, iterate, term

_UNSIGNED = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32, 8: torch.uint64}
_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# The layout of a float64.
_FRACTION_BITS = 52
_BIAS = 1023


def _bit_cast(x: Term, dtype: torch.dtype) -> Term:
    if dtype == torch.bool:
        return x.to(dtype)
    return x.op("BitCast", to=type_code(numpy_dtype(dtype)))


def _shifted(x: Term, count: str | int, direction: str) -> Term:
    return x.op("BitShift", x.like(count), direction=direction)


@converts("view.dtype view_copy.dtype")
def _reinterpret(call: Call, x: Value, dtype: torch.dtype) -> str:
    """Between types of different widths, the last axis grows or shrinks, in little-endian order."""
    if dtype == x.dtype:
        return x.name
    old, new = x.dtype.itemsize, dtype.itemsize
    bits = term(call, x, torch.uint8 if x.dtype == torch.bool else None)
    bits = _bit_cast(bits, _UNSIGNED[old])
    if old > new:
        counts = call.writer.constant(range(0, 8 * old, 8 * new), numpy_dtype(_UNSIGNED[old]))
        bits = _shifted(bits.unsqueeze(-1), counts, "RIGHT").to(_UNSIGNED[new])
        bits = bits.reshape([*call.sizes(x)[:-1], term(call, x).size(-1) * (old // new)])
    elif old < new:
        count = new // old
        groups = bits.reshape([*call.sizes(x)[:-1], bits.size(-1) / count, count])
        pieces = (
            _shifted(groups.op("Gather", n, axis=-1).to(_UNSIGNED[new]), 8 * old * n, "LEFT")
            for n in range(count)
        )
        bits = reduce(lambda low, high: low.op("BitwiseOr", high), pieces)
    return _bit_cast(bits, dtype)


@converts("nextafter")
def _next_after(call: Call, start: Value, target: Value) -> str:
    x, y = (term(call, each, call.dtype) for each in (start, target))
    signed = _SIGNED[call.dtype.itemsize]
    bits = _bit_cast(x, signed)
    moved = (bits + 1).where((x < y).equals(x > 0), bits - 1)
    least = bits.like(1).where(y > 0, torch.iinfo(signed).min + 1)
    result = _bit_cast(moved.unless(x.equals(0), least), call.dtype).unless(x.equals(y), y)
    result = result.unless(x.op("IsNaN") | y.op("IsNaN"), math.nan)
    refuse_if(call.writer.for_gradient, "its gradient")
    return result


def _times_power_of_two(x: Term, exponent: Term) -> Term:
    """Scales a float64 in three steps, since the whole power may be out of range."""
    exponent = exponent.at_least(3 * (1 - _BIAS)).at_most(3 * (_BIAS - 1))
    for steps in (3, 2, 1):
        share = exponent / steps
        x = x * _bit_cast((share + _BIAS) * 2**_FRACTION_BITS, torch.float64)
        exponent = exponent - share
    return x


@converts("frexp.Tensor")
def _split_exponent(call: Call, operand: Value) -> list[str]:
    x = term(call, operand, torch.float64)
    size = abs(x).with_gradient_of()
    # A denormal is first scaled into the normal range.
    is_small = size < 1
    bits = _bit_cast(size.unless(is_small, size * 2.0**_FRACTION_BITS), torch.int64)
    exponent = bits / 2**_FRACTION_BITS - (_BIAS - 1)
    exponent = exponent.unless(is_small, exponent - _FRACTION_BITS)
    exponent = exponent.where((size > 0) & (size < math.inf), 0)
    return [_times_power_of_two(x, -exponent), exponent]


@converts("ldexp.Tensor")
def _load_exponent(call: Call, x: Value, exponent: Value) -> str:
    if exponent.dtype.is_floating_point or not x.dtype.is_floating_point:
        return call.compute("Mul", x, call.compute("Pow", 2, exponent))
    return _times_power_of_two(term(call, x, torch.float64), term(call, exponent, torch.int64))


def hypotenuse(x: Term, y: Term, dtype: torch.dtype) -> Term:
    """Scales by a power of two where a square would overflow or underflow in `dtype`."""
    most = math.frexp(torch.finfo(dtype).max)[1]
    limit, factor = 2.0 ** (most * 3 // 8), 2.0 ** (most * 11 // 16)
    size = abs(x) + abs(y)
    is_large, is_small = size > limit, size < 1 / limit
    scale = x.like(1).unless(is_large, 1 / factor).unless(is_small, factor)
    inverse = x.like(1).unless(is_large, factor).unless(is_small, 1 / factor)
    run, rise = x * scale, y * scale
    result = (run * run + rise * rise).op("Sqrt") * inverse
    return result.unless(x.op("IsInf") | y.op("IsInf"), math.inf)


@converts("hypot")
def _hypotenuse(call: Call, x: Value, y: Value) -> str:
    return hypotenuse(Term(call, call.wide(x)), Term(call, call.wide(y)), widened(call.dtype))


@converts("gcd")
def _greatest_common_divisor(call: Call, first: Value, second: Value) -> str:
    """Euclid's algorithm."""
    x, y = (abs(term(call, each, torch.int64)) for each in (first, second))

    def step(x: Term, y: Term) -> list[Term]:
        is_done = y.equals(0)
        return [y.unless(is_done, x), x.op("Mod", y.unless(is_done, 1))]

    return iterate([x.at_least(y), x.at_most(y)], lambda _, y: (y > 0).any(), step)[0]
