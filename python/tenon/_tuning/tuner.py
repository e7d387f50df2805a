"""Spends a budget on a model's kernels. Each round tries many candidates in one build."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenon._core.arrays import Array
from tenon._core.errors import Error
from tenon._driver.choosing import Plan
from tenon._driver.space import Point, Space
from tenon._driver.tuning_log import Log, Trial
from tenon._tuning.bench import Duel, Race, Times, ratio_of
from tenon._tuning.kernel import Kernel
from tenon._tuning.runner import Failure, Runner
from tenon._tuning.strategies import Strategy

# New candidates in a round. Each costs a kernel's compilation.
ROUND_SIZE = 32
# A kernel with a smaller share of the time is left alone.
LEAST_SHARE = 0.002
# A job may take so many times as long as the first did, and so many seconds more.
LIMIT_FACTOR, LIMIT_SECONDS = 15, 20
# How often the whole model is raced, the share of the time that this takes, and its most seconds.
CONFIRMATIONS, RACE_SHARE, LONGEST_RACE = 4, 0.1, 15
MOST_SECONDS_BETWEEN_RACES = 300


@dataclass(frozen=True)
class Entry:
    """A candidate at some of its kernel's calls. A challenger has them all."""

    kernel: Kernel
    point: Point
    calls: Sequence[int]
    is_challenger: bool = False


@dataclass
class Progress:
    """Times are of all the samples, scaled so that the machine's drift does not show."""

    kernels: Sequence[Kernel] = ()
    trials: int = 0
    default_seconds: float = math.nan
    confirmed_seconds: float = math.nan
    # Seconds since the start, and the model's time: as its kernels suggest, and as raced.
    estimates: list[tuple[float, float]] = field(default_factory=list)
    races: list[tuple[float, float]] = field(default_factory=list)


class Tuner:
    def __init__(
        self, spaces: Sequence[Space], runner: Runner, strategy: Strategy, log: Log, workload: str
    ) -> None:
        """It goes on from what the log has. Costs carry over only from the same `workload`."""
        self._runner, self._strategy, self._log, self._workload = runner, strategy, log, workload
        self._start = time.monotonic()
        self._spaces = {space.key: space for space in spaces}
        self.progress = Progress()
        self._confirmed = self._logged_plan()
        times = self._must_run(Duel(self._confirmed, self._confirmed), 0)
        self._job_seconds = time.monotonic() - self._start
        self._limit = LIMIT_FACTOR * self._job_seconds + LIMIT_SECONDS
        seconds = {key: np.median(each[:, 0], axis=1) for key, each in times.items()}
        self._kernel_seconds = sum(each.sum() for each in seconds.values())
        self.kernels = self.progress.kernels = [
            self._resumed(space, seconds[key].tolist())
            for key, space in self._spaces.items()
            if seconds[key].sum() > self._kernel_seconds * LEAST_SHARE
        ]
        # The samples can say nothing of the kernels that they do not reach.
        self._untouched = {key: x for key, x in self._confirmed.items() if not seconds[key].any()}
        self._raced: Plan | None = None
        self._race_seconds = self._job_seconds

    def plan(self) -> Plan:
        own = {kernel.space.key: kernel for kernel in self.kernels}
        others = {key: x for key, x in self._confirmed.items() if key not in own}
        changed = {key: x for key, x in own.items() if x.incumbent != x.space.default}
        return others | {key: [kernel.incumbent.values] for key, kernel in changed.items()}

    def run(self, seconds: float, trials: float, report: Callable[[Progress], None]) -> None:
        self._confirm(0)
        self._first_seconds = self.progress.races[0][1]
        last_race = self._start
        interval = min(seconds / CONFIRMATIONS, MOST_SECONDS_BETWEEN_RACES)
        while True:
            self._estimate()
            report(self.progress)
            now = time.monotonic()
            race_seconds = min((now - last_race) * RACE_SHARE, LONGEST_RACE)
            left = self._start + seconds - now - self._race_seconds - race_seconds
            if left < self._job_seconds or not self.step(trials):
                break
            if now - last_race > interval and left > interval / 2:
                self._confirm(race_seconds)
                last_race = time.monotonic()
        self._confirm(race_seconds)
        report(self.progress)

    def step(self, most_trials: float) -> bool:
        """One round on each machine. False if there is nothing left to try."""
        began = time.monotonic()
        self._strategy.learn(self.kernels)
        challenged: set[Kernel] = set()
        rounds = [self._draw(challenged, most_trials) for _ in range(self._runner.width)]
        pending = [entries for entries in rounds if entries]
        if not pending:
            return False
        bases = {kernel: kernel.incumbent_cost for kernel in self.kernels}
        plan = self.plan()
        while pending:
            duels = [Duel(plan, _with(plan, entries)) for entries in pending]
            results = self._runner.run(duels, self._limit)
            halves = []
            for entries, result in zip(pending, results, strict=True):
                if not isinstance(result, Failure):
                    self._record(entries, result, bases)
                elif len(entries) == 1:
                    self._record_failure(entries[0], result)
                else:
                    halves += [entries[::2], entries[1::2]]
            pending = halves
        self._job_seconds = min(time.monotonic() - began, 2 * self._job_seconds)
        return True

    def _draw(self, challenged: set[Kernel], most_trials: float) -> list[Entry]:
        """Each new candidate goes to the kernel that promises the whole model most."""
        entries = []
        free = {kernel: [*kernel.calls] for kernel in self.kernels}
        for kernel in self.kernels:
            if kernel not in challenged and (challenger := kernel.challenger()):
                challenged.add(kernel)
                entries.append(Entry(kernel, challenger, free.pop(kernel), is_challenger=True))
        room = min(ROUND_SIZE, most_trials - self.progress.trials)
        points: dict[Kernel, list[Point]] = {}
        while room > 0 and (open := [x for x in free if not x.is_exhausted]):
            kernel = max(open, key=lambda each: each.priority)
            point = self._strategy.propose(kernel)
            kernel.is_exhausted = point is None
            if point is None:
                continue
            points.setdefault(kernel, []).append(point)
            kernel.tried.add(point)
            kernel.trials += 1
            kernel.fruitless += 1
            self.progress.trials += 1
            room -= 1
            if len(points[kernel]) == len(kernel.calls):
                del free[kernel]
        for kernel, own in points.items():
            entries += [Entry(kernel, x, kernel.calls[i :: len(own)]) for i, x in enumerate(own)]
        return entries

    def _record(
        self, entries: Sequence[Entry], times: Times, bases: Mapping[Kernel, float]
    ) -> None:
        trials = []
        for entry in entries:
            kernel = entry.kernel
            ratio = ratio_of(times[kernel.space.key][entry.calls])
            if not ratio > 0:
                self._record_failure(entry, Failure("failed", Error("it did not run")))
                continue
            cost = bases[kernel] * ratio
            kernel.costs.setdefault(entry.point, []).append(cost)
            trials.append(self._trial(entry, "ok", cost))
            if entry.is_challenger:
                kernel.judge(entry.point, ratio)
        self._log.append(trials)

    def _record_failure(self, entry: Entry, failure: Failure) -> None:
        entry.kernel.costs.pop(entry.point, None)
        entry.kernel.failures += 1
        self._log.append([self._trial(entry, failure.status, 0)])

    def _trial(self, entry: Entry, status: str, cost: float) -> Trial:
        space = entry.kernel.space
        rounded = float(f"{cost:.4g}")
        return Trial(space.key, space.target, entry.point.values, self._workload, status, rounded)

    def _logged_plan(self) -> Plan:
        plan = {}
        for key, space in self._spaces.items():
            choice = self._log.choices.get((key, space.target))
            if choice and choice.parameters and _fits(space, choice.parameters):
                plan[key] = [choice.parameters]
        return plan

    def _resumed(self, space: Space, call_seconds: Sequence[float]) -> Kernel:
        start = space.point(self._confirmed.get(space.key, [{}])[0])
        kernel = Kernel(space, start, call_seconds)
        failed = set()
        for trial in self._log.trials:
            own = (trial.kernel, trial.target, trial.workload)
            if own == (space.key, space.target, self._workload) and _fits(space, trial.parameters):
                point = space.point(trial.parameters)
                kernel.tried.add(point)
                if trial.status == "ok" and trial.cost > 0:
                    kernel.costs.setdefault(point, []).append(trial.cost)
                else:
                    failed.add(point)
        kernel.costs = {point: x for point, x in kernel.costs.items() if point not in failed}
        kernel.incumbent_cost = float(np.median(kernel.costs.get(start, [1])))
        return kernel

    def _estimate(self) -> None:
        saved = sum(kernel.first_seconds - kernel.seconds for kernel in self.kernels)
        latency = self._first_seconds * (1 - saved / max(self._kernel_seconds, 1e-12))
        self.progress.estimates.append((time.monotonic() - self._start, latency))

    def _confirm(self, seconds: float) -> None:
        """Races the defaults, the log's choices and the incumbents, and logs the winner."""
        if self._raced == self.plan():
            return
        began, self._raced = time.monotonic(), self.plan()
        rivals = [self._untouched, self._confirmed, self._raced]
        plans = [plan for i, plan in enumerate(rivals) if plan not in rivals[:i]]
        times = self._runner.run([Race(plans, seconds)], self._limit + seconds)[0]
        if isinstance(times, Failure):
            # Small errors may add up.
            times = self._must_run(Race(plans[:-1] or plans, seconds), self._limit + seconds)
        winner = min(plans.index(self._confirmed), len(times) - 1)
        if _beats(times[0], times[winner]):
            winner = 0
        if _beats(times[-1], times[winner]) and _beats(times[-1], times[0]):
            winner = len(times) - 1
        self._confirmed = plans[winner]
        progress = self.progress
        if not progress.races:
            progress.default_seconds = float(np.median(times[0]))
        scaled = progress.default_seconds * np.median(times / times[0], axis=1)
        progress.confirmed_seconds = float(scaled[winner])
        raced = min(plans.index(self._raced), len(times) - 1)
        progress.races.append((time.monotonic() - self._start, float(scaled[raced])))
        self._log_choices()
        self._race_seconds = max(time.monotonic() - began - seconds, self._race_seconds)

    def _log_choices(self) -> None:
        choices = []
        for key, space in self._spaces.items():
            (parameters,) = self._confirmed.get(key, [{}])
            before = self._log.choices.get((key, space.target))
            if before is None or before.parameters != parameters:
                choices.append(self._log.choose(key, space.target, parameters))
        self._log.append(choices)

    def _must_run(self, job: Duel | Race, limit: float) -> Any:
        (result,) = self._runner.run([job], limit)
        if isinstance(result, Failure) and result.status == "wrong":
            raise Error(f"candidates cannot be checked, since between two builds {result.error}")
        if isinstance(result, Failure):
            raise result.error
        return result


def _with(plan: Plan, entries: Sequence[Entry]) -> Plan:
    calls = {x.kernel: [*plan.get(x.kernel.space.key, [{}])] * x.kernel.call_count for x in entries}
    for entry in entries:
        for call in entry.calls:
            calls[entry.kernel][call] = entry.point.values
    return {**plan, **{kernel.space.key: each for kernel, each in calls.items()}}


def _fits(space: Space, parameters: Mapping[str, int]) -> bool:
    return parameters.items() <= space.point(parameters).values.items()


def _beats(times: Array, others: Array) -> bool:
    """By a margin, and in more turns than luck would give."""
    least_gain, deviations = 0.995, 2
    wins, turns = (times < others).sum(), len(times)
    is_clear = wins >= (turns + deviations * math.sqrt(turns)) / 2
    return bool(is_clear and np.median(times / others) < least_gain)
