"""Results of Dynamo's graphs that share memory with an argument, or with each other.

Python code between two graphs may write through one alias and read another, so aliasing is kept.
"""

import operator
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false

from tenon._core.errors import UnsupportedError


def evaluated(traced: Any, values: Mapping[object, int]) -> Any:
    """Evaluates a traced number, given the values of its symbols."""
    if isinstance(traced, int | float):
        return traced
    value = traced.node.expr.xreplace({n: sympy.Integer(x) for n, x in values.items()})
    if value.free_symbols:
        raise UnsupportedError("a graph of torch.compile returns a number that depends on data")
    return traced.node.pytype(value)


class Aliases:
    def __init__(self, module: Any) -> None:
        """Rewrites the graph to return the base tensor in place of each aliased result."""
        output = module.graph.output_node()
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._wanted = list(output.args[0])
        symbols = {x.node.expr for x in map(_traced, self._placeholders) if _is_symbol(x)}
        counts = Counter(map(_memory, [*self._wanted, *self._placeholders]))
        # For each aliased result, the node that allocated its memory.
        self._bases = {
            node: _base_of(node)
            for node in self._wanted
            if (memory := _memory(node)) is not None and counts[memory] > 1
        }
        # A size that depends on data is read from a result that has it, even if that is a copy.
        self._measures = {
            size.node.expr: (node, axis)
            for node in (*self._wanted, *self._bases.values())
            for axis, size in enumerate(getattr(_traced(node), "shape", ()))
            if _is_symbol(size) and not size.node.expr.free_symbols <= symbols
        }
        symbols |= self._measures.keys()
        self._is_lost = any(
            _traced(node).dtype != _traced(base).dtype
            or not all(_can_place(_traced(each), symbols) for each in (node, base))
            for node, base in self._bases.items()
            if node is not base
        )
        made = {*self._bases.values()} - {*self._placeholders}
        returned = [self._bases.get(node, node) for node in self._wanted]
        returned = [node for node in returned if node in made or node not in self._bases.values()]
        self._returned = [*dict.fromkeys([*returned, *(x for x, _ in self._measures.values())])]
        # Strides decide whether a later `reshape` shares memory.
        self._strided = [
            node
            for node in dict.fromkeys(returned)
            if _memory(node) is not None
            and _can_place(_traced(node), symbols)
            and (node in made or is_non_overlapping_and_dense_or_false(_traced(node)))
        ]
        output.args = (tuple(self._returned),)
        module.recompile()

    def restored(
        self, arguments: Sequence[Any], results: Sequence[Any], sizes: Mapping[object, int]
    ) -> list[object]:
        """Rebuilds the original graph's results. `sizes` has the values of symbolic arguments."""
        if self._is_lost:
            raise UnsupportedError(
                "a graph of torch.compile returns a view whose place depends on data: clone() it"
            )
        values = dict(zip(self._returned, results, strict=True))
        for node, stored in values.items():
            if _memory(node) is not None and _traced(node).is_complex() and not stored.is_complex():
                values[node] = torch.view_as_complex(stored)
        sizes = {**sizes, **{n: values[x].shape[axis] for n, (x, axis) in self._measures.items()}}

        def number(traced: Any) -> Any:
            return evaluated(traced, sizes)

        if self._bases:
            values |= zip(self._placeholders, arguments, strict=True)
        for node in self._strided:
            tensor, strides = values[node], tuple(map(number, _traced(node).stride()))
            if tensor.stride() != strides or tensor.storage_offset():
                values[node] = tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)

        def result(node: Any) -> object:
            owner = self._bases.get(node, node)
            view, traced, base = _traced(node), _traced(owner), values[owner]
            if view is traced:
                return base
            shape, strides = ([*map(number, each)] for each in (view.shape, view.stride()))
            start = number(view.storage_offset()) - number(traced.storage_offset())
            base = base if view.requires_grad else base.detach()
            return base.as_strided(shape, strides, base.storage_offset() + start)

        return [result(node) for node in self._wanted]


def _base_of(node: Any) -> Any:
    """Follows the views back, since arguments that share memory now need not in the next call."""
    memory, sources = _memory(node), [node]
    while sources:
        node = sources[0]
        sources = [each for each in node.all_input_nodes if _memory(each) == memory]
        if not sources and node.target is operator.getitem:
            # The node picks one of several views, such as the pieces of a split.
            sources = [each for each in node.args[0].all_input_nodes if _memory(each) == memory]
    return node


def _traced(node: Any) -> Any:
    return node.meta.get("example_value")


def _is_symbol(size: object) -> bool:
    return isinstance(size, torch.SymInt)


def _memory(node: Any) -> int | None:
    tensor = _traced(node)
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        return None
    return int(tensor.untyped_storage()._cdata)


def _can_place(tensor: Any, known: Collection[object]) -> bool:
    """Whether the `known` symbols determine the tensor's shape, strides and offset."""
    sizes = [*tensor.shape, *tensor.stride(), tensor.storage_offset()]
    values = dict.fromkeys(known, sympy.S.One)
    return not any(n.node.expr.xreplace(values).free_symbols for n in sizes if _is_symbol(n))
