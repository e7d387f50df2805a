"""The parameters that one kernel can have, which its template decides one after another."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from tenon import _compiler

Parameters: TypeAlias = Mapping[str, int]
# By a kernel's key, the parameters that its calls take in rotation.
Plan: TypeAlias = Mapping[str, Sequence[Parameters]]

PACKING = _compiler.PACKING_PARAMETER


@dataclass(frozen=True)
class Point:
    """A value for each parameter. Each one's choices are those that the values before it leave."""

    items: tuple[tuple[str, int], ...]
    template: str = field(compare=False)
    choices: Mapping[str, tuple[int, ...]] = field(compare=False)
    notes: Mapping[str, float] = field(compare=False)

    @property
    def values(self) -> dict[str, int]:
        return dict(self.items)


class Space:
    def __init__(self, task: _compiler.Task) -> None:
        self._task = task
        self.key, self.target, self.nodes = task.key, task.target, task.nodes
        # A GEMV kernel takes its packing from the kernel for any number of rows.
        self._is_gemv = task.general() is not None

    def point(self, parameters: Parameters, *, adjusts: bool = True) -> Point:
        """An illegal value becomes the nearest legal one, or without `adjusts` is an `Error`."""
        template, decisions, notes = self._task.decide(parameters, adjusts)
        choices = {name: tuple(legal) for name, _, legal in decisions}
        return Point(tuple((name, value) for name, value, _ in decisions), template, choices, notes)

    @cached_property
    def default(self) -> Point:
        return self.point({})

    def open_names(self, point: Point) -> list[str]:
        return [
            name
            for name, choices in point.choices.items()
            if len(choices) > 1 and not (self._is_gemv and name == PACKING)
        ]

    def sample(self, chance: random.Random) -> Point:
        """Draws each decision uniformly, given those before it."""
        values: dict[str, int] = {}
        point = self.default
        while name := next((x for x in self.open_names(point) if x not in values), None):
            values[name] = chance.choice(point.choices[name])
            point = self.point(values)
        return point

    def mutate(self, point: Point, chance: random.Random) -> Point:
        """Changes one parameter, or sometimes more, usually to a near value."""
        for _ in range(chance.choice([1, 1, 1, 2, 2, 3])):
            name = chance.choice(self.open_names(point))
            values, choices = point.values, point.choices[name]
            here = choices.index(values[name])
            weights = [i != here and 1 / abs(i - here) for i in range(len(choices))]
            values[name] = chance.choices(choices, weights)[0]
            # A narrower tile has room for more rows, and is slow without them.
            rows = name.replace(PACKING, "rows")
            if rows != name and rows in values and chance.random() < 0.7:
                values[rows] = round(values[rows] * choices[here] / values[name])
            point = self.point(values)
        return point

    def cross(self, first: Point, second: Point, chance: random.Random) -> Point:
        """One-point crossover, since neighbouring decisions depend on each other."""
        cut = chance.randrange(len(first.items) + 1)
        return self.point(second.values | dict(first.items[:cut]))
