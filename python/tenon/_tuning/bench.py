"""Builds and times whole models, so that each kernel meets its true data and caches."""

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tenon._core.arrays import Array
from tenon._core.errors import Error
from tenon._driver.choosing import Chooser, Plan
from tenon._driver.compilation import Compilation
from tenon._runtime.artefact import Artefact
from tenon._runtime.machines import Machine
from tenon._runtime.remote import machine_named
from tenon._tools.compare import fault

TURNS = 5
# For each artefact in each turn, after one run that takes the caches back from the other.
TURN_SECONDS = 0.012
FEWEST_RUNS, MOST_RUNS = 2, 200
FEWEST_RACE_TURNS = 9


class WrongResult(Error):
    pass


@dataclass(frozen=True)
class Workload:
    """The samples are the tensors that the entry takes."""

    entry: int
    samples: Sequence[Sequence[Array]]
    threads: int
    runner: str = "local"


@dataclass(frozen=True)
class Duel:
    """Gives `Times`."""

    incumbent: Plan
    candidate: Plan


@dataclass(frozen=True)
class Race:
    """Gives the seconds of each plan in each turn, with no timers in the code."""

    plans: Sequence[Plan]
    seconds: float


# By kernel, for each of its calls: the seconds of the incumbent and the candidate in each turn.
Times = Mapping[str, Array]


@dataclass(frozen=True)
class _Build:
    plan: Plan
    artefact: Artefact
    # The kernel of each task, and the task of each call. That of a back end's region is -1.
    keys: Sequence[str]
    tasks: Array


class Bench:
    def __init__(self, compilation: Compilation, workload: Workload) -> None:
        self._compilation, self._workload = compilation, workload
        self._incumbent: _Build | None = None

    def run(self, job: Duel | Race) -> Times | Array:
        return self._duel(job) if isinstance(job, Duel) else self._race(job)

    @cached_property
    def _machine(self) -> Machine:
        """Made in the process that measures, so that its link ends with that."""
        return machine_named(self._workload.runner)

    def _duel(self, duel: Duel) -> Times:
        if self._incumbent is None or self._incumbent.plan != duel.incumbent:
            self._incumbent = self._checked(duel.incumbent, profile=True)
        builds = [self._incumbent, self._checked(duel.candidate, profile=True)]
        turns = [[self._turn(x, self._time_tasks) for x in builds] for _ in range(TURNS)]
        by_task: Array = np.array(turns).transpose(2, 1, 0)
        keys = np.array(self._incumbent.keys)
        return {key: by_task[keys == key] for key in dict.fromkeys(self._incumbent.keys)}

    def _race(self, race: Race) -> Array:
        self._incumbent = None
        builds = [self._checked(plan, profile=False) for plan in race.plans]
        turns: list[list[Array]] = []
        end = time.monotonic() + race.seconds
        while len(turns) < FEWEST_RACE_TURNS or time.monotonic() < end:
            turns.append([self._turn(build, self._time_whole) for build in builds])
        return np.array(turns).T

    def _turn(self, build: _Build, timed: Callable[[_Build, Sequence[Array]], Array]) -> Array:
        """Noise only adds, so it takes the least of each time. Samples are summed."""
        samples = self._workload.samples
        self._run(build, samples[-1])
        runs: list[list[Array]] = []
        end = time.monotonic() + TURN_SECONDS
        while len(runs) < FEWEST_RUNS or (len(runs) < MOST_RUNS and time.monotonic() < end):
            runs.append([timed(build, sample) for sample in samples])
        return np.asarray(np.min(runs, axis=0).sum(axis=0))

    def _run(self, build: _Build, sample: Sequence[Array]) -> list[Array]:
        return build.artefact.run(self._workload.entry, sample)

    def _time_whole(self, build: _Build, sample: Sequence[Array]) -> Array:
        start = self._machine.clock()
        self._run(build, sample)
        return np.array(self._machine.clock() - start)

    def _time_tasks(self, build: _Build, sample: Sequence[Array]) -> Array:
        self._run(build, sample)
        calls, _, _, starts, ends = build.artefact.events().T
        totals = np.bincount(build.tasks[calls] + 1, (ends - starts) / 1e9, len(build.keys) + 1)
        return totals[1:]

    def _build(self, plan: Plan, *, profile: bool) -> _Build:
        chooser = Chooser(plan)
        self._compilation.options.profile = profile
        # Builds are compared by their outputs.
        self._compilation.options.seeds_all = True
        artefact = self._compilation.artefact(self._workload.threads, chooser, self._machine)
        calls = json.loads(artefact.outline)["calls"] if profile else []
        keys = [space.key for space, _ in chooser.calls]
        return _Build(plan, artefact, keys, np.array([call["task"] for call in calls], int))

    @cached_property
    def _expected(self) -> list[list[Array]]:
        default = self._build({}, profile=False)
        return [self._run(default, sample) for sample in self._workload.samples]

    def _checked(self, plan: Plan, *, profile: bool) -> _Build:
        wanted, build = self._expected, self._build(plan, profile=profile)
        for sample, expected in zip(self._workload.samples, wanted, strict=True):
            for found, right in zip(self._run(build, sample), expected, strict=True):
                if problem := fault(found, right, None):
                    raise WrongResult(f"an output {problem}")
        return build


def ratio_of(times: Array) -> float:
    """Of the candidate to the incumbent, for some calls together. NaN if they never ran."""
    incumbent, candidate = times.sum(axis=0)
    return float(np.median(candidate / incumbent)) if incumbent.all() else math.nan
