"""Rules for elementwise operators, products, reductions and norms."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from tenon.offload._tensorrt.network import Tensor, is_static
from tenon.offload._tensorrt.rules import Rule, Step, has_constant_parameters
from tenon.offload._views import Node

UNARY = {name: name.upper() for name in ("neg", "abs", "sqrt", "exp", "log", "erf", "sin", "cos")}
UNARY |= {"floor": "FLOOR", "ceil": "CEIL", "reciprocal": "RECIP", "is_nan": "ISNAN"}
BINARY = {name: name.upper() for name in ("sub", "div", "pow", "min", "max", "equal", "less")}
BINARY |= {"add": "SUM", "mul": "PROD"}
ACTIVATIONS = {
    name: name.upper()
    for name in ("relu", "sigmoid", "tanh", "leaky_relu", "hard_sigmoid", "softsign", "gelu_tanh")
}
# Tenon's `elu` has SELU's second factor.
ACTIVATIONS |= {"gelu": "GELU_ERF", "elu": "SELU"}
PARAMETERS = {"LEAKY_RELU": ["alpha"], "HARD_SIGMOID": ["alpha", "beta"], "SELU": ["alpha", "beta"]}
REDUCERS = {"sum": "SUM", "product": "PROD", "min": "MIN", "max": "MAX"}


def _apply(step: Step, function: str, x: Tensor) -> Tensor:
    return step.network.layer("unary", x, step.enum("UnaryOperation", function))


def _activate(step: Step, function: str, x: Tensor, **parameters: Any) -> Tensor:
    return step.network.layer("activation", x, step.enum("ActivationType", function), **parameters)


def _unary(function: str, step: Step) -> Tensor:
    return _apply(step, function, step.operand())


def _binary(operation: str, step: Step) -> Tensor:
    return step.network.combine(operation, *step.broadcast())


def _activation(function: str, step: Step) -> Tensor:
    parameters = {x: step.node.attributes.get(x, 0.0) for x in PARAMETERS.get(function, ())}
    return _activate(step, function, step.operand(), **parameters)


def _less_equal(step: Step) -> Tensor:
    combine, operands = step.network.combine, step.broadcast()
    return combine("OR", combine("LESS", *operands), combine("EQUAL", *operands))


def _hard_swish(step: Step) -> Tensor:
    x = step.operand()
    gate = _activate(step, "HARD_SIGMOID", x, alpha=1 / 6, beta=0.5)
    return step.network.combine("PROD", x, gate)


def _swish(step: Step) -> Tensor:
    x, alpha = step.operand(), step.node.attributes.get("alpha", 0.0)
    scaled = x if alpha == 1 else step.network.combine("PROD", x, step.constant(alpha))
    return step.network.combine("PROD", x, _activate(step, "SIGMOID", scaled))


def _softplus(step: Step) -> Tensor:
    """TensorRT's is defined as log(exp(x) + 1), so it is given only what cannot overflow."""
    x = step.operand()
    falling = _apply(step, "NEG", _apply(step, "ABS", x))
    rest = _activate(step, "SOFTPLUS", falling, alpha=1.0, beta=1.0)
    return step.network.combine("SUM", _activate(step, "RELU", x), rest)


def _mish(step: Step) -> Tensor:
    return step.network.combine("PROD", step.operand(), _activate(step, "TANH", _softplus(step)))


def _matmul(step: Step) -> Tensor:
    (a, b), plain = step.broadcast(), step.enum("MatrixOperation", "NONE")
    return step.network.layer("matrix_multiply", a, plain, b, plain)


def _mask(axes: Iterable[int]) -> int:
    return sum(1 << axis for axis in axes)


def _reduce(step: Step) -> Tensor:
    by = "AVG" if step.node.operator == "mean" else REDUCERS[step["by"]]
    operation = step.enum("ReduceOperation", by)
    return step.network.layer("reduce", step.operand(), operation, _mask(step["axes"]), True)


def _softmax(step: Step) -> Tensor:
    return step.network.layer("softmax", step.operand(), axes=_mask(step["axes"]))


def _normalised_axes(node: Node) -> tuple[int, ...]:
    return tuple(node.attributes.get("axes", range(2, len(node.inputs[0].shape))))


def _scale_shape(node: Node) -> tuple[int, ...] | None:
    """TensorRT wants a scale for each channel of an image, or else for each normalised element."""
    shape, axes = node.inputs[0].shape, _normalised_axes(node)
    if not axes or axes != tuple(range(axes[0], len(shape))):
        return None
    is_image = axes[0] == 2 and (len(axes) > 1 or node.operator == "group_norm")
    scaled = (1,) if is_image else axes
    sizes = [size if axis in scaled else 1 for axis, size in enumerate(shape)]
    return tuple(x for x in sizes if isinstance(x, int)) if is_static(sizes) else None


def _norm(step: Step) -> Tensor:
    shape, axes = _scale_shape(step.node), _mask(_normalised_axes(step.node))
    operands = step.operand(), step.constant(1, shape), step.constant(0, shape)
    settings = {"epsilon": step["epsilon"], "num_groups": step.node.attributes.get("groups", 1)}
    return step.network.layer("normalization_v2", *operands, axes, **settings)


def _batch_norm(step: Step) -> Tensor:
    shape = (1, step.array(1).size) + (1,) * (step.rank - 2)
    scale, bias, mean, variance = (step.array(i).astype(float).reshape(shape) for i in range(1, 5))
    with np.errstate(all="ignore"):
        gain = step.constant(scale / np.sqrt(variance + step["epsilon"]), shape)
    combine = step.network.combine
    centred = combine("SUB", step.operand(), step.constant(mean, shape))
    return combine("SUM", combine("PROD", centred, gain), step.constant(bias, shape))


NORM = Rule(
    _norm,
    {"it takes the last axes, of known sizes, or an image's": lambda x: bool(_scale_shape(x))},
)
REDUCTION = Rule(_reduce, {"it reduces no axis": lambda x: bool(x.attributes["axes"])})
RULES = {
    "matmul": Rule(
        _matmul, {"it takes no vectors": lambda x: all(len(y.shape) > 1 for y in x.inputs)}
    ),
    **{name: Rule(partial(_unary, own)) for name, own in UNARY.items()},
    **{name: Rule(partial(_binary, own)) for name, own in BINARY.items()},
    **{name: Rule(partial(_activation, own)) for name, own in ACTIVATIONS.items()},
    "less_equal": Rule(_less_equal),
    "hard_swish": Rule(_hard_swish),
    "swish": Rule(_swish),
    "softplus": Rule(_softplus),
    "mish": Rule(_mish),
    "prelu": Rule(lambda step: step.network.layer("parametric_relu", *step.broadcast())),
    "where": Rule(lambda step: step.network.layer("select", *step.broadcast())),
    "cast": Rule(lambda step: step.network.read(step.node.inputs[0], step.dtype)),
    "reduce": REDUCTION,
    "mean": REDUCTION,
    "softmax": Rule(_softmax, {"it takes one axis": lambda x: len(x.attributes["axes"]) == 1}),
    "layer_norm": NORM,
    "group_norm": NORM,
    "batch_norm": Rule(_batch_norm, {"its parameters must be constant": has_constant_parameters}),
}
