"""Times each call of a kernel in a model."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tenon._core.arrays import Array
from tenon._runtime.artefact import Artefact
from tenon._runtime.model import Model
from tenon._runtime.values import Value
from tenon._tools.call_graph import Call

LEAST_RUNS = 3
# Every run's events are kept, so their number is bounded.
MOST_EVENTS = 2_000_000
MOST_RUNS = 1000


@dataclass(frozen=True)
class CallTime:
    """Totals for one run, in which a call inside a loop is made `count` times."""

    call: Call
    count: int
    seconds: float
    operations: int
    bytes: int

    @property
    def weight_bytes(self) -> int:
        """The part of `bytes` that is weights. A gather reads only a little of its table."""
        return min(self.call.weight_bytes * self.count, self.bytes)


@dataclass(frozen=True)
class Timing:
    # The calls that ran, slowest first.
    calls: Sequence[CallTime]
    runs: int
    # The median time of a whole run, and the events of the run that took that long.
    run_seconds: float
    events: Array

    @property
    def kernel_seconds(self) -> float:
        return sum(timed.seconds for timed in self.calls)


def time_calls(
    artefact: Artefact, calls: Sequence[Call], inputs: Mapping[str, Value], seconds: float
) -> Timing:
    """The artefact must have been compiled for profiling."""
    model = Model(artefact)
    model.run(inputs)
    times: list[float] = []
    runs: list[Array] = []
    kept = 0
    end = time.perf_counter() + seconds
    while len(runs) < LEAST_RUNS or (
        time.perf_counter() < end and len(runs) < MOST_RUNS and kept < MOST_EVENTS
    ):
        start = artefact.machine.clock()
        model.run(inputs)
        times.append(artefact.machine.clock() - start)
        runs.append(artefact.events())
        kept += len(runs[-1])
    median = statistics.median_low(times)
    return Timing(medians(calls, runs), len(runs), median, runs[times.index(median)])


def medians(calls: Sequence[Call], runs: Sequence[Array]) -> list[CallTime]:
    """Each call's totals from the run in which its time was the median. The slowest is first."""
    totals = np.array([_totals(events, len(calls)) for events in runs])
    result = []
    for call in calls:
        rows = totals[:, :, call.number]
        rows = rows[rows[:, 0] > 0]
        if len(rows):
            count, nanoseconds, operations, moved = rows[rows[:, 1].argsort()[len(rows) // 2]]
            # A coarse clock may see no time pass.
            seconds = max(float(nanoseconds), 1) / 1e9
            result.append(CallTime(call, int(count), seconds, int(operations), int(moved)))
    return sorted(result, key=lambda timed: -timed.seconds)


def _totals(events: Array, call_count: int) -> list[Array]:
    numbers, operations, moved, starts, ends = events.T
    columns = (None, ends - starts, operations, moved)
    return [np.bincount(numbers, column, minlength=call_count) for column in columns]
