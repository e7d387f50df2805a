"""The parameters that one kernel can have, which its template decides one after another."""

import hashlib
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from tenon import _compiler

Parameters: TypeAlias = Mapping[str, int]

# It sets the width of packed weights.
PACKING = "vectors"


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
        self.key = hashlib.sha256(task.identity().encode()).hexdigest()[:16]
        self.target = task.target()
        self.origins = task.origins()
        general = task.general()
        # A kernel for single rows packs as this one does, so that the weights are stored once.
        self.general = general and Space(general)

    def point(self, parameters: Parameters, *, adjusts: bool = True) -> Point:
        """If it does not adjust them, what is illegal is an `Error` that gives the reason."""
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
            if len(choices) > 1 and not (self.general and name == PACKING)
        ]

    def sample(self, chance: random.Random) -> Point:
        """Each decision is uniform, given those before it."""
        values: dict[str, int] = {}
        point = self.default
        while name := next((x for x in self.open_names(point) if x not in values), None):
            values[name] = chance.choice(point.choices[name])
            point = self.point(values)
        return point

    def mutate(self, point: Point, chance: random.Random) -> Point:
        """One parameter changes, or sometimes more, and usually to a near value."""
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
        """Neighbouring decisions depend on each other, so they stay together."""
        cut = chance.randrange(len(first.items) + 1)
        return self.point(second.values | dict(first.items[:cut]))
