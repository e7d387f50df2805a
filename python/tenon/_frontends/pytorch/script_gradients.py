"""Marks where a script stops a gradient, which PyTorch's older ONNX exporter would drop."""

from typing import Any

# This import defines the operator `tenon::surrogate`.
import tenon._frontends.pytorch.gradients  # noqa: F401
from tenon._core.errors import UnsupportedError
from tenon._frontends.pytorch.script_checks import nodes_in

_REFUSED = {
    "aten::detach_": "detach_() (use detach())",
    "aten::requires_grad_": "requires_grad_() (use detach())",
    "aten::set_grad_enabled": "torch.no_grad() (use detach())",
    "prim::PythonOp": "a torch.autograd.Function",
}
# The position of the argument `scale_grad_by_freq` in each operator.
_SCALING = {"aten::embedding": 3, "aten::embedding_bag": 3}


def _export_stop(g: Any, x: Any, _surrogate: Any) -> Any:
    return g.op("tenon::Surrogate", x).setType(x.type())


SYMBOLICS = {"tenon::surrogate": _export_stop}


def add_stops(graph: Any) -> None:
    """Rewrites the graph in place. Its calls must already be inlined."""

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
