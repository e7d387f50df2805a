"""Python's operators on the names of values, so that a converter's formula reads as one."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch

from tenon._frontends.pytorch.call import Call, Input, Operand, Size, Value


class Term(str):
    """The name of a value. A number that meets it takes its type, and no type is promoted."""

    call: Call

    def __new__(cls, call: Call, name: str) -> Self:
        self = super().__new__(cls, name)
        self.call = call
        return self

    def op(self, op: str, *inputs: Input, **attributes: Any) -> "Term":
        """Writes a node whose first input is this term."""
        return Term(self.call, self.call.op(op, self, *inputs, **attributes))

    def to(self, dtype: torch.dtype) -> "Term":
        return term(self.call, self, dtype)

    def like(self, other: str | float) -> "Term":
        """Gives a number this term's type."""
        if isinstance(other, str):
            return Term(self.call, other)
        return Term(self.call, self.call.writer.constant(other)).op("CastLike", self)

    def where(self, condition: str, other: str | float) -> "Term":
        """This term where the condition holds, and `other` elsewhere."""
        return Term(self.call, condition).op("Where", self, self.like(other))

    def unless(self, condition: str, other: str | float) -> "Term":
        """`other` where the condition holds, and this term elsewhere."""
        return Term(self.call, condition).op("Where", self.like(other), self)

    def equals(self, other: str | float) -> "Term":
        return self.op("Equal", self.like(other))

    def at_least(self, other: str | float) -> "Term":
        return self.op("Max", self.like(other))

    def at_most(self, other: str | float) -> "Term":
        return self.op("Min", self.like(other))

    def size(self, axis: int) -> "Term":
        return self.op("Shape").op("Gather", axis)

    def unsqueeze(self, *axes: int) -> "Term":
        return Term(self.call, self.call.unsqueeze(self, axes))

    def reshape(self, shape: Input) -> "Term":
        return Term(self.call, self.call.reshape(self, shape))

    def reduce(self, kind: str, *axes: int, keep: bool = False) -> "Term":
        """Reduces by `Sum`, `Max` and so on. With no axes, reduces them all."""
        return self.op(f"Reduce{kind}", list(axes), keepdims=int(keep))

    def any(self, *axes: int, keep: bool = False) -> "Term":
        return self.to(torch.uint8).reduce("Max", *axes, keep=keep) > 0

    def with_gradient_of(self, *surrogate: str) -> "Term":
        """Sends the gradient to the surrogate, or nowhere if there is none."""
        return self.op("tenon.Surrogate", *surrogate) if self.call.writer.for_gradient else self

    def polynomial(self, coefficients: Sequence[float]) -> "Term":
        """Horner's rule. The constant coefficient is the first."""
        result = self.like(float(coefficients[-1]))
        for coefficient in coefficients[-2::-1]:
            result = result * self + float(coefficient)
        return result

    def __add__(self, other: str | float) -> "Term":
        return self.op("Add", self.like(other))

    def __sub__(self, other: str | float) -> "Term":
        return self.op("Sub", self.like(other))

    def __mul__(self, other: str | float) -> "Term":  # type: ignore[override]
        return self.op("Mul", self.like(other))

    def __truediv__(self, other: str | float) -> "Term":
        """Integers round towards zero."""
        return self.op("Div", self.like(other))

    def __pow__(self, other: str | float) -> "Term":
        return self.op("Pow", self.like(other))

    def __radd__(self, other: float) -> "Term":
        return self.like(other) + self

    def __rsub__(self, other: float) -> "Term":
        return self.like(other) - self

    def __rmul__(self, other: float) -> "Term":  # type: ignore[override]
        return self.like(other) * self

    def __rtruediv__(self, other: float) -> "Term":
        return self.like(other) / self

    def __lt__(self, other: str | float) -> "Term":  # type: ignore[override, misc]
        return self.op("Less", self.like(other))

    def __le__(self, other: str | float) -> "Term":  # type: ignore[override, misc]
        return self.op("LessOrEqual", self.like(other))

    def __gt__(self, other: str | float) -> "Term":  # type: ignore[override, misc]
        return self.op("Greater", self.like(other))

    def __ge__(self, other: str | float) -> "Term":  # type: ignore[override, misc]
        return self.op("GreaterOrEqual", self.like(other))

    def __and__(self, other: str) -> "Term":
        return self.op("And", other)

    def __or__(self, other: str) -> "Term":
        return self.op("Or", other)

    def __invert__(self) -> "Term":
        return self.op("Not")

    def __neg__(self) -> "Term":
        return self.op("Neg")

    def __abs__(self) -> "Term":
        return self.op("Abs")


def term(call: Call, operand: Operand, dtype: torch.dtype | None = None) -> Term:
    """Casts to `dtype`. Without one, a value keeps its type and an integer is an int64."""
    if dtype is None and isinstance(operand, Value | str):
        return Term(call, operand if isinstance(operand, str) else operand.name)
    return Term(call, call.cast(operand, dtype or torch.int64))


def positions(call: Call, count: Size, trailing: int = 0) -> Term:
    """The integers below `count`, followed by `trailing` axes of size 1."""
    return Term(call, call.range(count)).unsqueeze(*range(1, trailing + 1))


def iterate(
    initial: Sequence[Term], goes_on: Callable[..., Term], step: Callable[..., Sequence[Term]]
) -> list[Term]:
    """Writes a loop. Both functions take the terms of the state as their arguments."""
    call = initial[0].call

    def terms(names: Sequence[str]) -> list[Term]:
        return [Term(call, name) for name in names]

    return terms(
        call.writer.loop(
            initial, lambda state: goes_on(*terms(state)), lambda state: step(*terms(state))
        )
    )


def repeat(count: Term, initial: Sequence[Term], step: Callable[..., Sequence[Term]]) -> list[Term]:
    """Writes a loop of `count` iterations. `step` takes the iteration's number, then the state."""
    return iterate(
        [term(count.call, 0), *initial],
        lambda number, *_: number < count,
        lambda number, *state: [number + 1, *step(number, *state)],
    )[1:]
