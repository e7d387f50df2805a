"""Leaves to PyTorch the operators of a Dynamo graph that Tenon cannot compile.

A graph is first tried whole. If it is refused, its distinct operators are tried by bisection, and
it is cut into runs of operators that are all for Tenon or all for PyTorch. The runs keep their
order, and so do their writes.
"""

import functools
import logging
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx.passes.split_module import split_module
from torch.utils import _pytree as pytree

from tenon._core.errors import ModelError, UnsupportedError
from tenon._integrations.dynamo_graph import Graph

Run: TypeAlias = Callable[..., Sequence[object]]

REFUSALS = (ModelError, UnsupportedError)
# The size that stands for one that depends on data.
ANY_SIZE = 8

_log = logging.getLogger("tenon")


def with_fallback(module: Any, make: Callable[..., Graph]) -> Run:
    """`make` takes a graph, and perhaps `may_write`."""

    def in_pieces(refusal: Exception) -> Run:
        results = _values(module.graph.output_node().args)
        refused = {} if any(map(_needs_gradient, results)) else _refused_nodes(module)
        if not refused:
            return _in_pytorch(module, refusal)
        for name, cause in {_name_of(node): cause for node, cause in refused.items()}.items():
            _log.warning("torch.compile leaves %s to PyTorch: %s", name, cause)
        return _split(module, set(refused), make)

    return _Attempt(functools.partial(make, module), in_pieces)


class _Attempt:
    """Runs a compiled graph until that is refused, which happens before it has any effect."""

    def __init__(self, make: Callable[[], Graph], otherwise: Callable[[Exception], Run]) -> None:
        self._otherwise, self._is_refused = otherwise, False
        try:
            self._run: Run = make().run
        except REFUSALS as refusal:
            self._run = functools.partial(_raise, refusal)

    def __call__(self, *arguments: Any) -> Sequence[object]:
        if not self._is_refused:
            try:
                return self._run(*arguments)
            except REFUSALS as refusal:
                self._run, self._is_refused = self._otherwise(refusal), True
        return self._run(*arguments)


def _raise(error: Exception, *_: object) -> Any:
    raise error


def _in_pytorch(module: Any, refusal: Exception) -> Run:
    count = sum(node.op.startswith("call_") for node in module.graph.nodes)
    _log.warning("torch.compile leaves a graph of %d operators to PyTorch: %s", count, refusal)
    run: Run = module.forward
    return run


def _split(module: Any, refused: set[Any], make: Callable[..., Graph]) -> Run:
    """Even runs are Tenon's, and odd ones PyTorch's."""
    runs: dict[Any, int] = {}
    run = 0
    for node in module.graph.nodes:
        if node.target is operator.getitem and isinstance(_values(node.args[0]), list | tuple):
            runs[node] = runs.get(node.args[0], run)
            continue
        if _is_operator(node) and (node in refused) != (run % 2 == 1):
            run += 1
        runs[node] = run
    pieces = split_module(
        module, module, runs.__getitem__, keep_original_order=True, tuple_return=True
    )
    for run in set(runs.values()):
        piece = getattr(pieces, f"submod_{run}", None)
        if run % 2 == 0 and piece is not None and any(map(_is_operator, piece.graph.nodes)):
            own = functools.partial(make, piece, may_write=any(map(_writes, piece.graph.nodes)))
            delattr(pieces, f"submod_{run}")
            setattr(pieces, f"submod_{run}", _Attempt(own, functools.partial(_in_pytorch, piece)))
    forward: Run = pieces.forward
    return forward


def _values(arguments: Any) -> Any:
    return torch.fx.node.map_arg(arguments, lambda node: node.meta.get("example_value"))


def _needs_gradient(values: object) -> bool:
    return any(getattr(x, "requires_grad", False) for x in pytree.tree_leaves(values))


def _is_operator(node: Any) -> bool:
    """Whether it computes with tensors, and not only with their sizes or with tuples of them."""
    if not node.op.startswith("call_"):
        return False
    if node.target is operator.getitem and isinstance(_values(node.args[0]), list | tuple):
        return False
    gives_tensor = any(map(torch.is_tensor, pytree.tree_leaves(_values(node))))
    return gives_tensor or _name_of(node) in ("item", "setitem", "tolist") or _writes(node)


def _name_of(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _writes(node: Any) -> bool:
    """A write that this misses is refused by export, and so is left to PyTorch."""
    name = _name_of(node).partition(".")[0]
    is_augmented = name.startswith("i") and hasattr(operator, name) and hasattr(operator, name[1:])
    has_keyword = node.kwargs.get("inplace") or node.kwargs.get("out") is not None
    is_named = name == "setitem" or (name.endswith("_") and not name.endswith("__"))
    return node.op.startswith("call_") and bool(is_augmented or has_keyword or is_named)


def _refused_nodes(module: Any) -> dict[Any, str]:
    """Gives the cause for each. Nodes that differ only in their operands' sizes are tried once."""

    def kind_of(value: object) -> object:
        if isinstance(value, torch.Tensor):
            return value.dtype, value.dim(), value.device, value.layout
        return type(value) if isinstance(value, int | torch.SymInt) else value

    alike: dict[str, list[Any]] = {}
    for node in filter(_is_operator, module.graph.nodes):
        operands = torch.fx.node.map_aggregate(_values((node.args, node.kwargs)), kind_of)
        alike.setdefault(repr((node.target, operands)), []).append(node)

    def search(groups: list[list[Any]]) -> dict[Any, str]:
        cause = _refusal_of(module, [group[0] for group in groups]) if groups else None
        if cause is None:
            return {}
        if len(groups) == 1:
            return dict.fromkeys(groups[0], cause)
        return search(groups[: len(groups) // 2]) | search(groups[len(groups) // 2 :])

    return search([*alike.values()])


def _refusal_of(module: Any, nodes: Sequence[Any]) -> str | None:
    """Reads a graph in which each node has inputs of its own. It generates no code."""
    from tenon._driver.compilation import Compilation

    graph, examples, results = torch.fx.Graph(), [], []

    def stand_in(value: Any) -> object:
        if not isinstance(value, torch.Tensor):
            return _example_number(value)
        examples.append(torch.empty([*map(_example_number, value.shape)], dtype=value.dtype))
        with graph.inserting_before(
            next((x for x in graph.nodes if x.op != "placeholder"), graph._root)
        ):
            argument = graph.placeholder(f"x{len(examples)}")
        return graph.call_method("clone", (argument,))

    def operand(node: Any) -> object:
        if node.op == "get_attr" and "example_value" not in node.meta:
            return graph.get_attr(node.target)
        return torch.fx.node.map_aggregate(_values(node), stand_in)

    for node in nodes:
        arguments, named = torch.fx.node.map_arg((node.args, node.kwargs), operand)
        results.append(graph.create_node(node.op, node.target, tuple(arguments), dict(named)))
    graph.output([*results, graph.call_function(torch.zeros, ((),))])
    try:
        Compilation(torch.fx.GraphModule(module, graph), example_inputs=tuple(examples))
    except REFUSALS as refusal:
        return str(refusal).removeprefix("the model: ").splitlines()[0]
    return None


def _example_number(value: Any) -> Any:
    if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return value
    return ANY_SIZE if value.node.hint is None else value.node.hint
