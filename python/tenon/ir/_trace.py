"""Collects the text that traced Python functions stand for."""

import itertools
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from tenon._core.arrays import Raw, as_array, to_raw
from tenon._core.errors import ModelError

KEYWORDS = {"def", "else", "false", "fn", "if", "inf", "let", "match", "nan", "true"}


@dataclass(frozen=True)
class Line:
    text: str
    # The file and line of the user's Python that made it.
    origin: str


@dataclass(frozen=True)
class Statement:
    pattern: str
    lines: list[Line]


class Trace:
    def __init__(self, weights: Mapping[str, Raw]) -> None:
        self.weights = dict(weights)
        # In the definition being traced: the names that it takes from around it, with their
        # owners, and the names of its own that the user chose.
        self.globals_used: dict[tuple[str, object], None] = {}
        self.local_names: set[str] = set()
        # The scopes whose values may be used now: the builder, and the blocks that are open.
        self.owners: list[object] = []
        self._blocks: list[list[Statement]] = []
        self._numbers = itertools.count()
        self._unnamed: dict[Raw, str] = {}

    def new_name(self) -> str:
        return f"_{next(self._numbers)}"

    def weight(self, array: object) -> str:
        """Names a weight for the array's present contents. Equal arrays share one weight."""
        raw = to_raw(as_array("weight", array))
        name = self._unnamed.setdefault(raw, f"_weight{len(self._unnamed)}")
        self.weights.setdefault(name, raw)
        return name

    def let(self, *pieces: str | list[Line], pattern: str = "") -> str:
        pattern = pattern or self.new_name()
        self._blocks[-1].append(Statement(pattern, joined(*pieces)))
        return pattern

    def block(self, body: Callable[[], str]) -> list[Line]:
        self._blocks.append([])
        self.owners.append(object())
        try:
            value = body()
        finally:
            statements = self._blocks.pop()
            self.owners.pop()
        # The last statement stays an expression, so that its type is inferred from the block's.
        is_last = statements and statements[-1].pattern == value
        last = statements.pop().lines if is_last else joined(value)
        lines = [x for one in statements for x in joined(f"let {one.pattern} = ", one.lines, ";")]
        return [Line("{", last[0].origin), *lines, *last, Line("}", last[-1].origin)]


def joined(*pieces: str | list[Line]) -> list[Line]:
    """Each piece starts on the line where the last ends."""
    lines = [Line("", _caller())]
    for piece in pieces:
        first, *rest = [Line(piece.replace("\n", " "), "")] if isinstance(piece, str) else piece
        is_only_prefix = lines[-1].text.startswith("let ") and len(lines) == 1 and first.origin
        origin = first.origin if is_only_prefix else lines[-1].origin
        lines[-1:] = [Line(lines[-1].text + first.text, origin), *rest]
    return lines


def _caller() -> str:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("tenon.ir"):
        frame = frame.f_back
    return origin_at(frame.f_code.co_filename, frame.f_lineno) if frame else ""


def origin_at(file: str, line: int) -> str:
    return f"{ascii(Path(file).name)[1:-1]}, line {line}"


_current: ContextVar[Trace] = ContextVar("trace")


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    token = _current.set(trace)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Trace:
    if (trace := _current.get(None)) is None:
        raise ModelError(
            "this can be used only within the functions of a Builder; "
            "the values that a model takes are made with tenon.Data"
        )
    return trace


def is_name(name: object) -> bool:
    is_word = isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
    return bool(is_word) and name not in KEYWORDS


def checked_name(name: str) -> str:
    if not is_name(name):
        raise ModelError(f"{name!r} cannot be a name: it must be a word in ASCII, and no keyword")
    return name
