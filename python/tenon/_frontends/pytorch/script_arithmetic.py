"""Corrects the arithmetic that PyTorch's older ONNX exporter gets wrong.

The exporter rounds `//` toward zero, and its `log(x) / log(2)` makes `log2(8192)` less than 13.
"""

from typing import Any

import torch

from tenon._frontends.pytorch.script_checks import nodes_in

_BASES = {"aten::log2": 2.0, "aten::log10": 10.0}
# The correction is detached, so that a power keeps the logarithm's gradient.
_CORRECTED = """
def corrected(x: Tensor, logarithm: Tensor, base: float):
    nearest = logarithm.round()
    error = (nearest - logarithm).detach()
    is_power = torch.full_like(nearest, base).pow(nearest) == x
    return torch.where(is_power & (error.abs() < 1), logarithm + error, logarithm)
"""


def correct_arithmetic(graph: Any) -> None:
    """Rewrites the graph in place. Its calls must already be inlined."""
    for node in [*nodes_in(graph)]:
        graph.setInsertPoint(node)
        if (result := _corrected(graph, node.kind(), [*node.inputs()])) is not None:
            node.output().replaceAllUsesWith(result)
            node.destroy()


def _corrected(graph: Any, kind: str, operands: list[Any]) -> Any:
    if kind in ("aten::floor_divide", "aten::floor_divide_"):
        division = kind.replace("floor_divide", "div")
        floor = graph.insertConstant("floor")
        return graph.insertNode(graph.create(division, [*operands, floor])).output()
    if kind == "aten::floordiv":
        rest = graph.insert("aten::remainder", operands)
        return graph.insert(kind, [graph.insert("aten::sub", [operands[0], rest]), operands[1]])
    if kind in _BASES:
        operands += graph.insert(kind, operands), graph.insertConstant(_BASES[kind])
        function = torch._C.CompilationUnit(_CORRECTED).corrected
        return graph.insertGraph(function.graph, operands)[0]
    return None
