"""Tenon compiles trained models into small, fast, self-contained native libraries."""

from importlib import import_module
from typing import TYPE_CHECKING

from tenon import _pickles as _pickles
from tenon import ir, offload, te
from tenon._core.errors import Error, InputError, InternalError, ModelError, UnsupportedError
from tenon._driver.api import KernelInfo, compile, kernels
from tenon._driver.grad import grad
from tenon._integrations.pretrained import from_pretrained
from tenon._runtime.data import Data
from tenon._runtime.model import Model, load
from tenon._runtime.session import Session
from tenon._runtime.signature import TensorInfo
from tenon._tools.agreement import OutputComparison
from tenon._tools.comparison import Comparison, LayerLoss, compare
from tenon._tuning.tune import TuningResult, tune

if TYPE_CHECKING:
    from tenon._language.engine import Sequence
    from tenon._language.generation import Generation
    from tenon._language.model import LanguageModel
else:
    # The module of each name that is imported on first use.
    _LAZY = {"Generation": "generation", "LanguageModel": "model", "Sequence": "engine"}

    def __getattr__(name):
        if name == "onnxruntime":
            return import_module("tenon.onnxruntime")
        if name not in _LAZY:
            raise AttributeError(f"module 'tenon' has no attribute {name!r}")
        return getattr(import_module(f"tenon._language.{_LAZY[name]}"), name)

    def __dir__():
        return [*globals(), *_LAZY]


__all__ = [
    "Comparison",
    "Data",
    "Error",
    "Generation",
    "InputError",
    "InternalError",
    "KernelInfo",
    "LanguageModel",
    "LayerLoss",
    "Model",
    "ModelError",
    "OutputComparison",
    "Sequence",
    "Session",
    "TensorInfo",
    "TuningResult",
    "UnsupportedError",
    "compare",
    "compile",
    "from_pretrained",
    "grad",
    "ir",
    "kernels",
    "load",
    "offload",
    "te",
    "tune",
]
