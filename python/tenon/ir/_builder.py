"""Declarations and control flow, for building a module from Python functions."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tenon._core.arrays import Raw, as_array, to_raw
from tenon._core.errors import ModelError
from tenon.ir._module import Module, module_of
from tenon.ir._trace import Line, Trace, checked_name, current, is_name, joined, origin_at, tracing
from tenon.ir._value import (
    Type,
    Value,
    as_text,
    as_tuple,
    builtin_names,
    parameters_of,
    traced_function,
    type_text,
)

Function: TypeAlias = Callable[..., object]


@dataclasses.dataclass(frozen=True)
class _Definition:
    heading: str
    function: Function
    parameters: Sequence[Type]
    result: str | None
    # The names of the parameters, for an entry.
    names: Sequence[str] | None = None

    def lines(self) -> list[Line]:
        traced = traced_function(self.function, self.parameters, self.result, self.names)
        lines = joined(self.heading, traced)
        if code := getattr(self.function, "__code__", None):
            # The signature and result have no Python statement, so they point to the `def`.
            own = origin_at(code.co_filename, code.co_firstlineno)
            built = lines[0].origin
            lines = [Line(x.text, own) if x.origin == built else x for x in lines]
        return lines


class Builder:
    """Collects declarations. Types are strings in the language's syntax, as in "float32[n, 3]"."""

    __module__ = "tenon.ir"

    def __init__(self) -> None:
        self._types: list[Line] = []
        self._weights: dict[str, Raw] = {}
        self._definitions: list[_Definition] = []
        self._names: set[str] = set()

    def data_type(self, name: str, /, **constructors: Sequence[Type]) -> tuple[Value, ...]:
        """Takes a name such as "Either[a, b]" and the types of each constructor's fields."""
        cases = []
        for constructor, fields in constructors.items():
            if isinstance(fields, str):
                raise ModelError(f"the fields of {constructor} must be a list of types")
            listed = ", ".join(str(type_text(field)) for field in fields)
            cases.append(self._claim(constructor) + (f"({listed})" if listed else ""))
        self._types += joined(f"type {name} = {' | '.join(cases)}")
        return tuple(Value(constructor, owner=self) for constructor in constructors)

    def weight(self, name: str, array: object) -> Value:
        """Declares a copy of the array as a weight. An array used directly becomes a weight too."""
        self._weights[self._claim(name)] = to_raw(as_array(name, array))
        return Value(name, owner=self)

    def function(
        self, *parameters: Type, returns: Type = None, variables: Sequence[str] = ()
    ) -> Callable[[Function], Value]:
        """A decorator for a function that may recurse, if it says what it `returns`."""
        type_text(parameters)

        def declare(function: Function) -> Value:
            name = getattr(function, "__name__", "")
            name = name if is_name(name) else "function"
            while name in self._names or name in builtin_names():
                name += "_"
            listed = f"[{', '.join(variables)}]" if variables else ""
            heading = f"def {self._claim(name)}{listed}"
            self._add(_Definition(heading, function, parameters, type_text(returns)))
            return Value(name, returns, self)

        return declare

    def entry(
        self, *parameters: Type, returns: Type | Mapping[str, Type] = None
    ) -> Callable[[Function], Value]:
        """A decorator for a function that users run. A dict in `returns` names its outputs."""
        type_text(parameters)
        if isinstance(returns, Mapping):
            named = [f"{checked_name(name)}: {type_text(one)}" for name, one in returns.items()]
            text: str | None = as_tuple(named)
            result: Type = tuple(returns.values())
        else:
            text, result = type_text(returns), returns

        def declare(function: Function) -> Value:
            name = self._claim(getattr(function, "__name__", ""))
            names = [*map(checked_name, parameters_of(function))]
            self._add(_Definition(f"export def {name}", function, parameters, text, names))
            return Value(name, result, self)

        return declare

    def build(self) -> Module:
        """Runs each function once, on values that record what is done with them."""
        from tenon import _compiler

        trace = Trace(self._weights)
        trace.owners.append(self)
        lines = joined(f"tenon {_compiler.TEXT_FORMAT}") + self._types
        with tracing(trace):
            for definition in self._definitions:
                trace.globals_used.clear()
                trace.local_names = set(definition.names or ())
                lines += definition.lines()
                for name, owner in trace.globals_used:
                    if name in trace.local_names or (owner is not self and name in self._names):
                        raise ModelError(f"{name!r} names two things, so rename one of them")
        text = "\n".join(line.text for line in lines).encode()
        return module_of(text, None, trace.weights, [line.origin for line in lines])

    def _claim(self, name: str) -> str:
        if checked_name(name) in self._names:
            raise ModelError(f"{name!r} is declared twice")
        self._names.add(name)
        return name

    def _add(self, definition: _Definition) -> None:
        count, given = len(parameters_of(definition.function)), len(definition.parameters)
        if given not in (0, count):
            raise ModelError(f"{definition.heading} has {count} parameters, but {given} types")
        self._definitions.append(definition)


def cond(condition: object, then: Callable[[], object], otherwise: Callable[[], object]) -> Value:
    """The language's `if`. Each branch is a function with no parameters."""
    return Value(current().let(f"if {as_text(condition)} ", _arm(then), " else ", _arm(otherwise)))


def match(subject: object, /, **arms: Function) -> Value:
    """Each arm is named for a constructor, and takes its fields. `_` takes the rest, and no fields.

    `None_` stands for `None`.
    """
    pieces: list[str | list[Line]] = [f"match {as_text(subject)} {{ "]
    for name, arm in arms.items():
        fields = [current().new_name() for _ in parameters_of(arm)]
        pattern = {"_": "_", "None_": "None"}.get(name) or checked_name(name)
        pieces += [pattern, f"({', '.join(fields)})" if fields else "", " => "]
        pieces += [_arm(arm, fields), ", "]
    return Value(current().let(*pieces, "}"))


def closure(function: Function, *parameters: Type, returns: Type = None) -> Value:
    """Gives a Python function types, which it needs to be stored or chosen at run time."""
    traced = traced_function(function, parameters, type_text(returns))
    return Value(current().let("fn", traced), returns)


def _arm(function: Function, fields: Sequence[str] = ()) -> list[Line]:
    if not callable(function) or isinstance(function, Value):
        raise ModelError("a branch must be a Python function, such as `lambda: x`")
    return current().block(lambda: as_text(function(*map(Value, fields))))
