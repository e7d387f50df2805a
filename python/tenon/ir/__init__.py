"""Tenon's language from Python: read and write its text, or build it by tracing functions.

Each of the language's operators, and each function and constructor of its prelude, is an attribute
of this module too, as in `ir.tanh(x)`, `ir.fold(f, first, xs)` and `ir.Cons(x, xs)`.
"""

from tenon.ir._builder import Builder, closure, cond, match
from tenon.ir._module import Module, load, parse
from tenon.ir._value import Value
from tenon.ir._value import builtin as _builtin
from tenon.ir._value import builtin_names as _builtin_names

__all__ = ["Builder", "Module", "Value", "closure", "cond", "load", "match", "parse"]


def __getattr__(name: str) -> Value:
    if name.startswith("_") or name not in _builtin_names():
        raise AttributeError(f"module 'tenon.ir' has no attribute {name!r}")
    return _builtin(name)


def __dir__() -> list[str]:
    return [*__all__, *_builtin_names()]
