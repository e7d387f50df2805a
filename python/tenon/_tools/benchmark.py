"""Benchmarks several engines in interleaved rounds."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tenon._runtime.values import Value

Run: TypeAlias = Callable[[], Sequence[Value]]

ROUNDS = 5
# The pause between engines lets the previous one's idle workers stop spinning.
PAUSE_SECONDS = 0.1


def median_times(
    engines: Mapping[str, Run], seconds: float, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """Each engine's median seconds per run. Interleaving spreads the machine's drift over all."""
    times: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(ROUNDS):
        for name, run in engines.items():
            if len(engines) > 1:
                time.sleep(PAUSE_SECONDS)
            run()
            end = time.perf_counter() + seconds / ROUNDS
            while True:
                start = clock()
                run()
                times[name].append(clock() - start)
                if time.perf_counter() >= end:
                    break
    return {name: statistics.median(samples) for name, samples in times.items()}
