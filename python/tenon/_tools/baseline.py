"""Runs a model in ONNX Runtime, for the commands that compare Tenon with it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenon._core.errors import Error
from tenon._runtime.values import Value
from tenon._tools.benchmark import Run


def onnxruntime_run(path: Path, inputs: Mapping[str, Value], threads: int) -> Run:
    session, _ = _onnxruntime(path, inputs, threads, optimize=True)
    return lambda: session.run(None, inputs)


def onnxruntime_reference(
    path: Path, inputs: Mapping[str, Value], threads: int
) -> dict[str, Value]:
    """The outputs by name, with ONNX Runtime's graph optimisations turned off."""
    session, results = _onnxruntime(path, inputs, threads, optimize=False)
    return {info.name: value for info, value in zip(session.get_outputs(), results, strict=True)}


def _onnxruntime(
    path: Path, inputs: Mapping[str, Value], threads: int, *, optimize: bool
) -> tuple[Any, list[Value]]:
    """A session, and the results of its first run."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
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
    # ONNX Runtime's errors have no narrower base class.
    except Exception as error:
        raise Error(f"ONNX Runtime cannot run {path}: {error}") from None
