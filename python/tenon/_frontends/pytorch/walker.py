"""Writes the nodes of an FX graph, and of the graphs of its control flow."""

import operator
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch

from tenon._core.errors import UnsupportedError
from tenon._frontends.onnx_writer import NOTHING, Writer
from tenon._frontends.pytorch.call import CONVERTERS, Call, Value, converts, dtype_of, refuse_if
from tenon._frontends.pytorch.complex_numbers import COMPLEX_CONVERTERS, complex_value, is_complex
from tenon._frontends.pytorch.tensors import stored_dtype

# Importing a family registers its converters.
FAMILIES = (
    "antialiasing bags bits creation distributions elementwise factorisations fourier histograms "
    "indexing layers losses movement ranking recurrent reduction scalars spatial special "
    "transformer vision window_maxima"
)
for family in FAMILIES.split():
    import_module(f"{__package__}.{family}")


def walk(writer: Writer, module: torch.fx.GraphModule, arguments: Sequence[object]) -> list[Any]:
    """Arguments and results are `Value`s or Python's constants."""
    placeholders = module.graph.find_nodes(op="placeholder")
    values: dict[torch.fx.Node, Any] = dict(zip(placeholders, arguments, strict=True))
    for node in module.graph.nodes:
        if node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(module)
        elif node.op == "call_function":
            positional, named = torch.fx.node.map_arg((node.args, node.kwargs), values.get)
            if node.target is operator.getitem:
                values[node] = positional[0][positional[1]]
                continue
            # If the node is refused, the walk goes on with placeholders, to find other refusals.
            values[node] = _typed(node.meta.get("val"), NOTHING)
            with writer.translating(_origin(node)):
                try:
                    values[node] = _convert(writer, node, positional, named)
                except UnsupportedError as error:
                    name = getattr(node.target, "__name__", node.target)
                    name = node.target if hasattr(node.target, "_schema") else name
                    raise UnsupportedError(f"{name}: {error}") from None
    results = torch.fx.node.map_arg(module.graph.output_node().args[0], values.get)
    return list(results) if isinstance(results, list | tuple) else [results]


def _origin(node: torch.fx.Node) -> str:
    layers = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values() if path]
    return "/".join([*layers[-1:], node.name])


def _converter(target: Any, values: Any) -> Callable[..., Any]:
    """`values` holds the operands and the traced result."""
    if any(map(is_complex, torch.utils._pytree.tree_leaves(values))):
        refuse_if(target not in COMPLEX_CONVERTERS, "the operator on complex numbers")
        return COMPLEX_CONVERTERS[target]
    key = target.name() if target not in CONVERTERS and hasattr(target, "_schema") else target
    refuse_if(key not in CONVERTERS, "the operator")
    return CONVERTERS[key]


def _result(call: Call, written: Any, traced: Any) -> Value:
    if is_complex(traced):
        return complex_value(call, written, traced)
    return Value(call.cast(written, dtype_of(traced)), traced)


def _convert(writer: Writer, node: torch.fx.Node, positional: Any, named: Any) -> Any:
    traced = node.meta.get("val")
    converter = _converter(node.target, (positional, named, traced))
    if isinstance(traced, int | float):
        return traced
    for each in traced if isinstance(traced, list | tuple) else [traced]:
        if isinstance(each, torch.Tensor):
            stored_dtype(each.dtype)
            refuse_if(each.layout != torch.strided or each.is_nested, "a sparse or nested tensor")
    if isinstance(node.target, torch._ops.OpOverload):
        rest = node.target._schema.arguments[len(positional) :]
        positional = [*positional, *(named.get(each.name, each.default_value) for each in rest)]
    elif node.target is not torch.ops.higher_order.with_effects:
        refuse_if(named, f"the keyword {', '.join(named)}")
    used = {user.args[1] for user in node.users if user.target is operator.getitem and user.users}
    call = Call(writer, traced, used)
    names = converter(call, *positional)
    if names is None:
        return _typed(traced, NOTHING)
    if not isinstance(names, list):
        return _result(call, names, traced)
    refuse_if(max(used, default=-1) >= len(names), "reading its auxiliary results")
    # A loaded program has no record of the results that it does not read.
    return [
        _result(call, names[index], each) if index in used else None
        for index, each in enumerate(traced)
    ]


def _typed(traced: object, name: str) -> Any:
    if isinstance(traced, list | tuple):
        return [Value(name, each) for each in traced]
    return Value(name, traced)


def _names(call: Call, values: Sequence[Any]) -> list[str]:
    refuse_if(any(each is None for each in values), "None as a result of control flow")
    return [
        each.name if isinstance(each, Value) else call.cast(each, dtype_of(each)) for each in values
    ]


@converts(torch.ops.higher_order.with_effects)
def _with_effects(call: Call, _token: object, target: object, *arguments: Any) -> None:
    """The only effect that is supported is a check, which needs no order."""
    is_check = target is torch.ops.aten._linalg_check_errors.default
    refuse_if(not is_check, f"a side effect, of {target},")
    CONVERTERS[target](call, *arguments)


@converts(torch.ops.higher_order.cond)
def _cond(call: Call, predicate: Any, taken: Any, other: Any, operands: list[Any]) -> list[str]:
    def branch(graph: Any) -> Callable[[], list[str]]:
        return lambda: _names(call, walk(call.writer, graph, operands))

    return call.writer.branch(call.cast(predicate, torch.bool), branch(taken), branch(other))


@converts(torch.ops.higher_order.while_loop)
def _while_loop(
    call: Call, condition: Any, step: Any, carried: list[Any], others: list[Any]
) -> list[str]:
    def results(graph: Any, state: Sequence[str]) -> list[Any]:
        pairs = zip(state, step.graph.find_nodes(op="placeholder"), strict=False)
        values = [Value(name, node.meta["val"]) for name, node in pairs]
        return walk(call.writer, graph, [*values, *others])

    return call.writer.loop(
        _names(call, carried),
        lambda state: call.cast(results(condition, state)[0], torch.bool),
        lambda state: _names(call, results(step, state)),
    )
