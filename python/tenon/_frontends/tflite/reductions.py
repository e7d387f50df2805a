"""Operators that combine the elements along an axis."""

from functools import partial

from tenon._core.errors import ModelError
from tenon._frontends.tflite.call import Call, Rules

REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_ALL": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}
SMALLEST_NORM = 1e-6


def _reduce(op: str, call: Call) -> str:
    axes, rank = call.known(1, "axes"), call.rank(0)
    if rank > 0 and not all(-rank <= axis < rank for axis in axes):
        raise ModelError(f"the axes {axes} do not fit an input of rank {rank}")
    # An axis may be given twice, and a scalar ignores them all.
    axes = sorted({axis % rank for axis in axes}) if rank > 0 else []
    keep = int(call.option("KeepDims"))
    return call.stored(call.node(op, call.real(0), axes, keepdims=keep, noop_with_empty_axes=1))


def _position(op: str, call: Call) -> str:
    index = call.node(op, call.raw(0), axis=call.axis(1), keepdims=0)
    return call.cast(index, call.output.dtype)


def _softmax(call: Call) -> str:
    x, beta = call.real(0), call.option("Beta")
    if beta != 1:
        x = call.node("Mul", x, call.number(beta))
    return call.stored(call.node("Softmax", x))


def _l2_normalization(call: Call) -> str:
    x = call.real(0)
    norm = call.node("Max", call.node("ReduceL2", x, [-1]), call.number(SMALLEST_NORM))
    return call.stored(call.node("Div", x, norm))


def _cumsum(call: Call) -> str:
    flags = {name.lower(): int(call.option(name)) for name in ("Exclusive", "Reverse")}
    return call.stored(call.node("CumSum", call.real(0), call.axis(1), **flags))


def _top_k(call: Call) -> list[str]:
    count = call.node("Reshape", call.integers(1), [1])
    values, indices = call.writer.nodes("TopK", 2, call.raw(0), count)
    return [values, *(call.cast(indices, output.dtype) for output in call.outputs[1:2])]


RULES: Rules = {
    **{kind: partial(_reduce, op) for kind, op in REDUCTIONS.items()},
    "ARG_MAX": partial(_position, "ArgMax"),
    "ARG_MIN": partial(_position, "ArgMin"),
    "CUMSUM": _cumsum,
    "L2_NORMALIZATION": _l2_normalization,
    "LOG_SOFTMAX": lambda call: call.stored(call.node("LogSoftmax", call.real(0))),
    "SOFTMAX": _softmax,
    "TOPK_V2": _top_k,
}
