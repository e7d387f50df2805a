"""Operators that work on each element, with broadcasting."""

from functools import partial, reduce

import numpy as np

from tenon._frontends.tflite.call import Call, Rule, Rules

UNARY = {
    "ABS": "Abs",
    "CEIL": "Ceil",
    "COS": "Cos",
    "ELU": "Elu",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "HARD_SWISH": "HardSwish",
    "LOG": "Log",
    "LOGICAL_NOT": "Not",
    "LOGISTIC": "Sigmoid",
    "NEG": "Neg",
    "RELU": "Relu",
    "ROUND": "Round",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "TANH": "Tanh",
}
BINARY = {
    "ADD": "Add",
    "BITWISE_XOR": "BitwiseXor",
    "DIV": "Div",
    "EQUAL": "Equal",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_OR": "Or",
    "MUL": "Mul",
    "POW": "Pow",
    "PRELU": "PRelu",
    "SUB": "Sub",
}
CLIPS = {"RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}


def _unary(op: str) -> Rule:
    return lambda call: call.stored(call.node(op, call.real(0)))


def _binary(op: str) -> Rule:
    return lambda call: call.activated(call.node(op, call.real(0), call.real(1)))


def _clip(low: int, high: int) -> Rule:
    return lambda call: call.stored(call.clip(call.real(0), low, high))


def _extreme(op: str, call: Call) -> str:
    call.require_same_scale(0, 1)
    return call.node(op, call.raw(0), call.raw(1))


def _square(call: Call, x: str) -> str:
    return call.stored(call.node("Mul", x, x))


def _add_n(call: Call) -> str:
    rest = (call.real(position) for position in range(1, call.input_count))
    return call.stored(reduce(partial(call.node, "Add"), rest, call.real(0)))


def _remainder(call: Call) -> str:
    """A remainder with the sign of the divisor."""
    x, y = call.real(0), call.real(1)
    if call.output.dtype.kind in "iu" and call.output.quantization is None:
        return call.node("Mod", x, y)
    rest, zero = call.node("Mod", x, y, fmod=1), call.number(0)
    is_opposed = call.node("Less", call.node("Mul", rest, call.node("Sign", y)), zero)
    return call.node("Where", is_opposed, call.node("Add", rest, y), rest)


def _floor_div(call: Call) -> str:
    x, y = call.real(0), call.real(1)
    quotient = call.node("Div", x, y)
    if call.output.dtype.kind == "f" or call.output.quantization is not None:
        return call.stored(call.node("Floor", quotient))
    # The two remainders differ just where the quotient was rounded up.
    is_floor = call.node("Equal", call.node("Mod", x, y), call.node("Mod", x, y, fmod=1))
    return call.node("Where", is_floor, quotient, call.node("Sub", quotient, call.number(1)))


def _gelu(call: Call) -> str:
    method = "tanh" if call.option("Approximate") else "none"
    return call.stored(call.node("Gelu", call.real(0), approximate=method))


def _leaky_relu(call: Call) -> str:
    return call.stored(call.node("LeakyRelu", call.real(0), alpha=float(call.option("Alpha"))))


def _choose(call: Call, condition: str) -> str:
    call.require_same_scale(1, 2)
    return call.node("Where", condition, call.raw(1), call.raw(2))


def _select(call: Call) -> str:
    """A vector of conditions goes along the first axis."""
    condition = call.raw(0)
    if call.rank(0) == 1:
        condition = call.node("Reshape", condition, [-1] + [1] * (call.rank(1) - 1))
    return _choose(call, condition)


RULES: Rules = {
    **{kind: _unary(op) for kind, op in UNARY.items()},
    **{kind: _binary(op) for kind, op in BINARY.items()},
    **{kind: _clip(*bounds) for kind, bounds in CLIPS.items()},
    "ADD_N": _add_n,
    "CAST": lambda call: call.cast(call.raw(0), call.output.dtype),
    "DEQUANTIZE": lambda call: call.cast(call.real(0), np.float32),
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": lambda call: call.stored(_remainder(call)),
    "GELU": _gelu,
    "LEAKY_RELU": _leaky_relu,
    "MAXIMUM": partial(_extreme, "Max"),
    "MINIMUM": partial(_extreme, "Min"),
    "NOT_EQUAL": lambda call: call.node("Not", call.node("Equal", call.real(0), call.real(1))),
    "QUANTIZE": lambda call: call.stored(call.real(0)),
    "RSQRT": lambda call: call.stored(call.node("Reciprocal", call.node("Sqrt", call.real(0)))),
    "SELECT": _select,
    "SELECT_V2": lambda call: _choose(call, call.raw(0)),
    "SQUARE": lambda call: _square(call, call.real(0)),
    "SQUARED_DIFFERENCE": lambda call: _square(call, call.node("Sub", call.real(0), call.real(1))),
}
