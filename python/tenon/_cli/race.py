"""Runs and times engines on the same inputs."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tenon._errors import Error
from tenon._values import Value

Run: TypeAlias = Callable[[], Sequence[Value]]

ROUNDS = 5
# Long enough for an engine's idle workers to stop spinning.
PAUSE_SECONDS = 0.1


def onnxruntime_run(path: Path, inputs: Mapping[str, Value], threads: int) -> Run:
    session, _ = _onnxruntime(path, inputs, threads, optimize=True)
    return lambda: session.run(None, inputs)


def onnxruntime_reference(
    path: Path, inputs: Mapping[str, Value], threads: int
) -> dict[str, Value]:
    """The outputs by name, with each node computed as it is written."""
    session, results = _onnxruntime(path, inputs, threads, optimize=False)
    return {info.name: value for info, value in zip(session.get_outputs(), results, strict=True)}


def _onnxruntime(
    path: Path, inputs: Mapping[str, Value], threads: int, *, optimize: bool
) -> tuple[Any, list[Value]]:
    """A session, and the results of its first run."""
    try:
        import onnxruntime
    except ImportError:
        raise Error("ONNX Runtime is missing: pip install onnxruntime") from None

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return session, session.run(None, inputs)
    # Its errors share no other base.
    except Exception as error:
        raise Error(f"ONNX Runtime cannot run {path}: {error}") from None


def median_times(
    engines: Mapping[str, Run], seconds: float, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """Seconds for a run. The engines go by turns, so that a drifting machine slows all alike."""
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
