"""The back end's patterns. Each is one operator, since TensorRT fuses within a region itself."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tenon.offload._patterns import Pattern, operator
from tenon.offload._tensorrt import arithmetic, movement, windows
from tenon.offload._tensorrt.precision import NARROW, WIDE
from tenon.offload._tensorrt.sizes import has_formula
from tenon.offload._views import Match, Node, Size

RULES = windows.RULES | arithmetic.RULES | movement.RULES
MOST_AXES = 8
FLOATS = (WIDE, *NARROW)
COMPARISONS = ("is_nan", "equal", "less", "less_equal")


def _has_floats(node: Node) -> bool:
    """Integers stay with Tenon, which checks indices and divisors."""
    first, *others = node.inputs
    is_first_right = first.dtype.name in FLOATS or (
        first.dtype == np.bool_ and node.operator in ("where", "cast")
    )
    is_constant_power = node.operator == "pow" and others[0].is_constant
    return (
        is_first_right
        and (is_constant_power or all(x.dtype.name in FLOATS for x in others))
        and (node.outputs[0].dtype.name in FLOATS or node.operator in COMPARISONS)
    )


def _has_plain_shapes(node: Node) -> bool:
    shapes = [value.shape for value in (*node.inputs, *node.outputs)]
    return all(len(shape) <= MOST_AXES and 0 not in shape for shape in shapes)


def _has_formulas(node: Node) -> bool:
    sizes = [size for value in (*node.inputs, *node.outputs) for size in value.shape]
    starts: tuple[int | Size, ...] = node.attributes.get("starts", ())
    return all(map(has_formula, (*sizes, *starts)))


def _is_outside_attention(node: Node) -> bool:
    """An attention node is mostly formulas, which no pattern matches. To take the operators between
    them would make many small regions, and keep Tenon from fusing it."""
    return not node.origin.endswith("Attention)")


CONDITIONS = {
    "Tenon fuses an attention node itself": _is_outside_attention,
    "it takes float32, float16 and bfloat16": _has_floats,
    f"it takes up to {MOST_AXES} axes, and no tensor that is always empty": _has_plain_shapes,
    "one of its sizes is no formula of integers": _has_formulas,
}


def _holds(condition: Callable[[Node], bool], match: Match) -> bool:
    return condition(match.nodes[0])


def _pattern(name: str) -> Pattern:
    pattern = operator(name)
    for reason, condition in {**CONDITIONS, **RULES[name].conditions}.items():
        pattern = pattern.where(partial(_holds, condition), reason)
    return pattern


PATTERNS = {name: _pattern(name) for name in RULES}
