"""Chooses the type that each of a region's nodes computes in.

Tenon's graph of a 16-bit model computes in float32, between casts. A strongly typed network would
do just that, and so never use tensor cores. Here a widening cast is put off, and a node computes in
16 bits where that is exact, or where the graph is about to round its result in any case.
"""

from collections.abc import Sequence

import numpy as np

from tenon.offload._views import Node, Value

WIDE = "float32"
NARROW = ("float16", "bfloat16")
PRODUCTS = {"conv", "conv_transpose", "matmul"}
# These only choose among their operands' elements, or test them.
EXACT = {
    *("reshape", "transpose", "expand", "slice", "concat", "pad", "where", "max_pool"),
    *("relu", "min", "max", "neg", "abs", "is_nan", "equal", "less", "less_equal"),
}
# What TensorRT fuses into a product's epilogue, or into attention. Norms and sums stay float32.
FUSIBLE = {
    *("add", "sub", "mul", "div", "softmax", "prelu", "leaky_relu", "sigmoid", "tanh"),
    *("hard_sigmoid", "hard_swish", "swish", "gelu", "gelu_tanh"),
}


def compute_types(nodes: Sequence[Node]) -> dict[Value, str]:
    """By each node's result, which is held in that type too, unless it is a bool."""
    casts = [node for node in nodes if node.operator == "cast"]
    narrow = next((x for node in casts if (x := node.outputs[0].dtype.name) in NARROW), WIDE)
    widened = {node.outputs[0] for node in casts if node.inputs[0].dtype.name == narrow}
    soon_rounded = _soon_rounded(nodes, narrow)
    types: dict[Value, str] = {}
    for node in nodes:
        (result,) = node.outputs
        floats = [x for x in node.inputs if x.dtype != np.bool_]
        held = {types.get(x, x.dtype.name) for x in floats if not x.is_constant}
        if node.operator in PRODUCTS:
            # Any other operand is one that the model itself has cast to float32.
            may_narrow = all(x in widened or x.is_constant for x in floats)
        else:
            may_narrow = node.operator in EXACT or (
                node.operator in FUSIBLE and result in soon_rounded
            )
        if result.dtype.name in NARROW:
            types[result] = result.dtype.name
        elif node.operator == "cast":
            types[result] = next(iter(held), WIDE)
        elif may_narrow and held == {narrow} and all(_fits(x, narrow) for x in floats):
            types[result] = narrow
        else:
            types[result] = WIDE
    return types


def _soon_rounded(nodes: Sequence[Node], narrow: str) -> set[Value]:
    """The values that reach a narrowing cast through exact and fusible operators alone."""
    found: set[Value] = set()
    for node in reversed(nodes):
        (result,) = node.outputs
        narrows = node.operator == "cast" and result.dtype.name == narrow
        if narrows or (result in found and node.operator in EXACT | FUSIBLE):
            found.update(node.inputs)
    return found


def _fits(value: Value, dtype: str) -> bool:
    if value.constant is None or value.dtype.name == dtype:
        return True
    with np.errstate(over="ignore"):
        return np.array_equal(value.constant.astype(dtype).astype(value.dtype), value.constant)
