"""Follows the data dependences between the values of an `onnx.ModelProto`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import onnx


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _with_nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for body in _bodies(node):
            yield from _with_nested(body.node)


def reads(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and every value that its subgraphs use."""
    names = set()
    for inner in _with_nested([node]):
        names.update(inner.input)
        names.update(output.name for body in _bodies(inner) for output in body.output)
    return names - {""}


def upstream(model: onnx.ModelProto, names: Iterable[str]) -> set[str]:
    """The names, and every value that feeds them.

    The search enters subgraphs and functions. A name that two of those use counts as one value, so
    the answer may hold too many names, but never too few.
    """
    functions = {(function.domain, function.name): function for function in model.functions}
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    feeders: dict[str, set[str]] = defaultdict(set)
    for node in _with_nested(nodes):
        for output in node.output:
            feeders[output] |= reads(node)
        for parameter in (info.name for body in _bodies(node) for info in body.input):
            feeders[parameter].update(node.input)
        if function := functions.get((node.domain, node.op_type)):
            for parameter, argument in zip(function.input, node.input, strict=False):
                feeders[parameter].add(argument)

    found, waiting = {""}, list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += feeders[name]
    return found - {""}
