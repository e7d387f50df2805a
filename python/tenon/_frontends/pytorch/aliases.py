"""Results of Dynamo's graphs that share memory with an argument, or with each other.

The Python between two graphs may write through one and read the other, so they must still share.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch


class Aliases:
    def __init__(self, module: Any) -> None:
        """Makes the graph return, in place of such results, the tensors that they lie in."""
        output = module.graph.output_node()
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._wanted = list(output.args[0])
        symbols = {x.node.expr for x in map(_traced, self._placeholders) if _is_symbol(x)}
        first = {_memory(node): node for node in reversed(module.graph.nodes)}
        counts = Counter(map(_memory, [*self._wanted, *self._placeholders]))
        # Arguments that share memory now need not in the next call.
        arguments = Counter(map(_memory, self._placeholders))
        # For each such result, the node that made its memory.
        self._bases = {
            node: first[memory]
            for node in self._wanted
            if (memory := _memory(node)) is not None
            and counts[memory] > 1 >= arguments[memory]
            and _can_place(_traced(node), _traced(first[memory]), symbols)
        }
        self._made = {*self._bases.values()} - {*self._placeholders}
        returned = (self._bases.get(node, node) for node in self._wanted)
        self._returned = [
            node
            for node in dict.fromkeys(returned)
            if node in self._made or node not in self._bases.values()
        ]
        output.args = (tuple(self._returned),)
        module.recompile()

    def restored(
        self, arguments: Sequence[Any], results: Sequence[Any], number: Callable[[Any], Any]
    ) -> list[object]:
        """The results that the graph first had. `number` gives the value of a traced size."""
        values = dict(zip(self._returned, results, strict=True))
        if self._bases:
            values |= zip(self._placeholders, arguments, strict=True)
        for node in self._made:
            tensor, strides = values[node], tuple(map(number, _traced(node).stride()))
            if tensor.stride() != strides or tensor.storage_offset():
                values[node] = tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)

        def result(node: Any) -> object:
            owner = self._bases.get(node, node)
            view, traced, base = _traced(node), _traced(owner), values[owner]
            if view is traced:
                return base
            shape, strides = ([*map(number, sizes)] for sizes in (view.shape, view.stride()))
            start = number(view.storage_offset()) - number(traced.storage_offset())
            base = base if view.requires_grad else base.detach()
            return base.as_strided(shape, strides, base.storage_offset() + start)

        return [result(node) for node in self._wanted]


def _traced(node: Any) -> Any:
    return node.meta.get("example_value")


def _is_symbol(size: object) -> bool:
    return isinstance(size, torch.SymInt)


def _memory(node: Any) -> int | None:
    tensor = _traced(node)
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        return None
    return int(tensor.untyped_storage()._cdata)


def _can_place(view: Any, base: Any, symbols: Collection[object]) -> bool:
    """Whether the arguments alone tell where the view lies."""
    sizes = [n for x in (view, base) for n in (*x.shape, *x.stride(), x.storage_offset())]
    needed = {symbol for n in sizes if _is_symbol(n) for symbol in n.node.expr.free_symbols}
    return view.dtype == base.dtype and all(symbol in symbols for symbol in needed)
