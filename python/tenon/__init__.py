"""Tenon compiles trained models into small, fast, self-contained native libraries."""

from tenon import _pickles as _pickles
from tenon import ir, offload, te
from tenon._core.errors import Error, InputError, InternalError, ModelError, UnsupportedError
from tenon._driver.api import KernelInfo, compile, kernels
from tenon._driver.grad import grad
from tenon._runtime.data import Data
from tenon._runtime.model import Model, load
from tenon._runtime.session import Session
from tenon._runtime.signature import TensorInfo
from tenon._tools.agreement import OutputComparison
from tenon._tools.comparison import Comparison, LayerLoss, compare
from tenon._tuning.tune import TuningResult, tune

__all__ = [
    "Comparison",
    "Data",
    "Error",
    "InputError",
    "InternalError",
    "KernelInfo",
    "LayerLoss",
    "Model",
    "ModelError",
    "OutputComparison",
    "Session",
    "TensorInfo",
    "TuningResult",
    "UnsupportedError",
    "compare",
    "compile",
    "grad",
    "ir",
    "kernels",
    "load",
    "offload",
    "te",
    "tune",
]
