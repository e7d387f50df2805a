"""Tenon compiles trained models into small, fast, self-contained native libraries."""

from tenon import ir, offload
from tenon._compile import compile
from tenon._data import Data
from tenon._errors import Error, InputError, InternalError, ModelError, UnsupportedError
from tenon._grad import grad
from tenon._model import Model, load
from tenon._session import Session
from tenon._signature import TensorInfo

__all__ = [
    "Data",
    "Error",
    "InputError",
    "InternalError",
    "Model",
    "ModelError",
    "Session",
    "TensorInfo",
    "UnsupportedError",
    "compile",
    "grad",
    "ir",
    "load",
    "offload",
]
