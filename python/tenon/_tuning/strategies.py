"""The ways to propose a kernel's next candidate."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon._core.arrays import Array
from tenon._core.errors import Error
from tenon._tuning.kernel import Kernel
from tenon._tuning.space import Point

# A space counts as exhausted after this many draws that give nothing new.
MOST_DRAWS = 40


class Strategy:
    """Random search, which the guided search falls back on."""

    def __init__(self, chance: random.Random) -> None:
        self._chance = chance

    def learn(self, kernels: Sequence[Kernel]) -> None:
        pass

    def propose(self, kernel: Kernel) -> Point | None:
        """Returns a point that has not been tried, or None if there seems to be none."""
        draws = (kernel.space.sample(self._chance) for _ in range(MOST_DRAWS))
        return next((point for point in draws if point not in kernel.tried), None)


class CostModel:
    """Boosted trees over all kernels' trials, so that similar kernels inform each other."""

    # Losses are capped, since it matters little how bad a bad candidate is.
    WORST = math.log(2.5)
    SETTINGS: Mapping[str, Any] = {
        "max_depth": 6,
        "eta": 0.2,
        "min_child_weight": 0.3,
        "colsample_bynode": 0.6,
        "max_bin": 32,
        "nthread": 1,
    }
    TREES = 50

    def __init__(self) -> None:
        try:
            import xgboost
        except ImportError:
            advice = "pip install 'tenon-compiler[tune]', or use the strategy random"
            raise Error(f"guided search needs XGBoost: {advice}") from None
        self._xgboost = xgboost
        self._booster: Any = None
        self._columns: dict[str, int] = {}
        self._examples = 0

    def fit(self, kernels: Sequence[Kernel]) -> None:
        """Trains the trees again, once the number of measured points has grown by over 5%."""
        if sum(len(kernel.costs) for kernel in kernels) <= self._examples * 1.05:
            return
        self._examples = sum(len(kernel.costs) for kernel in kernels)
        rows, losses, priors = [], [], []
        for kernel in kernels:
            estimates = kernel.estimates()
            rows += [_features(kernel, point) for point in estimates]
            priors += [_prior(kernel, point) for point in estimates]
            losses += [math.log(cost / kernel.incumbent_cost) for cost in estimates.values()]
        self._columns = {name: i for i, name in enumerate(sorted({x for r in rows for x in r}))}
        labels = np.minimum(losses, self.WORST)
        weights = np.exp(-2 * np.maximum(labels, 0))
        matrix = self._matrix(rows)
        data = self._xgboost.DMatrix(matrix, labels, weight=weights, base_margin=priors, nthread=1)
        self._booster = self._xgboost.train(dict(self.SETTINGS), data, self.TREES)

    def predict(self, kernel: Kernel, points: Sequence[Point]) -> Array:
        priors = np.array([_prior(kernel, point) for point in points])
        if self._booster is None or not points:
            return priors
        rows = [_features(kernel, point) for point in points]
        return np.asarray(self._booster.inplace_predict(self._matrix(rows), base_margin=priors))

    def _matrix(self, rows: Sequence[Mapping[str, float]]) -> Array:
        matrix = np.full((len(rows), len(self._columns)), np.nan, np.float32)
        for line, row in zip(matrix, rows, strict=True):
            for name in row.keys() & self._columns.keys():
                line[self._columns[name]] = row[name]
        return matrix


def _prior(kernel: Kernel, point: Point) -> float:
    """The loss that the compiler's own cost model expects, which the trees correct."""

    def cycles(one: Point) -> float:
        shares = [x for name, x in one.notes.items() if name.endswith("_cycles") and x > 0]
        return float(np.mean(np.log(shares or [1])))

    return min(cycles(point) - cycles(kernel.incumbent), CostModel.WORST)


def _features(kernel: Kernel, point: Point) -> dict[str, float]:
    """Returns each parameter and estimate, and how it differs from the incumbent's."""
    own, incumbents = ({**each.values, **each.notes} for each in (point, kernel.incumbent))
    changes = {
        f"{name} change": math.log((value + 0.5) / (incumbents[name] + 0.5))
        for name, value in own.items()
        if name in incumbents and value >= 0
    }
    identity = int(kernel.space.key[:4], 16)
    about = {"kernel": identity, "seconds": kernel.seconds / len(kernel.calls), point.template: 1}
    return own | changes | about | {"changes": sum(map(bool, changes.values()))}


def _fittest(kernel: Kernel) -> list[Point]:
    estimates = kernel.estimates()
    return sorted(estimates, key=estimates.__getitem__)


class Guided(Strategy):
    """Evolutionary search: breeds from the best measured points, and ranks by the cost model."""

    PARENTS = 6
    GENERATIONS = 2
    BROOD = 16
    # The share of proposals that ignore the model.
    UNGUIDED = 0.1
    # The shares of offspring that are random, and that come from kernels of the same template.
    STRANGERS, COUSINS = 0.25, 0.3

    def __init__(self, chance: random.Random) -> None:
        super().__init__(chance)
        self._model = CostModel()
        # By kernel, the best points that were bred but not proposed.
        self._survivors: dict[str, list[Point]] = {}
        # By template, each kernel's best point.
        self._elite: dict[str, list[Point]] = {}

    def learn(self, kernels: Sequence[Kernel]) -> None:
        self._model.fit(kernels)
        self._elite = {}
        for kernel in kernels:
            if kernel.costs:
                best = _fittest(kernel)[0]
                self._elite.setdefault(best.template, []).append(best)

    def propose(self, kernel: Kernel) -> Point | None:
        measured = _fittest(kernel)[: self.PARENTS]
        if self._chance.random() < self.UNGUIDED:
            child = self._breed(kernel, measured)
            if child not in kernel.tried:
                return child
        ranked = self._survivors.get(kernel.space.key, [])
        for generation in range(self.GENERATIONS):
            parents = [*ranked[: self.PARENTS // 2], *measured] if generation else measured
            offspring = [self._breed(kernel, parents) for _ in range(self.BROOD)]
            fresh = [x for x in dict.fromkeys([*offspring, *ranked]) if x not in kernel.tried]
            ranked = [fresh[i] for i in self._model.predict(kernel, fresh).argsort(kind="stable")]
        self._survivors[kernel.space.key] = ranked[1 : self.BROOD]
        return ranked[0] if ranked else super().propose(kernel)

    def _breed(self, kernel: Kernel, parents: Sequence[Point]) -> Point:
        space, chance = kernel.space, self._chance
        first, second = chance.choices(parents, [1 / (i + 1) for i in range(len(parents))], k=2)
        origin, cousins = chance.random(), self._elite.get(first.template)
        if origin < self.STRANGERS or not self._elite:
            return space.sample(chance)
        if origin < self.STRANGERS + self.COUSINS and cousins:
            return space.point(first.values | chance.choice(cousins).values)
        if first != second and chance.random() < 0.4:
            return space.cross(first, second, chance)
        return space.mutate(first, chance)


def strategy_named(name: str, seed: int) -> Strategy:
    if name not in ("guided", "random"):
        raise Error(f"there is no strategy {name!r}; the strategies are guided and random")
    return (Guided if name == "guided" else Strategy)(random.Random(seed))
