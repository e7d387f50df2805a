"""Rewrites a script's graph in place, where PyTorch's older ONNX exporter would get it wrong.

The exporter rounds `//` toward zero, and its `log(x) / log(2)` makes `log2(8192)` less than 13.
It also drops the places where a gradient stops. The graph's calls must already be inlined.
"""

from typing import Any

import torch

# This import defines the operator `tenon::surrogate`.
import tenon._frontends.pytorch.gradients  # noqa: F401
from tenon._core.errors import UnsupportedError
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
_REFUSED = {
    "aten::detach_": "detach_() (use detach())",
    "aten::requires_grad_": "requires_grad_() (use detach())",
    "aten::set_grad_enabled": "torch.no_grad() (use detach())",
    "prim::PythonOp": "a torch.autograd.Function",
}
# The position of the argument `scale_grad_by_freq` in each operator.
_SCALING = {"aten::embedding": 3, "aten::embedding_bag": 3}


def correct_arithmetic(graph: Any) -> None:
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


def _export_stop(g: Any, x: Any, _surrogate: Any) -> Any:
    return g.op("tenon::Surrogate", x).setType(x.type())


SYMBOLICS = {"tenon::surrogate": _export_stop}


def add_stops(graph: Any) -> None:
    def stopped(x: Any) -> Any:
        return graph.insert("tenon::surrogate", [x, graph.insertConstant(None)])

    for node in nodes_in(graph):
        kind = node.kind()
        refusal = _REFUSED.get(kind)
        if kind in _SCALING and node.inputsAt(_SCALING[kind]).toIValue() is not False:
            refusal = "scale_grad_by_freq"
        if refusal:
            raise UnsupportedError(f"a script has no gradient if it uses {refusal}")
        graph.setInsertPoint(node)
        if kind in ("aten::detach", "prim::data"):
            node.output().replaceAllUsesWith(stopped(node.input()))
        elif kind == "aten::embedding":
            table, indices, padding, *options = node.inputs()
            rows = graph.insert(kind, [table, indices, padding, *options])
            is_padding = graph.insert("aten::eq", [indices, padding])
            is_padding = graph.insert("aten::unsqueeze", [is_padding, graph.insertConstant(-1)])
            result = graph.insert("aten::where", [is_padding, stopped(rows), rows])
            node.output().replaceAllUsesWith(result)
