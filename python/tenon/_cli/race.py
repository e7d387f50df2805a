"""Times engines on the same inputs."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tenon._errors import Error
from tenon._signature import Array

Run: TypeAlias = Callable[[], Sequence[Array]]

ROUNDS = 5
# Long enough for an engine's idle workers to stop spinning.
PAUSE_SECONDS = 0.1


def onnxruntime_run(path: Path, inputs: Mapping[str, Array], threads: int) -> Run:
    try:
        import onnxruntime
    except ImportError:
        raise Error("ONNX Runtime is missing: pip install onnxruntime") from None

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        session.run(None, inputs)
    # Its errors share no other base.
    except Exception as error:
        raise Error(f"ONNX Runtime cannot run {path}: {error}") from None
    return lambda: session.run(None, inputs)


def median_times(engines: Mapping[str, Run], seconds: float) -> dict[str, float]:
    """Seconds for a run. The engines go by turns, so that a drifting machine slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(ROUNDS):
        for name, run in engines.items():
            if len(engines) > 1:
                time.sleep(PAUSE_SECONDS)
            run()
            end = time.perf_counter() + seconds / ROUNDS
            stop = 0.0
            while stop < end:
                start = time.perf_counter()
                run()
                stop = time.perf_counter()
                times[name].append(stop - start)
    return {name: statistics.median(samples) for name, samples in times.items()}


def largest_difference(found: Sequence[Array], expected: Sequence[Array]) -> float:
    """As a share of each expected output's largest magnitude."""
    worst = 0.0
    for ours, theirs in zip(found, expected, strict=True):
        a, b = ours.astype(np.float64), theirs.astype(np.float64)
        finite = np.isfinite(b)
        if a.shape != b.shape or not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return float("inf")
        gap = np.nan_to_num(np.abs(a[finite] - b[finite]), nan=np.inf).max(initial=0)
        worst = max(worst, float(gap / (np.abs(b[finite]).max(initial=0) or 1)))
    return worst
