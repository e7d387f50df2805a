"""Dataflow patterns. Each compilation builds them anew for the compiler's matcher."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from tenon._core.errors import Error
from tenon.offload._views import Match, Reader

if TYPE_CHECKING:
    from tenon import _compiler

_Build = Callable[[type["_compiler.Pattern"]], "_compiler.Pattern"]


class Pattern:
    """Describes a tree of operators by the value at its root."""

    __module__ = "tenon.offload"

    def __init__(self, build: _Build) -> None:
        """Use `operator`, `wildcard` or `constant`."""
        self._build = build

    def __or__(self, other: "Pattern") -> "Pattern":
        """This pattern, or else the other."""
        checked(other)
        return Pattern(lambda native: self._build(native).either(other._build(native)))

    def optional(self, more: Callable[["Pattern"], "Pattern"]) -> "Pattern":
        """Matches the pattern that `more` builds on this one, or else this pattern alone."""
        return checked(more(self)) | self

    def named(self, name: str) -> "Pattern":
        """Captures the value. Parts that have the same name match the same value."""
        return Pattern(lambda native: self._build(native).named(name))

    def where(self, holds: Callable[[Match], bool], otherwise: str) -> "Pattern":
        """Declines a match unless `holds` is true of it, and gives `otherwise` as the reason.

        `holds` is called once the whole pattern fits. The match's `value` is that of this part.
        """

        def objection(json: str, constants: Mapping[int, "_compiler.Module"]) -> str | None:
            return None if holds(Reader(json, constants).match()) else str(otherwise)

        return Pattern(lambda native: self._build(native).unless(objection))


def operator(name: str, *inputs: Pattern) -> Pattern:
    """The result of an operator whose inputs match, in order. With none given, any will do."""
    if not isinstance(name, str) or not name.islower():
        raise Error(f"{name!r} is no operator of Tenon's: `tenon show` prints those of a model")
    for pattern in inputs:
        checked(pattern)
    return Pattern(lambda native: native.op(name, [x._build(native) for x in inputs] or None))


def wildcard(name: str = "") -> Pattern:
    """Any value. With a name, it is captured."""
    return Pattern(lambda native: native.any(name))


def constant(name: str = "") -> Pattern:
    """A value that is known at compile time. With a name, it is captured."""
    return Pattern(lambda native: native.constant(name))


def checked(pattern: object) -> Pattern:
    if not isinstance(pattern, Pattern):
        raise Error(f"{pattern!r} is no pattern: use operator, wildcard or constant")
    return pattern
