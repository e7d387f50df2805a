"""PyTorch's tensors as NumPy's arrays and back, sharing their memory."""

from typing import Any

import numpy as np
import torch

from tenon._core.arrays import Array, dtype_named
from tenon._core.errors import UnsupportedError

COMPLEX = (torch.complex64, torch.complex128)
_COMMON = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
# PyTorch cannot convert these types to NumPy, so they cross as integers of the same width.
_NARROW = {
    "bfloat16": "int16",
    **{f"float8_{kind}": "int8" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
}


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if (name := _name(dtype)) not in _COMMON and name not in _NARROW:
        raise UnsupportedError(f"tensors of {name} are not supported")
    return dtype_named(name)


def stored_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """As `numpy_dtype`, but a complex tensor is stored as real numbers, with a last axis of 2."""
    return numpy_dtype(dtype.to_real() if dtype in COMPLEX else dtype)


def as_stored(tensor: torch.Tensor) -> torch.Tensor:
    stored_dtype(tensor.dtype)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def to_array(tensor: torch.Tensor) -> Array:
    dtype = numpy_dtype(tensor.dtype)
    tensor = tensor.detach().resolve_neg()
    if carrier := _NARROW.get(_name(tensor.dtype)):
        tensor = tensor.view(getattr(torch, carrier))
    array: Array = tensor.numpy()
    return array.view(dtype)


def to_tensor(array: Array) -> torch.Tensor:
    if carrier := _NARROW.get(name := array.dtype.name):
        return torch.from_numpy(array.view(carrier)).view(getattr(torch, name))
    return torch.from_numpy(array)
