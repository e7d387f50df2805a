"""Names the symbolic sizes of inputs, and checks in each run what the export assumed of them."""

import ast
import functools
import keyword
import math
import operator
import re
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.exported_program import _get_shape_env
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from tenon._core.errors import UnsupportedError
from tenon._frontends.onnx_writer import Writer
from tenon._frontends.pytorch.call import Call, Value
from tenon._frontends.pytorch.scalars import apply
from tenon._frontends.pytorch.small_sizes import unsigned

# Tracing takes every symbolic size to be at least this, though the program accepts 0 and 1.
TRACED_MINIMUM = 2

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Any] = {
    "abs": operator.abs,
    "float": torch.sym_float,
    "int": math.trunc,
    "max": torch.sym_max,
    "min": torch.sym_min,
    "round": round,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "math.sqrt": torch._sym_sqrt,
    "math.trunc": math.trunc,
    "torch._sym_sqrt": torch._sym_sqrt,
    "torch.sym_float": torch.sym_float,
    "torch.sym_max": torch.sym_max,
    "torch.sym_min": torch.sym_min,
}


class Guards:
    def __init__(self, writer: Writer, original: ExportedProgram, program: ExportedProgram) -> None:
        self._call, self._original = Call(writer), original
        self._environment = _get_shape_env(program.graph_module)
        traced_in = _get_shape_env(original.graph_module)
        self._loaded = traced_in is not None and not traced_in.tracked_fakes
        self._given = _names_of_dims(original)
        # For each symbolic expression among the inputs, its name; and for each name, its value.
        self._names: dict[sympy.Expr, str] = {}
        self._values: dict[str, Value] = {}
        # Tenon's name for each size, by its source text in PyTorch's guards.
        self._size_names: dict[str, str] = {}

    def declare(self, path: Sequence[object], value: Value) -> list[int | str]:
        """Names the input's symbolic sizes, and returns its shape."""
        if isinstance(value.meta, torch.SymInt):
            self._names.setdefault(value.meta.node.expr, value.name)
            self._values[value.name] = value
            self._size_names[_normal(f"L{list(path)}")] = value.name
        shape: list[int | str] = []
        for axis, size in enumerate(value.shape):
            expression = size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
            if not expression.is_number and expression not in self._names:
                name = self._given.get(expression, f"{value.name}_{axis}")
                name = name if name.isidentifier() else f"_{name}"
                while name in self._values or keyword.iskeyword(name):
                    name += "_"
                self._names[expression] = name
                self._values[name] = Value(str(self._call.size(value, axis)), 0)
            shape.append(int(expression) if expression.is_number else self._names[expression])
            self._size_names[_normal(f"L{list(path)}.size()[{axis}]")] = str(shape[-1])
        return shape

    def require_all(self, further: sympy.Expr) -> None:
        """Writes a run-time check of each guard, and of `further`, which has `unsigned` symbols."""
        for code in dict.fromkeys([*self._conditions(further), *self._saved_guards()]):
            holds = self._evaluate(ast.parse(code, mode="eval").body, code)
            message = f"the program holds only where {code}"
            self._call.writer.require(self._call.cast(holds, torch.bool), message)

    def _conditions(self, further: sympy.Expr) -> list[str]:
        if self._environment is None:
            return []
        named = {each: sympy.Symbol(name, integer=True) for each, name in self._names.items()}
        roots = {each: symbol for each, symbol in named.items() if each.is_Symbol}
        conditions = []
        for expression, symbol in named.items():
            unknown = [*(expression.free_symbols - roots.keys())]
            if len(unknown) == 1 and (slope := expression.diff(unknown[0])).is_Integer:
                offset = expression.subs(unknown[0], 0).xreplace(roots)
                roots[unknown[0]] = FloorDiv(symbol - offset, slope)
            conditions.append(sympy.Eq(symbol, expression.xreplace(roots)))
        for expression, bounds in self._original.range_constraints.items():
            size = self._environment.replace(expression)
            if size.free_symbols <= roots.keys():
                if bounds.lower > (0 if expression in self._given else TRACED_MINIMUM):
                    conditions.append(size.xreplace(roots) >= bounds.lower)
                if bounds.upper.is_Integer:
                    conditions.append(size.xreplace(roots) <= bounds.upper)
        for guard in self._environment.guards:
            condition = self._environment.replace(guard.expr)
            if condition.free_symbols <= roots.keys() and not self._rules_out_only_one(condition):
                conditions.append(condition.xreplace(roots))
        by_name = {unsigned(symbol): size for symbol, size in roots.items()}
        conditions += sympy.And.make_args(further.xreplace(by_name))
        return [PythonPrinter().doprint(each) for each in conditions if each != sympy.true]

    def _rules_out_only_one(self, condition: sympy.Expr) -> bool:
        """Whether the guard only restates `TRACED_MINIMUM`, which a loaded program forgets."""
        if not self._loaded:
            return False
        ranges = dict(self._environment.var_to_range)
        for symbol in condition.free_symbols & self._names.keys():
            if ranges[symbol].lower < TRACED_MINIMUM <= ranges[symbol].upper:
                ranges[symbol] = ValueRanges(TRACED_MINIMUM, ranges[symbol].upper)
        if ranges == self._environment.var_to_range:
            return False
        return bool(bound_sympy(condition, ranges).lower == sympy.true)

    def _saved_guards(self) -> list[str]:
        """A program that was loaded from a file has its guards only as Python's source."""
        if not self._loaded:
            return []

        def renamed(match: re.Match[str]) -> str:
            return self._size_names.get(_normal(match[0]), match[0])

        source = r"L\[(?:[\w.'\[\]]*\.size\(\)\[\d+\]|[\w.'\[\]]*)"
        return [re.sub(source, renamed, code) for code in self._original._guards_code]

    def _evaluate(self, tree: ast.expr, code: str) -> Any:
        def applied(function: object, *operands: ast.expr) -> Any:
            values = [self._evaluate(each, code) for each in operands]
            if len(values) == 1:
                return apply(self._call.writer, function, *values)
            return functools.reduce(functools.partial(apply, self._call.writer, function), values)

        match tree:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name(name) if name in self._values:
                return self._values[name]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return applied(_OPERATORS[type(sign)], operand)
            case ast.BinOp(left, infix, right) if type(infix) in _OPERATORS:
                return applied(_OPERATORS[type(infix)], left, right)
            case ast.Compare(left, [relation], [right]) if type(relation) in _OPERATORS:
                return applied(_OPERATORS[type(relation)], left, right)
            case ast.BoolOp(connective, operands):
                return applied(_OPERATORS[type(connective)], *operands)
            case ast.Call(function, operands, []) if ast.unparse(function) in _FUNCTIONS:
                return applied(_FUNCTIONS[ast.unparse(function)], *operands)
        raise UnsupportedError(f"the guard {code} cannot be checked")


def _normal(source: str) -> str:
    """`L['args'][0].size()[1]` and `L['args_0'].size()[1]` name the same size."""
    return "_".join(re.findall(r"\w+", source))


def _names_of_dims(program: ExportedProgram) -> dict[sympy.Expr, str]:
    """The names of the user's `Dim`s, which a file does not keep."""
    environment = _get_shape_env(program.graph_module)
    if environment is None:
        return {}
    names = environment.source_name_to_debug_name
    return {
        environment.replace(symbol): names[source.name]
        for symbol, sources in environment.var_to_sources.items()
        for source in sources
        if names.get(source.name, "").isidentifier()
    }
