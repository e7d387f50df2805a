"""ONNX Runtime's Python interface, on Tenon's own code: `import tenon.onnxruntime as ort`."""

import sys

from tenon.onnxruntime import capi
from tenon.onnxruntime._binding import IOBinding
from tenon.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tenon.onnxruntime._session import CPU, InferenceSession, ModelMetadata, NodeArg
from tenon.onnxruntime._values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# The version of ONNX Runtime whose interface this follows. Libraries test it.
__version__ = "1.32.0"


def install() -> None:
    """From now on `import onnxruntime` gives this module, also inside libraries.

    A library that has imported the real one already keeps it.
    """
    for name in [*sys.modules]:
        if name.startswith("onnxruntime."):
            del sys.modules[name]
    for name, module in [*sys.modules.items()]:
        if name == __name__ or name.startswith(f"{__name__}."):
            sys.modules[name.removeprefix("tenon.")] = module


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def disable_telemetry_events() -> None:
    """Tenon has no telemetry."""


def set_default_logger_severity(severity: int) -> None:
    """Has no effect. Tenon reports to Python's logger `tenon`."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect. Tenon reports to Python's logger `tenon`."""
