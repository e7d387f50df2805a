"""The values that a traced function computes with, and the language's text for Python's values."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

from tenon._core.errors import ModelError
from tenon._runtime.data import Data
from tenon.ir._trace import Line, checked_name, current, joined

# The text of a type; or a tuple of those, for a value that Python is to see as a tuple.
Type: TypeAlias = str | tuple["Type", ...] | None


def _infix(symbol: str, *, reflected: bool = False) -> Callable[["Value", object], "Value"]:
    def method(self: "Value", other: object) -> "Value":
        left, right = (other, self) if reflected else (self, other)
        return Value(current().let(f"{as_text(left)} {symbol} {as_text(right)}"))

    return method


class Value:
    """Stands for a value of the language. It has Python's operators, subscripts and calls."""

    __module__ = "tenon.ir"
    # This makes NumPy leave `array @ value` to this class.
    __array_ufunc__ = None

    def __init__(self, name: str, result: Type = None, owner: object = None) -> None:
        self._name = name
        self._result = result
        self._owner = owner or current().owners[-1]

    __add__, __radd__ = _infix("+"), _infix("+", reflected=True)
    __sub__, __rsub__ = _infix("-"), _infix("-", reflected=True)
    __mul__, __rmul__ = _infix("*"), _infix("*", reflected=True)
    __truediv__, __rtruediv__ = _infix("/"), _infix("/", reflected=True)
    __floordiv__, __rfloordiv__ = _infix("//"), _infix("//", reflected=True)
    __mod__, __rmod__ = _infix("%"), _infix("%", reflected=True)
    __pow__, __rpow__ = _infix("**"), _infix("**", reflected=True)
    __matmul__, __rmatmul__ = _infix("@"), _infix("@", reflected=True)
    __and__, __rand__ = _infix("&"), _infix("&", reflected=True)
    __or__, __ror__ = _infix("|"), _infix("|", reflected=True)
    __xor__, __rxor__ = _infix("^"), _infix("^", reflected=True)
    __lshift__, __rlshift__ = _infix("<<"), _infix("<<", reflected=True)
    __rshift__, __rrshift__ = _infix(">>"), _infix(">>", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _infix("<"), _infix("<="), _infix(">"), _infix(">=")
    __eq__, __ne__ = _infix("=="), _infix("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Value":
        return Value(current().let(f"-{as_text(self)}"))

    def __invert__(self) -> "Value":
        return Value(current().let(f"~{as_text(self)}"))

    def __abs__(self) -> Any:
        return builtin("abs")(self)

    def __getitem__(self, key: object) -> "Value":
        subscripts = map(_subscript, key if isinstance(key, tuple) else [key])
        return Value(current().let(f"{as_text(self)}[{', '.join(subscripts)}]"))

    def __call__(self, /, *positional: object, **named: object) -> Any:
        """Gives a tuple of values where the result is known to be one, and otherwise a value."""
        arguments = [*map(as_text, positional)]
        arguments += [f"{checked_name(name)}={as_text(x)}" for name, x in named.items()]
        result = Value(current().let(f"{as_text(self)}({', '.join(arguments)})"))
        return _shaped(result, self._result_for(positional, named))

    def _result_for(self, positional: Sequence[object], named: dict[str, object]) -> Type:
        return self._result

    @property
    def shape(self) -> Any:
        return builtin("shape")(self)

    @property
    def T(self) -> Any:
        return builtin("transpose")(self)

    def unpack(self, count: int) -> tuple["Value", ...]:
        """The parts of a tuple whose length Python does not know."""
        names = [current().new_name() for _ in range(count)]
        current().let(as_text(self), pattern=as_tuple(names))
        return tuple(map(Value, names))

    def __iter__(self) -> Iterator["Value"]:
        raise ModelError(
            "a traced value has no length: use .unpack(n) on a tuple, ir.map on a list"
        )

    def __bool__(self) -> NoReturn:
        raise ModelError("a traced value is neither true nor false yet: use ir.cond")

    def __repr__(self) -> str:
        return f"<tenon.ir.Value {self._name}>"


class _Builtin(Value):
    def _result_for(self, positional: Sequence[object], named: dict[str, object]) -> Type:
        if self._name == "split":
            count = positional[1] if len(positional) > 1 else named.get("parts")
            return (None,) * count if isinstance(count, int) and count > 0 else None
        return (None, None) if self._name in ("scan", "top_k") else None


def builtin(name: str) -> Value:
    return _Builtin(name, owner=_Builtin)


@functools.cache
def builtin_names() -> frozenset[str]:
    from tenon import _compiler

    return frozenset(_compiler.builtin_names())


def as_text(value: object) -> str:
    """The text of a value as an operand. A function is traced, and an array becomes a weight."""
    trace = current()
    if isinstance(value, Value):
        if value._owner not in (*trace.owners, _Builtin):
            raise ModelError("a value is used outside the function, branch or Builder that made it")
        if value._owner in (trace.owners[0], _Builtin):
            trace.globals_used[value._name, value._owner] = None
        return value._name
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        text = repr(float(value) if isinstance(value, float) else int(value))
        return f"({text})" if text.startswith("-") else text
    if isinstance(value, str):
        return '"' + "".join(_escaped(byte) for byte in value.encode(errors="replace")) + '"'
    if isinstance(value, tuple):
        return as_tuple([*map(as_text, value)])
    if isinstance(value, list):
        return f"[{', '.join(map(as_text, value))}]"
    if value is None:
        return as_text(builtin("None"))
    if isinstance(value, Data):
        constructor = Value(checked_name(value.constructor), owner=trace.owners[0])
        return as_text(constructor(*value.fields) if value.fields else constructor)
    if hasattr(value, "__array__") or hasattr(value, "__dlpack__"):
        return trace.weight(value)
    if callable(value):
        return trace.let("fn", traced_function(value))
    raise ModelError(f"the language has no value of type {type(value).__name__}")


def traced_function(
    function: Callable[..., object],
    parameters: Sequence[Type] = (),
    result: str | None = None,
    names: Sequence[str] | None = None,
) -> list[Line]:
    """Traces a function, and returns its text, starting at the parameter list."""
    count = len(parameters) or len(parameters_of(function))
    names = names or [current().new_name() for _ in range(count)]
    types = parameters or [None] * count
    declared = [
        name + (f": {text}" if (text := type_text(one)) else "")
        for name, one in zip(names, types, strict=True)
    ]
    # A word in a type may be a size, which is a variable too.
    for sizes in re.findall(r"\b(?:bool|[a-z]+\d\w*)\s*\[([^]]*)", " ".join(declared)):
        current().local_names.update(re.findall(r"\w+", sizes))
    body = current().block(lambda: as_text(function(*map(_shaped, map(Value, names), types))))
    return joined(f"({', '.join(declared)}) ", f"-> {result} " if result else "", body)


def parameters_of(function: Callable[..., object]) -> list[str]:
    """The names of the positional parameters that have no default."""
    return [
        name
        for name, one in inspect.signature(function).parameters.items()
        if one.default is one.empty and one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
    ]


def type_text(declared: Type) -> str | None:
    """The text of a type, or None if any part of it is undeclared."""
    if isinstance(declared, tuple):
        parts = [text for one in declared if (text := type_text(one))]
        return as_tuple(parts) if len(parts) == len(declared) else None
    if declared is not None and not isinstance(declared, str):
        raise ModelError(f"a type is text, such as 'float32[n, 3]', not {declared!r}")
    return declared


def as_tuple(parts: Sequence[str]) -> str:
    return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"


def _shaped(value: Value, declared: Type) -> Any:
    if not isinstance(declared, tuple):
        return value
    return tuple(map(_shaped, value.unpack(len(declared)), declared))


def _subscript(key: object) -> str:
    if not isinstance(key, slice):
        return as_text(key)
    return ":".join("" if x is None else as_text(x) for x in (key.start, key.stop, key.step))


def _escaped(byte: int) -> str:
    return chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\x{byte:02x}"
