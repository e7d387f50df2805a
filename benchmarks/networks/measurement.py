"""Measures the engines on one model."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from networks.cases import Case
from networks.results import ENGINES, FLOAT32, THREADS, Result

ROUNDS = 5
ROUND_SECONDS = 0.25
# The tolerance is relative to each output's largest magnitude.
TOLERANCE = 1e-3


class EngineError(Exception):
    """An engine failed, or gave other outputs than the rest."""


class Remote:
    """A `worker.Worker`. It is stopped between requests, so that its threads cannot spin."""

    def __init__(self, engine: str, process: subprocess.Popen[bytes]) -> None:
        self._engine = engine
        self._process = process

    def ask(self, method: str, *arguments: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), f"{json.dumps([method, *arguments])}\n".encode())
        if not (answer := self._process.stdout.readline()):
            status = self._process.wait()
            raise EngineError(f"{ENGINES[self._engine]} ended with status {status} in {method}")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(answer)


@contextmanager
def _started(engine: str, model: Path, inputs: Path, threads: int) -> Iterator[Remote]:
    python = os.environ["TENON_PYTHON"] if engine == "tenon" else sys.executable
    script = Path(__file__).with_name("worker.py")
    command = [python, "-P", str(script), engine, str(model), str(inputs), str(threads)]
    # NumPy's BLAS has threads of its own, which spin as they start.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as process:
        try:
            yield Remote(engine, process)
        finally:
            process.kill()


def measure(case: Case, cache: Path, thread_counts: Sequence[int] = THREADS) -> Result:
    model, inputs = case.model(cache), case.inputs(cache)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = dict.fromkeys(ENGINES, model) | {"tenon": folder / "model.so"}
        source = case.original.model(cache) if case.precision else model
        samples = sorted(map(str, model.parent.glob("calibration/*.npz"))) if case.precision else []
        with _started("tenon", source, inputs, 1) as compiler:
            seconds = compiler.ask("compile", str(files["tenon"]), case.precision, *samples)
            result = Result(case.title, seconds)
        float32 = folder / "float32.so"
        if case.precision:
            with _started("tenon", source, inputs, 1) as compiler:
                compiler.ask("compile", str(float32), "")
        with _started("onnxruntime", case.original.model(cache), inputs, 1) as reference:
            reference.ask("load", False)
            expected = _outputs(reference, folder)
        for threads in thread_counts:
            with ExitStack() as stack:
                workers = {}
                for engine, file in files.items():
                    workers[engine] = stack.enter_context(_started(engine, file, inputs, threads))
                    seconds = workers[engine].ask("load", bool(case.precision))
                    result.load_seconds[engine] = min(
                        seconds, result.load_seconds.get(engine, seconds)
                    )
                # This run also warms each engine up.
                outputs = {engine: _outputs(worker, folder) for engine, worker in workers.items()}
                _check_shapes(outputs, expected)
                if case == case.original:
                    _check_values(outputs, expected)
                else:
                    # No engine is refused, as the baselines' sums of int8 saturate on AVX2.
                    result.errors = {engine: _error(x, expected) for engine, x in outputs.items()}
                if case.precision:
                    plain = _started("tenon", float32, inputs, threads)
                    workers[FLOAT32] = stack.enter_context(plain)
                    workers[FLOAT32].ask("load", False)
                    _outputs(workers[FLOAT32], folder)
                result.run_seconds[threads] = _medians(workers)
                for engine, worker in workers.items():
                    peak = worker.ask("peak_bytes")
                    result.peak_bytes[engine] = max(peak, result.peak_bytes.get(engine, peak))
    return result


def _outputs(worker: Remote, folder: Path) -> list[Any]:
    worker.ask("save_outputs", str(folder / "outputs.npz"))
    with np.load(folder / "outputs.npz") as archive:
        return list(archive.values())


def _error(found: list[Any], expected: list[Any]) -> float:
    """The worst output's root-mean-square error, relative to that output's own RMS."""
    pairs = zip(found, expected, strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


def _check_shapes(outputs: Mapping[str, list[Any]], expected: list[Any]) -> None:
    for engine, found in outputs.items():
        if [x.shape for x in found] != [x.shape for x in expected]:
            raise EngineError(f"{ENGINES[engine]}'s outputs have other shapes than ONNX Runtime's")


def _check_values(outputs: Mapping[str, list[Any]], expected: list[Any]) -> None:
    for engine, found in outputs.items():
        for a, b in zip(found, expected, strict=True):
            # The comparison is negated so that a NaN fails it.
            if not (share := np.abs(a - b).max() / np.abs(b).max()) <= TOLERANCE:
                raise EngineError(f"{ENGINES[engine]} differs from ONNX Runtime by {share:.1e}")


def _medians(workers: Mapping[str, Remote]) -> dict[str, float]:
    """Interleaves the engines, so that a drifting machine slows all alike."""
    times: dict[str, list[float]] = {engine: [] for engine in workers}
    for _ in range(ROUNDS):
        for engine, worker in workers.items():
            runs = worker.ask("time", ROUND_SECONDS)
            # The first run finds the caches full of another engine's data.
            times[engine] += runs[1:] or runs
    return {engine: statistics.median(samples) for engine, samples in times.items()}
