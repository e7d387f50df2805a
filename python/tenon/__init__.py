"""Tenon compiles trained models into small, fast, self-contained native libraries."""

from tenon import ir, offload, te
from tenon._compile import compile
from tenon._data import Data
from tenon._errors import Error, InputError, InternalError, ModelError, UnsupportedError
from tenon._grad import grad
from tenon._model import Model, load
from tenon._session import Session
from tenon._signature import TensorInfo
from tenon._tune import KernelInfo, TuningResult, kernels, tune

__all__ = [
    "Data",
    "Error",
    "InputError",
    "InternalError",
    "KernelInfo",
    "Model",
    "ModelError",
    "Session",
    "TensorInfo",
    "TuningResult",
    "UnsupportedError",
    "compile",
    "grad",
    "ir",
    "kernels",
    "load",
    "offload",
    "te",
    "tune",
]
