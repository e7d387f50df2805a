"""Keeps the errors that a script raises, which PyTorch's older ONNX exporter would drop.

The exporter deletes whatever no output needs. So each check is an operator that passes on a token,
and the last token is one more output, until the graph has been exported.
"""

import operator
from collections.abc import Iterator
from typing import Any

import onnx
import torch

from tenon._frontends.onnx_writer import NEGATIVE_INDEX

TOKEN = "(token)"
_ALONG_AN_AXIS = "gather index_add index_copy index_select scatter scatter_add scatter_reduce"
# The position of the indices, in each operator for which PyTorch rejects negative ones.
_INDICES = {
    "aten::one_hot": 0,
    "aten::embedding": 1,
    "aten::embedding_bag": 1,
    **{f"aten::{name}{in_place}": 2 for name in _ALONG_AN_AXIS.split() for in_place in ("", "_")},
}

torch.library.define("tenon::check", "(Tensor token, Tensor holds, str message) -> Tensor")
torch.library.define("tenon::same_sizes", "(int[] first, int[] second) -> bool")


def _check(token: Any, holds: Any, message: str) -> Any:
    """The exporter runs the script, and folds an operator on constants unless that raises."""
    if not holds.all():
        raise RuntimeError(message)
    return token.clone()


torch.library.impl("tenon::check", "default", _check)
torch.library.impl("tenon::same_sizes", "default", operator.eq)


@torch.onnx.symbolic_helper.parse_args("v", "v", "s")  # type: ignore[untyped-decorator]
def _export_check(g: Any, token: Any, holds: Any, message: str) -> Any:
    return g.op("tenon::Check", token, holds, message_s=message).setType(token.type())


def _export_same_sizes(g: Any, first: Any, second: Any) -> Any:
    """The exporter's own `==` would compare lists element by element, with broadcasting."""
    one, other = (
        g.op("Concat", g.op("Shape", x), x, y, axis_i=0)
        for x, y in ((first, second), (second, first))
    )
    differences = g.op("ReduceL1", g.op("Sub", one, other), keepdims_i=0)
    return g.op("Equal", differences, g.op("Constant", value_t=torch.tensor(0)))


SYMBOLICS = {"tenon::check": _export_check, "tenon::same_sizes": _export_same_sizes}


def nodes_in(block: Any) -> Iterator[Any]:
    for node in [*block.nodes()]:
        yield node
        for inner in node.blocks():
            yield from nodes_in(inner)


def add_checks(graph: Any) -> None:
    """The graph must be inlined and return a tuple. The token replaces the tuple's last item."""
    for node in nodes_in(graph):
        compares = node.kind() in ("aten::eq", "aten::ne")
        if compares and all(str(x.type()) == "List[int]" for x in node.inputs()):
            graph.setInsertPoint(node)
            same = graph.insert("tenon::same_sizes", [*node.inputs()])
            result = same if node.kind() == "aten::eq" else graph.insert("aten::__not__", [same])
            node.output().replaceAllUsesWith(result)
    results = next(graph.outputs()).node()
    graph.setInsertPoint(next(iter(graph.nodes())))
    token = graph.insertConstant(torch.tensor(True))
    results.replaceInput(results.inputsSize() - 1, _thread(graph, graph, token))


def _is_users_raise(node: Any) -> bool:
    """Skips the size checks of PyTorch's layers, which Tenon repeats and the exporter rejects."""
    return node.kind() == "prim::RaiseException" and "/torch/nn/" not in node.sourceRange()


def _text_in(value: Any) -> str:
    """A message, without the parts that are formatted at run time."""
    node = value.node()
    if node.kind() == "prim::Constant":
        return text if isinstance(text := value.toIValue(), str) else ""
    return (
        "".join(map(_text_in, node.inputs()))
        if node.kind() in ("aten::add", "aten::format")
        else ""
    )


def _thread(graph: Any, block: Any, token: Any) -> Any:
    """Adds the block's checks, and returns the token after them."""

    def check(holds: Any, message: str) -> Any:
        return graph.insert("tenon::check", [token, holds, graph.insertConstant(message)])

    def check_raise(holds: Any, statement: Any) -> Any:
        message = f"the script raises an error: {_text_in(statement.inputsAt(0))}"
        return check(graph.insert("prim::NumToTensor", [holds]), message.rstrip(": "))

    for node in [*block.nodes()]:
        graph.setInsertPoint(node)
        if node.kind() in _INDICES:
            indices = node.inputsAt(_INDICES[node.kind()])
            token = check(
                graph.insert("aten::ge", [indices, graph.insertConstant(0)]), NEGATIVE_INDEX
            )
        elif node.kind() == "prim::If":
            # A branch that raises must not be entered, so its check comes before the If.
            for is_other, branch in enumerate(node.blocks()):
                if statement := next(filter(_is_users_raise, branch.nodes()), None):
                    holds = (
                        node.input() if is_other else graph.insert("aten::__not__", [node.input()])
                    )
                    token = check_raise(holds, statement)
            ends = [_thread(graph, branch, token) for branch in node.blocks()]
            if any(end is not token for end in ends):
                for branch, end in zip(node.blocks(), ends, strict=True):
                    branch.registerOutput(end)
                token = node.addOutput().setType(torch.TensorType.get())
        elif node.kind() == "prim::Loop" and any(
            each.kind() in _INDICES or _is_users_raise(each) for each in nodes_in(*node.blocks())
        ):
            (body,) = node.blocks()
            if statement := next(filter(_is_users_raise, body.nodes()), None):
                iterates = graph.insert("aten::gt", [node.inputsAt(0), graph.insertConstant(0)])
                runs = graph.insert("aten::__and__", [iterates, node.inputsAt(1)])
                token = check_raise(graph.insert("aten::__not__", [runs]), statement)
            node.addInput(token)
            carried = body.addInputToBlock().setType(torch.TensorType.get())
            body.registerOutput(_thread(graph, body, carried))
            token = node.addOutput().setType(torch.TensorType.get())
    return token


def finish_checks(graph: onnx.GraphProto) -> None:
    """Makes each exported check a `tenon.Require`, and drops the token from the outputs."""
    if graph.output and graph.output[-1].name == TOKEN:
        del graph.output[-1]
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                finish_checks(attribute.g)
        if (node.domain, node.op_type) == ("tenon", "Check"):
            passing = onnx.helper.make_node("Identity", [node.input.pop(0)], [node.output.pop()])
            node.op_type = "Require"
            graph.node.insert(position + 1, passing)
