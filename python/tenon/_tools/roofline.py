"""Measures how fast this machine can compute and read, with code from the same compiler."""

import time

import numpy as np

from tenon import _compiler
from tenon._core.arrays import Array
from tenon._driver.compilation import artefact_of
from tenon._runtime.artefact import Artefact
from tenon._runtime.machines import Machine

ROW_BYTES = 4 * _compiler.PROBE_ROW
# The memory probe reads four rows side by side.
STEP_BYTES = 4 * ROW_BYTES
# Beyond the caches, size no longer matters.
LARGEST_WORKING_SET = 2**29
ARITHMETIC_ROWS_PER_THREAD = 16
ARITHMETIC_SECONDS = 0.1
MEMORY_SECONDS = 0.01
LEAST_RUNS = 4


class Roofline:
    """Each figure is the best of several runs."""

    def __init__(self, target: str, threads: int, machine: Machine) -> None:
        def build(module: _compiler.Module) -> Artefact:
            probe = _compiler.Compilation.probe(module, target, 2)
            probe.settings.profile = True
            return artefact_of(probe, threads, machine)

        arithmetic = build(_compiler.arithmetic_probe())
        self._memory = build(_compiler.memory_probe())
        rows = ARITHMETIC_ROWS_PER_THREAD * threads
        # The peak is in operations per second.
        self.peak, _ = _best_rates(arithmetic, _matrix(rows), ARITHMETIC_SECONDS)
        # Bytes per second, for each size of working set that has been measured.
        self.bandwidths: dict[int, float] = {}

    def bandwidth(self, working_set: int) -> float:
        steps = max(round(min(working_set, LARGEST_WORKING_SET) / STEP_BYTES), 1)
        size = steps * STEP_BYTES
        if size not in self.bandwidths:
            matrix = _matrix(size // ROW_BYTES)
            _, self.bandwidths[size] = _best_rates(self._memory, matrix, MEMORY_SECONDS)
        return self.bandwidths[size]


def _matrix(rows: int) -> Array:
    """A matrix aligned like the runtime's tensors. Pages of zeros would share one physical page."""
    alignment = 64
    spare = np.full(rows * _compiler.PROBE_ROW + alignment, 0.01, np.float32)
    start = -spare.ctypes.data % alignment // spare.itemsize
    return spare[start : start + rows * _compiler.PROBE_ROW].reshape(rows, -1)


def _best_rates(probe: Artefact, matrix: Array, seconds: float) -> tuple[float, float]:
    """The operations per second and bytes per second of the probe's fastest run."""
    times: list[int] = []
    end = time.perf_counter() + seconds
    while len(times) < LEAST_RUNS or time.perf_counter() < end:
        probe.run(0, [matrix])
        _, operations, moved, starts, ends = probe.events().T
        times.append(max(int((ends - starts).sum()), 1))
    return 1e9 * int(operations.sum()) / min(times), 1e9 * int(moved.sum()) / min(times)
