"""What the tuner knows of one distinct kernel."""

import statistics
from collections.abc import Sequence

from tenon._driver.space import Point, Space

# A smaller gain is not worth telling from noise, and a larger one needs no second look.
LEAST_GAIN = 0.99
SURE_GAIN = 0.88
# Its priority has halved after so many trials with no gain.
PATIENCE = 12


class Kernel:
    """A cost is a time, as a share of that of the parameters from which tuning first began."""

    def __init__(self, space: Space, start: Point, call_seconds: Sequence[float]) -> None:
        self.space, self.incumbent = space, start
        # The calls that the samples reach, among all.
        self.calls = [call for call, seconds in enumerate(call_seconds) if seconds > 0]
        self.call_count = len(call_seconds)
        self.seconds = self.first_seconds = sum(call_seconds)
        self.costs: dict[Point, list[float]] = {}
        # Also those that failed, or are being measured.
        self.tried = {start}
        self.incumbent_cost = 1.0
        self.trials = self.failures = self.fruitless = 0
        self.is_exhausted = not space.open_names(start)
        self._defeated = {start}
        self._wins: set[Point] = set()

    @property
    def priority(self) -> float:
        """What the whole model may expect to gain from one more trial."""
        return self.seconds / (1 + self.fruitless / PATIENCE)

    def estimates(self) -> dict[Point, float]:
        known = {point: statistics.median(costs) for point, costs in self.costs.items()}
        return known | {self.incumbent: self.incumbent_cost}

    def challenger(self) -> Point | None:
        """The best that looks better than the incumbent. It was picked for its luck too."""
        bar = self.incumbent_cost * LEAST_GAIN**2
        hopes = {k: x for k, x in self.estimates().items() if x < bar and k not in self._defeated}
        return min(hopes, key=hopes.__getitem__, default=None)

    def judge(self, challenger: Point, ratio: float) -> None:
        """It must beat the incumbent twice more, each time newly built, or else by far."""
        if ratio < SURE_GAIN or (ratio < LEAST_GAIN and challenger in self._wins):
            self.incumbent, self.incumbent_cost = challenger, self.incumbent_cost * ratio
            self.seconds *= ratio
            self.fruitless = 0
            self._wins.clear()
        elif ratio < LEAST_GAIN:
            self._wins.add(challenger)
            return
        self._defeated.add(challenger)
