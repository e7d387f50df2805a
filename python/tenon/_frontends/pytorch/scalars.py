"""Sizes and other symbolic numbers: Python's arithmetic on them, and assertions about them."""

import functools
import math
import operator
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tenon._frontends.onnx_writer import Writer
from tenon._frontends.pytorch import elementwise
from tenon._frontends.pytorch.call import CONVERTERS, Call, Operand, Value, converts, dtype_of

_ARITHMETIC: dict[object, str] = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.truediv: "Div",
    operator.pow: "Pow",
    operator.neg: "Neg",
    operator.pos: "Identity",
    operator.abs: "Abs",
    torch.sym_max: "Max",
    torch.sym_min: "Min",
    torch.sym_float: "Identity",
    torch._sym_sqrt: "Sqrt",
}
_ROUNDING: dict[object, str] = {
    math.floor: "Floor",
    math.ceil: "Ceil",
    round: "Round",
    math.trunc: "Identity",
    torch.sym_int: "Identity",
}
_RELATIONS = {getattr(operator, name): name for name in elementwise.RELATIONS}


def _round(op: str, call: Call, x: Operand) -> str:
    return call.op(op, call.cast(x, torch.float64))


for function, op in _ARITHMETIC.items():
    converts(function)(functools.partial(elementwise.plain, op))
for function, op in _ROUNDING.items():
    converts(function)(functools.partial(_round, op))
for function, name in _RELATIONS.items():
    converts(function)(functools.partial(elementwise.compare, name))
converts(operator.and_)(functools.partial(elementwise.bitwise, "And"))
converts(operator.or_)(functools.partial(elementwise.bitwise, "Or"))
converts(torch.sym_not)(functools.partial(elementwise.logical, "Not"))
converts(torch.sym_ite)(elementwise.where)
converts(operator.mod)(elementwise.remainder)
converts("sym_size.int")(Call.size)
converts("sym_numel")(lambda call, x: call.op("Size", x))
converts("_local_scalar_dense")(lambda call, x: call.reshape(x, []))


def _traced(operand: object) -> Any:
    return operand.meta if isinstance(operand, Value) else operand


def apply(writer: Writer, function: Any, *operands: Any) -> Value:
    """Writes arithmetic that was never traced. The result's `meta` is any number of its type."""
    if function in _RELATIONS or function is torch.sym_not:
        sample: object = False
    elif function in _ROUNDING:
        sample = 0
    elif function in (operator.truediv, torch.sym_float, torch._sym_sqrt):
        sample = 0.0
    else:
        dtypes = {dtype_of(_traced(each)) for each in operands}
        sample = 0.0 if torch.float64 in dtypes else 0 if torch.int64 in dtypes else False
    call = Call(writer, sample)
    return Value(call.cast(CONVERTERS[function](call, *operands)), sample)


@converts(operator.floordiv)
def _floor_divide(call: Call, x: Operand, y: Operand) -> str:
    dividend, divisor = _traced(x), _traced(y)
    if isinstance(dividend, torch.SymInt) and isinstance(divisor, int | torch.SymInt):
        # Truncating division is equal here, and the compiler can simplify it on sizes.
        positive = statically_known_true(divisor > 0)
        if positive and dividend.node.expr.is_nonnegative:
            return call.compute("Div", x, y)
    return elementwise.floor_divide(call, x, y)


@converts(torch.sym_sum)
def _sum(call: Call, *terms: Any) -> str:
    listed = terms[0] if isinstance(terms[0], list | tuple) else terms
    return call.wide(functools.reduce(functools.partial(call.compute, "Add"), listed))


@converts("_assert_scalar _assert_async _assert_async.msg")
def _assert(call: Call, condition: Operand, message: str = "an assertion failed") -> None:
    call.writer.require(call.reshape(call.cast(condition, torch.bool), []), message)


@converts("sym_constrain_range")
def _constrain(call: Call, size: Value | int, least: int | None, most: int | None) -> None:
    if least is not None:
        call.writer.require(call.op("GreaterOrEqual", size, least), f"a size is below {least}")
    if most is not None:
        call.writer.require(call.op("LessOrEqual", size, most), f"a size is above {most}")


@converts("sym_constrain_range_for_size")
def _constrain_size(call: Call, size: Value | int, least: int | None, most: int | None) -> None:
    _constrain(call, size, least or 0, most)


@converts("_assert_tensor_metadata")
def _assert_metadata(call: Call, *_: object) -> None:
    """Tracing has already checked the metadata, so nothing is written."""
