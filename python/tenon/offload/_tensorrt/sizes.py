"""Symbolic sizes as formulas, and the ranges that a user gives to their symbols."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tenon._core.errors import Error
from tenon.offload._views import Size


@dataclass(frozen=True)
class Operation:
    name: str
    operands: tuple["Formula", ...]


# A string is a symbol.
Formula = int | str | Operation

FUNCTIONS: Mapping[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "&": operator.and_,
    "|": operator.or_,
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    "min": min,
    "max": max,
    "abs": abs,
    "neg": operator.neg,
    "not": operator.not_,
    "select": lambda condition, a, b: a if condition else b,
}
PRECEDENCES = {"|": 1, "&": 2, "==": 3, "<": 3, "<=": 3, "+": 4, "-": 4, "*": 5, "//": 5, "%": 5}
SYMBOL = r"(?:'(?:[^'\\]|\\.)*'|[A-Za-z_]\w*)(?:\.\d+)?"
TOKEN = re.compile(rf"{SYMBOL}|\$?\d+|//|==|<=|\S")


class _Parser:
    """Reads the integer expressions of `src/expr/printer.cpp`. Others raise a `ValueError`."""

    def __init__(self, text: str) -> None:
        self._tokens = ["", *reversed(TOKEN.findall(text))]
        self._shared: dict[str, Formula] = {}

    def whole(self) -> Formula:
        formula = self._infix()
        self._expect("")
        return formula

    def _infix(self, above: int = 0) -> Formula:
        left = self._operand()
        while PRECEDENCES.get(self._tokens[-1], 0) > above:
            name = self._tokens.pop()
            left = Operation(name, (left, self._infix(PRECEDENCES[name])))
        return left

    def _operand(self) -> Formula:
        token = self._tokens.pop()
        if token == "(":
            inner = self._infix()
            self._expect(")")
            return inner
        if token == "-":
            return -int(self._tokens.pop())
        if token.startswith("$"):
            if self._accept("="):
                self._shared[token] = self._infix()
            return self._shared[token]
        if not re.fullmatch(SYMBOL, token):
            return int(token)
        if not self._accept("("):
            return token.replace("'", "")
        if token not in FUNCTIONS:
            raise ValueError(token)
        operands = [self._infix()]
        while self._accept(","):
            operands.append(self._infix())
        self._expect(")")
        return Operation(token, tuple(operands))

    def _accept(self, token: str) -> bool:
        if is_next := self._tokens[-1] == token:
            self._tokens.pop()
        return is_next

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise ValueError(token)


def formula_of(size: int | Size) -> Formula:
    return size if isinstance(size, int) else _Parser(size.name).whole()


def has_formula(size: int | Size) -> bool:
    """Not if it has a cast, or a function that `FUNCTIONS` lacks."""
    try:
        formula_of(size)
    except ValueError:
        return False
    return True


def symbols_in(formula: Formula) -> set[str]:
    if isinstance(formula, Operation):
        return {symbol for part in formula.operands for symbol in symbols_in(part)}
    return {formula} if isinstance(formula, str) else set()


def evaluate(formula: Formula, value_of: Callable[[str], int]) -> int:
    if isinstance(formula, Operation):
        return int(FUNCTIONS[formula.name](*(evaluate(x, value_of) for x in formula.operands)))
    return value_of(formula) if isinstance(formula, str) else formula


class Range(NamedTuple):
    """The three points of an optimisation profile. Kernels are chosen for `typical`."""

    least: int
    typical: int
    most: int


def read_ranges(text: str) -> dict[str, Range]:
    """Reads `batch=1..32,length=1..128..512`."""
    ranges = {}
    for item in text.split(",") if text else ():
        found = re.fullmatch(r"\s*(.+?)\s*=\s*(\d{1,9}(?:\.\.\d{1,9}){1,2})\s*", item)
        numbers = [*map(int, found[2].split(".."))] if found else []
        if not found or numbers != sorted(numbers):
            raise Error(
                f"{item!r} is no range for TensorRT: give NAME=LEAST..MOST or "
                "NAME=LEAST..TYPICAL..MOST, in rising order"
            )
        if found[1] in ranges:
            raise Error(f"the size {found[1]!r} has two ranges for TensorRT")
        ranges[found[1]] = Range(numbers[0], numbers[1], numbers[-1])
    return ranges


def require_ranges(sizes: Iterable[int | Size], ranges: Mapping[str, Range]) -> None:
    symbols = {symbol for size in sizes for symbol in symbols_in(formula_of(size))}
    if missing := sorted(symbols - ranges.keys()):
        example = ",".join(f"{symbol}=1..32" for symbol in sorted(symbols))
        raise Error(
            f"TensorRT needs a range for the size {' and '.join(map(repr, missing))}: offload to "
            f"{'tensorrt:' + example!r}, with your own numbers, or fix the sizes with `shapes`"
        )


def range_of(size: int | Size, ranges: Mapping[str, Range]) -> Range:
    """A profile's points must each be a valid run, so all symbols take the same point at once."""
    require_ranges([size], ranges)
    formula = formula_of(size)
    points = ({name: own[i] for name, own in ranges.items()} for i in range(len(Range._fields)))
    found = Range(*(evaluate(formula, point.__getitem__) for point in points))
    if isinstance(size, Size) and not 0 <= found.least <= found.typical <= found.most:
        raise Error(
            f"the ranges make the size {size.name!r} {found.least}, {found.typical} and "
            f"{found.most}, but TensorRT needs sizes that rise from 0 or more"
        )
    return found
