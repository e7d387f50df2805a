"""Finds the writes in place that PyTorch's older ONNX exporter would silently drop."""

import itertools
from typing import Any

import torch

from tenon._core.errors import UnsupportedError
from tenon._frontends.pytorch.script_checks import nodes_in

_READ_NO_DATA = ("aten::size", "aten::dim", "prim::dtype", "prim::device")


def _alias_of(node: Any) -> Any:
    """The schema's annotation of what the node's result aliases, if any."""
    schema = None if node.schema() == "(no schema)" else torch._C.parse_schema(node.schema())
    return schema.returns[0].alias_info if schema and schema.returns else None


def written_outside(graph: Any) -> list[Any]:
    """The inputs and attributes that a graph writes in place, in any branch."""
    written = []
    for node in nodes_in(graph):
        alias = _alias_of(node)
        if alias and alias.is_write and isinstance(node.inputsAt(0).type(), torch.TensorType):
            target = node.inputsAt(0)
            while _alias_of(target.node()):
                target = target.node().inputsAt(0)
            if target.node().kind() == "prim::GetAttr" or target in graph.inputs():
                written.append(target)
    return written


def refuse_writes_to_views(graph: Any) -> None:
    """The exporter applies a write only to its target, and to tensors that the target indexes."""
    # For each value's number: the value, the tensor that it is a view of, and so on.
    bases: dict[int, list[Any]] = {}
    for node in nodes_in(graph):
        alias = _alias_of(node)
        if not (alias or node.kind() == "prim::ListUnpack") or node.kind() == "aten::append":
            continue
        first = node.inputsAt(0)
        if node.kind() in ("prim::ListUnpack", "aten::__getitem__") and first.unique() not in bases:
            continue
        chain = bases.setdefault(first.unique(), [first])
        if alias and alias.is_write and isinstance(first.type(), torch.TensorType):
            shown = 1 + len([*itertools.takewhile(_is_subscript, chain)])
            for other in bases.values():
                # The pieces of a split do not overlap.
                apart = any(a.node() is b.node() and a is not b for a in chain for b in other[:-1])
                hidden = other[-1] is chain[-1] and other[0] not in chain[:shown] and not apart
                if hidden and _is_read_after(other[0], node):
                    raise UnsupportedError(
                        f"{node.kind()} writes to a tensor that is later read through another "
                        "view, which PyTorch's older ONNX exporter would miss"
                    )
        bases |= {value.unique(): [value, *chain] for value in node.outputs()}


def _is_subscript(value: Any) -> bool:
    """The result of an in-place write counts as a subscript that covers all of its target."""
    kind: str = value.node().kind()
    return kind in ("aten::select", "aten::slice") or (kind[-1] == "_" and kind[-2] != "_")


def _is_read_after(value: Any, write: Any) -> bool:
    """A loop's next iteration reads again the values that were made outside it."""
    start = outer = write
    while (outer := outer.owningBlock().owningNode()) is not None:
        if outer.kind() == "prim::Loop" and value.node().isBefore(outer):
            start = next(outer.blocks()).paramNode()
    readers = [use.user for use in value.uses() if use.user.kind() not in _READ_NO_DATA]
    return any(reader.isAfter(start) for reader in readers)
