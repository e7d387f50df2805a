"""Operators that read or give complex tensors, written as operators on real ones.

A complex value's name is that of a real tensor with a last axis of 2, as from `view_as_real`. Most
operators use its two parts instead, so that tensor is computed only where something reads it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tenon._frontends.pytorch.bits import hypotenuse
from tenon._frontends.pytorch.call import (
    CONVERTERS,
    Call,
    Operand,
    Value,
    aten_operator,
    converts,
    refuse_if,
)
from tenon._frontends.pytorch.elementwise import arctangent
from tenon._frontends.pytorch.gradients import with_gradient_of
from tenon._frontends.pytorch.terms import Term, term

# The real and the imaginary part.
Parts = tuple[Term, Term]

# A converter here returns a name, as others do, or the parts of a complex result.
COMPLEX_CONVERTERS: dict[object, Callable[..., Any]] = {}
converts_complex = partial(converts, into=COMPLEX_CONVERTERS)

# Operators that act on each part alone, by the positions of their arguments that hold data.
_PARTWISE = {
    (0,): "_to_copy _unsafe_view alias cat clone cumsum diagonal expand flip gather index.Tensor "
    "index_select lift_fresh_copy masked_select mean mean.dim neg permute reflection_pad1d "
    "reflection_pad2d repeat replication_pad1d replication_pad2d select.int slice.Tensor "
    "split_with_sizes squeeze.dim squeeze.dims sum.dim_IntList sym_numel sym_size.int tril triu "
    "unfold unsqueeze view scalar_tensor _assert_tensor_metadata",
    (0, 1): "add.Scalar add.Tensor sub.Scalar sub.Tensor copy slice_scatter full_like fill.Scalar",
    (0, 2): "constant_pad_nd index_put",
    (1,): "full",
    (1, 2): "where.self",
    (): "empty.memory_format empty_permuted empty_strided",
}


def is_complex(operand: object) -> bool:
    traced = operand.meta if isinstance(operand, Value) else operand
    return isinstance(traced, complex) or (isinstance(traced, torch.Tensor) and traced.is_complex())


def part_like(traced: Any) -> Any:
    """A traced value like one part of this one."""
    if isinstance(traced, list | tuple):
        return [part_like(each) for each in traced]
    if not is_complex(traced):
        return traced
    return traced.new_empty(traced.shape, dtype=traced.dtype.to_real())


def complex_value(call: Call, result: str | Parts, traced: Any) -> Value:
    dtype = traced.dtype.to_real()
    if isinstance(result, str):
        return Value(call.cast(result, dtype), traced)
    real, imaginary = (call.cast(each, dtype) for each in result)
    pair = (call.unsqueeze(each, [-1]) for each in (real, imaginary))
    return Value(call.op("Concat", *pair, axis=-1), traced, (real, imaginary))


def _part(call: Call, which: int, operand: Any) -> Any:
    if operand is None:
        return None
    if not isinstance(operand, Value):
        return (operand.real, operand.imag)[which]
    if is_complex(operand):
        name = operand.parts[which] if operand.parts else call.op("Gather", operand, which, axis=-1)
        return Value(name, part_like(operand.meta))
    if which == 0:
        return operand
    return Value(call.op("Expand", call.cast(0, operand.dtype), call.sizes(operand)), operand.meta)


def _parts(call: Call, operand: Any, dtype: torch.dtype | None = None) -> Parts:
    dtype = (dtype or call.dtype).to_real()
    return term(call, _part(call, 0, operand), dtype), term(call, _part(call, 1, operand), dtype)


def _partwise(operator: object, data: tuple[int, ...], call: Call, *arguments: Any) -> Any:
    refuse_if(call.dtype == torch.bool, "a cast from complex to bool (compare with 0 instead)")
    real_call = Call(call.writer, part_like(call.result), call.used)

    def convert(which: int) -> Any:
        given = [
            pytree.tree_map(partial(_part, call, which), each) if position in data else each
            for position, each in enumerate(arguments)
        ]
        refuse_if(any(map(is_complex, given)), "a complex factor")
        return CONVERTERS[operator](real_call, *given)

    if not is_complex(call.first):
        return convert(0)
    real, imaginary = convert(0), convert(1)
    return [*zip(real, imaginary, strict=True)] if isinstance(real, list) else (real, imaginary)


for data, names in _PARTWISE.items():
    for operator in map(aten_operator, names.split()):
        converts_complex(operator)(partial(_partwise, operator, data))
converts_complex(with_gradient_of)(partial(_partwise, with_gradient_of, (0, 1)))


def _product(op: str, call: Call, x: Any, y: Any) -> Parts:
    (a, b), (c, d) = _parts(call, x), _parts(call, y)
    if not is_complex(y):
        return a.op(op, c), b.op(op, c)
    if not is_complex(x):
        return a.op(op, c), a.op(op, d)
    return a.op(op, c) - b.op(op, d), a.op(op, d) + b.op(op, c)


@converts_complex("div.Tensor div.Scalar")
def _quotient(call: Call, x: Any, y: Any) -> Parts:
    """Smith's algorithm, which squares neither part of the divisor."""
    (a, b), (c, d) = _parts(call, x), _parts(call, y)
    if not is_complex(y):
        return a / c, b / c
    is_flat = abs(c) >= abs(d)
    large, small = c.where(is_flat, d), d.where(is_flat, c)
    ratio = (small / large).unless(large.equals(0), 0)
    divisor = large + small * ratio
    real = (a + b * ratio).where(is_flat, a * ratio + b)
    return real / divisor, (b - a * ratio).where(is_flat, b * ratio - a) / divisor


def _modulus(call: Call, x: Value) -> Term:
    return hypotenuse(*_parts(call, x), call.dtype.to_real())


def _argument(call: Call, x: Value) -> Term:
    real, imaginary = _parts(call, x)
    return Term(call, arctangent(Call(call.writer, part_like(call.result)), imaginary, real))


def _polar(size: Term, angle: Term) -> Parts:
    return size * angle.op("Cos"), size * angle.op("Sin")


@converts_complex("exp")
def _exponential(call: Call, x: Value) -> Parts:
    real, imaginary = _parts(call, x)
    return _polar(real.op("Exp"), imaginary)


@converts_complex("sgn")
def _direction(call: Call, x: Value) -> Parts:
    (real, imaginary), size = _parts(call, x), _modulus(call, x)
    return (real / size).unless(size.equals(0), 0), (imaginary / size).unless(size.equals(0), 0)


@converts_complex("pow.Tensor_Scalar")
def _power(call: Call, x: Value, exponent: Operand) -> Parts:
    refuse_if(is_complex(exponent), "a complex exponent")
    if exponent == 2:
        return _product("Mul", call, x, x)
    power = term(call, exponent, call.dtype.to_real())
    return _polar(_modulus(call, x) ** power, _argument(call, x) * power)


@converts_complex("_conj _conj_physical conj_physical")
def _conjugate(call: Call, x: Value) -> Parts:
    real, imaginary = _parts(call, x)
    return real, -imaginary


@converts_complex("complex")
def _from_parts(call: Call, x: Value, y: Value) -> Parts:
    real, imaginary = term(call, x), term(call, y)
    return real.op("Expand", imaginary.op("Shape")), imaginary.op("Expand", real.op("Shape"))


def _equal(call: Call, x: Value, y: Any) -> Term:
    dtype = torch.result_type(x.meta, y.meta if isinstance(y, Value) else y)
    (a, b), (c, d) = _parts(call, x, dtype), _parts(call, y, dtype)
    return a.equals(c) & b.equals(d)


def _either_part(op: str, call: Call, x: Value) -> Term:
    real, imaginary = _parts(call, x, x.dtype)
    return real.op(op) | imaginary.op(op)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "abs": _modulus,
    "angle": _argument,
    "eq.Scalar eq.Tensor": _equal,
    "isinf": partial(_either_part, "IsInf"),
    "isnan": partial(_either_part, "IsNaN"),
    "log": lambda call, x: (_modulus(call, x).op("Log"), _argument(call, x)),
    "mm bmm matmul": partial(_product, "MatMul"),
    "mul.Scalar mul.Tensor": partial(_product, "Mul"),
    "ne.Scalar ne.Tensor": lambda call, x, y: ~_equal(call, x, y),
    "polar": lambda call, size, angle: _polar(term(call, size), term(call, angle)),
    "reciprocal": lambda call, x: _quotient(call, 1, x),
    "sqrt": lambda call, x: _power(call, x, 0.5),
    "view_as_complex view_as_real": lambda call, x: x.name,
}
for names, formula in _FORMULAS.items():
    converts_complex(names)(formula)


@converts("angle")
def _real_argument(call: Call, operand: Value) -> str:
    x = Term(call, call.wide(operand))
    return x.like(0).unless((x < 0) | (1 / x < 0), math.pi).unless(x.op("IsNaN"), math.nan)


def with_parts_axis(call: Call, x: Value) -> Term:
    """The tensor as ONNX's transforms take it, with a last axis of 1 if it is real."""
    return term(call, x) if is_complex(x) else term(call, x).unsqueeze(-1)
