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
from tenon._driver.compilation import Compilation
from tenon._runtime.artefact import Artefact
from tenon._runtime.machines import Machine
from tenon._runtime.remote import machine_named
from tenon._tools.compare import fault
from tenon._tuning.space import Plan

REPEATS = 5
# How long each artefact is timed in each repeat, after one run that warms the caches.
REPEAT_SECONDS = 0.012
FEWEST_RUNS, MOST_RUNS = 2, 200
FEWEST_BENCHMARK_REPEATS = 9


class WrongResult(Error):
    """A candidate's outputs differ from those of the default parameters."""


@dataclass(frozen=True)
class Workload:
    """What to run. Each sample is a list of the tensors that the entry takes."""

    entry: int
    samples: Sequence[Sequence[Array]]
    threads: int
    runner: str = "local"


@dataclass(frozen=True)
class Duel:
    """A request to time each kernel call of two builds, which alternate. It gives `Times`."""

    incumbent: Plan
    candidate: Plan


@dataclass(frozen=True)
class Benchmark:
    """A request to time whole builds, with no timers. It gives each plan's time in each repeat."""

    plans: Sequence[Plan]
    seconds: float


# By kernel, for each of its calls: the seconds of the incumbent and the candidate in each repeat.
Times = Mapping[str, Array]


@dataclass(frozen=True)
class _Build:
    plan: Plan
    artefact: Artefact
    # The kernel of each task, and the task of each call. An offloaded region has task -1.
    keys: Sequence[str]
    tasks: Array


class Bench:
    def __init__(self, compilation: Compilation, workload: Workload) -> None:
        self._compilation, self._workload = compilation, workload
        self._incumbent: _Build | None = None

    def run(self, job: Duel | Benchmark) -> Times | Array:
        return self._duel(job) if isinstance(job, Duel) else self._benchmark(job)

    @cached_property
    def _machine(self) -> Machine:
        """The process that measures makes the machine, so that the link ends with that process."""
        return machine_named(self._workload.runner)

    def _duel(self, duel: Duel) -> Times:
        if self._incumbent is None or self._incumbent.plan != duel.incumbent:
            self._incumbent = self._checked(duel.incumbent, profile=True)
        builds = [self._incumbent, self._checked(duel.candidate, profile=True)]
        repeats = [[self._repeat(x, self._time_tasks) for x in builds] for _ in range(REPEATS)]
        by_task: Array = np.array(repeats).transpose(2, 1, 0)
        keys = np.array(self._incumbent.keys)
        return {key: by_task[keys == key] for key in dict.fromkeys(self._incumbent.keys)}

    def _benchmark(self, benchmark: Benchmark) -> Array:
        self._incumbent = None
        builds = [self._checked(plan, profile=False) for plan in benchmark.plans]
        repeats: list[list[Array]] = []
        end = time.monotonic() + benchmark.seconds
        while len(repeats) < FEWEST_BENCHMARK_REPEATS or time.monotonic() < end:
            repeats.append([self._repeat(build, self._time_whole) for build in builds])
        return np.array(repeats).T

    def _repeat(self, build: _Build, timed: Callable[[_Build, Sequence[Array]], Array]) -> Array:
        """Takes each sample's least time, since noise only adds, and sums over the samples."""
        samples = self._workload.samples
        self._run(build, samples[-1])
        runs: list[list[Array]] = []
        end = time.monotonic() + REPEAT_SECONDS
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
        settings = self._compilation.settings
        # Builds are compared by their outputs, so they must draw the same random numbers.
        settings.plan, settings.profile, settings.seeds_all = plan, profile, True
        artefact = self._compilation.artefact(self._workload.threads, self._machine)
        calls = json.loads(artefact.call_graph)["calls"] if profile else []
        return _Build(plan, artefact, artefact.keys, np.array([x["task"] for x in calls], int))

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
    """The candidate's time over the incumbent's, for some calls together. NaN if they never ran."""
    incumbent, candidate = times.sum(axis=0)
    return float(np.median(candidate / incumbent)) if incumbent.all() else math.nan
