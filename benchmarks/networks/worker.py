"""One engine with one model, in a process of its own.

Usage: python worker.py ENGINE MODEL INPUTS.npz THREADS. Each line of standard input is a method of
`Worker` and its arguments, as a JSON list, and is answered with a line of JSON. Tenon's Python runs
this file too, so it needs only NumPy and the engine.
"""

import importlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Arrays: TypeAlias = dict[str, Any]
Run: TypeAlias = Callable[[Arrays], Sequence[Any]]


def open_tenon(tenon: Any, path: str, threads: int, _low_precision: bool) -> Run:
    model = tenon.load(path, threads=threads)
    # Otherwise the library is loaded by the first run, and its time would not be counted.
    model._executor.load()
    return lambda inputs: model.run(inputs)


def open_onnxruntime(onnxruntime: Any, path: str, threads: int, _low_precision: bool) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def open_openvino(openvino: Any, path: str, threads: int, low_precision: bool) -> Run:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Like the others, it may use any of the CPUs that the process may.
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    if not low_precision:
        # OpenVINO's defaults are bfloat16 where the CPU has it, and 8 bits for the KV cache.
        settings |= {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True).to_tuple()


OPENERS = {"tenon": open_tenon, "onnxruntime": open_onnxruntime, "openvino": open_openvino}


class Worker:
    def __init__(self, engine: str, model: str, inputs: str, threads: str) -> None:
        self._engine = importlib.import_module(engine)
        self._model = model
        self._inputs = dict(np.load(inputs))
        self._threads = int(threads)

    def compile(self, artefact: str, precision: str, *samples: str) -> float:
        """Compiles with Tenon, and returns the seconds that took, without those for saving."""
        importlib.import_module("tenon._compiler")
        start = time.perf_counter()
        calibration = (dict(np.load(path)) for path in samples) if samples else None
        model = self._engine.compile(
            self._model, precision=precision or None, calibration=calibration
        )
        seconds = time.perf_counter() - start
        model.save(artefact)
        return seconds

    def load(self, low_precision: bool) -> float:
        """Returns the seconds to load. With `low_precision`, OpenVINO may choose its precision."""
        opener = OPENERS[self._engine.__name__]
        start = time.perf_counter()
        self._run = opener(self._engine, self._model, self._threads, low_precision)
        return time.perf_counter() - start

    def save_outputs(self, path: str) -> None:
        np.savez(path, *self._run(self._inputs))

    def time(self, seconds: float) -> list[float]:
        """Runs for that long, and at least once. Gives the seconds of each run."""
        times: list[float] = []
        end = time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            self._run(self._inputs)
            times.append(time.perf_counter() - start)
        return times

    def peak_bytes(self) -> int:
        """Unlike `getrusage`, this does not count what the parent held before `exec`."""
        (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return 1024 * int(kilobytes)


def main() -> None:
    # Whatever an engine prints must not pass for an answer.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    worker = Worker(*sys.argv[1:])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
