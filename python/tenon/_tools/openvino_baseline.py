"""Runs a model in OpenVINO at its defaults, for `tenon bench` to compare Tenon with it."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tenon._core.arrays import dtype_named
from tenon._core.errors import Error, error_context
from tenon._runtime.values import Value
from tenon._tools import compare
from tenon._tools.benchmark import Run

FLOATS = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
# OpenVINO's Python API takes and gives these types as raw bytes.
RAW_TYPES = re.compile(r"f[48]e\dm\d|[iu][24]")
# OpenVINO's messages bury their cause under the places in its source that they passed through.
SOURCE_PLACES = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:")


def openvino_run(path: Path, inputs: Mapping[str, Value], threads: int) -> tuple[Run, str]:
    """Returns a run, and the precision in which OpenVINO computes what the model has in float32.

    The run gives the outputs in the file's order, as Tenon does.
    """
    # Importing OpenVINO reports its use to Intel, unless this package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    except ImportError:
        raise Error("OpenVINO is missing: pip install openvino") from None

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Without this, it would use no more threads than there are physical cores.
        "ENABLE_HYPER_THREADING": True,
    }
    try:
        compiled = openvino.Core().compile_model(path, "CPU", settings)
    except RuntimeError as error:
        raise Error(f"OpenVINO cannot compile {path}: {_cause(error)}") from None
    with error_context(f"OpenVINO cannot run {path}"):
        _check_ports(compiled, inputs)
        try:
            compiled(inputs)
        except RuntimeError as error:
            raise Error(_cause(error)) from None

    # OpenVINO labels the bits of a bfloat16 output as float16.
    bfloat16 = dtype_named("bfloat16")
    labels = [bfloat16 if x.element_type == openvino.Type.bf16 else None for x in compiled.outputs]

    def run() -> list[Value]:
        outputs = zip(compiled(inputs).to_tuple(), labels, strict=True)
        return [x if label is None else x.view(label) for x, label in outputs]

    return run, _precision(compiled)


def _precision(compiled: Any) -> str:
    return FLOATS[compiled.get_property("INFERENCE_PRECISION_HINT").to_string()]


def _check_ports(compiled: Any, inputs: Mapping[str, Value]) -> None:
    """Refuses what OpenVINO would misread, or would refuse without naming it."""
    for name, value in inputs.items():
        if not any(name in port.names for port in compiled.inputs):
            known = ", ".join(repr(port.any_name) for port in compiled.inputs) or "none"
            raise Error(f"it has renamed or dropped the input {name!r}, and takes {known}")
        if not isinstance(value, np.ndarray):
            raise Error(f"it takes only tensors, but input {name!r} is {compare.describe(value)}")
    for port in compiled.inputs:
        if not port.names & inputs.keys():
            raise Error(f"it needs the input {port.any_name!r}, which was left out")
    for port in (*compiled.inputs, *compiled.outputs):
        if RAW_TYPES.fullmatch(name := port.element_type.to_string()):
            raise Error(f"it has no NumPy arrays of {name}, the type of {port.any_name!r}")


def _cause(error: RuntimeError) -> str:
    return " ".join(SOURCE_PLACES.sub("", str(error)).split())
