"""Works out where a traced module also holds for sizes of 0 and 1.

PyTorch traces as if every symbolic size were at least 2, so `if x.shape[0] == 1` is simply false,
and leaves no guard. Here such comparisons are recorded, and become conditions of the program. If
one would fail at a size of 1, the module is traced again at that size, and is accepted there if it
gives the same graph. So a module that compares no size is traced only once.
"""

import functools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias
from unittest import mock

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.exported_program import _get_shape_env
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from tenon._core.errors import ModelError

aten = torch.ops.aten
_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool
_RELATIONS = {
    "__eq__": sympy.Eq,
    "__ne__": sympy.Ne,
    "__lt__": sympy.Lt,
    "__le__": sympy.Le,
    "__gt__": sympy.Gt,
    "__ge__": sympy.Ge,
}
# These operators are no-ops if they keep the shape, and code often skips them at a size of 1.
_RESHAPING = {
    *(aten.alias, aten.broadcast_to, aten.contiguous, aten.expand, aten.expand_as, aten.flatten),
    *(aten.narrow, aten.reshape, aten.slice, aten.squeeze, aten.view, aten.view_as),
}
_CHECKS = (aten._assert_scalar.default, aten._assert_tensor_metadata.default)

# A relation and its two sides, unevaluated, since SymPy too would take a size to be positive.
Comparison: TypeAlias = tuple[Any, sympy.Expr, sympy.Expr]
Substitution: TypeAlias = Mapping[sympy.Expr, sympy.Expr]


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    comparisons: Sequence[Comparison]


def unsigned(expression: sympy.Expr) -> sympy.Expr:
    """Replaces the expression's positive symbols with ones that may be 0."""
    symbols = expression.free_symbols
    return expression.xreplace(
        {each: sympy.Symbol(each.name, integer=True, nonnegative=True) for each in symbols}
    )


def _expression(number: Any) -> sympy.Expr:
    return number.node.expr if isinstance(number, _SYMBOLIC) else sympy.sympify(number)


def _is_outside_torch() -> bool:
    """Whether the comparison comes from code outside PyTorch, perhaps through `max` or `min`."""
    frame: Any = sys._getframe(2)
    while frame.f_code.co_name in ("sym_max", "sym_min", "_tensor_min_max"):
        frame = frame.f_back
    return bool(frame.f_globals.get("__name__", "").partition(".")[0] != "torch")


@contextmanager
def recording() -> Iterator[list[Comparison]]:
    """Lists the comparisons of sizes that are made outside PyTorch's own code."""
    comparisons: list[Comparison] = []

    def noting(relation: Any, method: Callable[..., object]) -> Callable[..., object]:
        def compare(size: Any, *others: Any) -> object:
            other = others[0] if others else 0
            if _is_outside_torch() and isinstance(
                other, int | float | torch.SymInt | torch.SymFloat
            ):
                comparisons.append((relation, _expression(size), _expression(+other)))
            return method(size, *others)

        return compare

    def noting_extreme(relation: Any, method: Callable[..., object]) -> Callable[..., object]:
        def choose(size: Any, other: Any) -> object:
            # Tracing takes `max(n, 1)` for `n`.
            result = method(size, other)
            sides = _expression(size), _expression(other)
            if _is_outside_torch() and _expression(result) in sides:
                comparisons.append(
                    (relation, _expression(result), sides[_expression(result) == sides[0]])
                )
            return result

        return choose

    with ExitStack() as stack:
        for name, relation in {"__sym_max__": sympy.Ge, "__sym_min__": sympy.Le}.items():
            noted = noting_extreme(relation, getattr(torch.SymInt, name))
            stack.enter_context(mock.patch.object(torch.SymInt, name, noted))
        for kind in (torch.SymInt, torch.SymFloat):
            for name, relation in {**_RELATIONS, "__bool__": sympy.Ne}.items():
                noted = noting(relation, getattr(kind, name))
                stack.enter_context(mock.patch.object(kind, name, noted))
        yield comparisons


def _inputs(program: ExportedProgram) -> list[Any]:
    """The fake tensors and symbols that stood for the user's arguments in tracing."""
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [node.meta.get("val") for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def _sizes(program: ExportedProgram) -> list[sympy.Expr]:
    shapes = (
        [x] if isinstance(x, torch.SymInt) else getattr(x, "shape", ()) for x in _inputs(program)
    )
    return [_expression(size) for shape in shapes for size in shape]


def _slice_bounds(program: ExportedProgram) -> Iterator[Comparison]:
    """Tracing takes `x[:2]` to have two rows, and Python may go on with that number."""
    for node in program.graph.find_nodes(op="call_function", target=aten.slice.Tensor):
        source, axis, *bounds = node.args
        size = _expression(source.meta["val"].shape[axis])
        for bound in bounds[:2]:
            if isinstance(bound, int) and 0 < abs(bound) < sys.maxsize:
                yield sympy.Ge, size, sympy.Integer(abs(bound))


def _is_proved(condition: sympy.Expr, least_size: int = 0) -> bool:
    ranges = dict.fromkeys(condition.free_symbols, ValueRanges(least_size, int_oo))
    return bool(condition == sympy.true or bound_sympy(condition, ranges).lower == sympy.true)


def _assumed(trace: Trace) -> list[sympy.Expr]:
    """The outcomes that tracing took for granted, and that a smaller size might change."""
    environment = _get_shape_env(trace.program.graph_module)
    symbols = {symbol for size in _sizes(trace.program) for symbol in size.free_symbols}
    conditions = []
    for relation, *sides in dict.fromkeys([*trace.comparisons, *_slice_bounds(trace.program)]):
        if environment is None or all(side.is_number for side in sides):
            continue
        sides = [environment.replace(side) for side in sides]
        condition = relation(*map(unsigned, sides))
        if not all(side.free_symbols <= symbols for side in sides) or not condition.free_symbols:
            continue
        # Any other outcome has a guard, or is computed by the graph.
        outcome = environment._maybe_evaluate_static(relation(*sides))
        if outcome is not None:
            conditions.append(condition if outcome else ~condition)
    return [each for each in dict.fromkeys(conditions) if not _is_proved(each)]


class SmallSizes:
    """`retrace` takes examples, nested as `examples` are, and their `dynamic_shapes`."""

    def __init__(self, trace: Trace, examples: Any, retrace: Callable[[Any, Any], Trace]) -> None:
        self._trace, self._examples, self._retrace = trace, examples, retrace
        self._holds_at = functools.cache(self._holds_at_ones)

    def condition(self) -> sympy.Expr:
        """The condition, in `unsigned` symbols, under which the program equals the module."""
        return self._holds(_assumed(self._trace), frozenset())

    def _holds(self, assumed: Sequence[sympy.Expr], ones: frozenset[sympy.Expr]) -> sympy.Expr:
        doubtful = {
            symbol
            for each in assumed
            for symbol in each.free_symbols
            if not _is_proved(each.xreplace({symbol: sympy.S.One}), least_size=1)
        }
        others = [
            sympy.Eq(symbol, 1) & self._holds_at(ones | {symbol})
            for symbol in sorted(doubtful, key=str)
        ]
        return sympy.Or(sympy.And(*assumed), *others)

    def _holds_at_ones(self, ones: frozenset[sympy.Expr]) -> sympy.Expr:
        program, fixed = self._trace.program, dict.fromkeys(ones, sympy.S.One)
        try:
            other = self._retrace(*self._shrunk(fixed))
        except ModelError:
            return sympy.false
        ours = [unsigned(size).xreplace(fixed) for size in _sizes(program)]
        theirs = [*map(unsigned, _sizes(other.program))]
        if len(ours) != len(theirs):
            return sympy.false
        renamed = {new: old for new, old in zip(theirs, ours, strict=True) if new.is_Symbol}
        if _form(program, fixed) != _form(other.program, renamed):
            return sympy.false
        conditions = [
            sympy.Eq(new.xreplace(renamed), old) for new, old in zip(theirs, ours, strict=True)
        ]
        if environment := _get_shape_env(other.program.graph_module):
            guards = (unsigned(environment.replace(guard.expr)) for guard in environment.guards)
            conditions += [x.xreplace(renamed) for x in guards if x.free_symbols <= renamed.keys()]
        assumed = [each.xreplace(renamed) for each in _assumed(other)]
        return sympy.And(*conditions, self._holds(assumed, ones))

    def _shrunk(self, fixed: Substitution) -> tuple[Any, Any]:
        """The examples with some symbols fixed, and the sizes that stay symbolic."""
        program = self._trace.program
        hints = _get_shape_env(program.graph_module).backed_var_to_val
        values = {unsigned(symbol): hint for symbol, hint in hints.items()}
        leaves, layout = pytree.tree_flatten(self._examples)
        shapes = torch.export.ShapesCollection()
        for position, traced in enumerate(_inputs(program)):
            if isinstance(traced, torch.Tensor):
                sizes = [unsigned(_expression(size)).xreplace(fixed) for size in traced.shape]
                shape = [int(size.xreplace(values)) for size in sizes]
                leaves[position] = leaves[position].new_zeros(shape)
                axes = [axis for axis, size in enumerate(sizes) if size.free_symbols]
                shapes[leaves[position]] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        return layout.unflatten(leaves), shapes


def _form(program: ExportedProgram, sizes: Substitution) -> list[object]:
    """A canonical form, with `sizes` substituted. Programs with equal forms compute the same."""
    constants = {
        name: (x.dtype, x.shape, hash(str(x.tolist()))) if torch.is_tensor(x) else id(x)
        for name, x in program.constants.items()
    }
    targets = [spec.target for spec in program.graph_signature.input_specs]
    return [program.call_spec.out_spec, targets, constants, _steps(program.graph_module, sizes)]


def _may_keep(node: torch.fx.Node) -> bool:
    is_reshaping = getattr(node.target, "overloadpacket", None) in _RESHAPING
    return is_reshaping and node.target is not aten.view.dtype


def _needed(graph: torch.fx.Graph) -> list[torch.fx.Node]:
    """The nodes that a result or an effect depends on, in order."""
    needed: dict[torch.fx.Node, None] = {}
    for node in reversed(graph.nodes):
        has_effect = node.is_impure() or isinstance(node.target, torch._ops.HigherOrderOperator)
        if node.target not in _CHECKS and (has_effect or any(x in needed for x in node.users)):
            needed[node] = None
    return [*reversed(needed)]


def _steps(module: torch.fx.GraphModule, sizes: Substitution) -> list[object]:
    steps: list[object] = []
    numbers: dict[torch.fx.Node, object] = {}

    def plain(value: Any) -> object:
        if isinstance(value, torch.fx.Node):
            return numbers[value]
        if not isinstance(value, _SYMBOLIC | int | float):
            return value
        number = unsigned(_expression(value)).xreplace(sizes)
        if isinstance(number, sympy.logic.boolalg.BooleanAtom):
            return bool(number)
        return number if number.free_symbols else (number.is_Integer, str(number.evalf(20)))

    def shape_of(node: Any) -> list[object]:
        return [*map(plain, getattr(node.meta.get("val"), "shape", ()))]

    for node in _needed(module.graph):
        traced = node.meta.get("val")
        is_number = isinstance(traced, _SYMBOLIC | int | float)
        reads_data = node.target in (aten.item.default, aten._local_scalar_dense.default)
        if is_number and not reads_data:
            numbers[node] = plain(traced)
        elif _may_keep(node) and shape_of(node) == shape_of(node.args[0]):
            numbers[node] = numbers[node.args[0]]
        else:
            target = None if node.op == "placeholder" else node.target
            if node.op == "get_attr":
                inner = operator.attrgetter(node.target)(module)
                target = (
                    _steps(inner, sizes) if isinstance(inner, torch.fx.GraphModule) else id(inner)
                )
            numbers[node] = ("step", len(steps))
            operands = torch.fx.node.map_aggregate((node.args, node.kwargs), plain)
            steps.append((target, operands, shape_of(node)))
    return steps
