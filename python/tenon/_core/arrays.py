"""NumPy's arrays and element types."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tenon._core.cuda_tensors import is_on_cuda, with_signs_applied
from tenon._core.errors import InputError

Array: TypeAlias = npt.NDArray[Any]
# An array as the compiler takes it.
Raw: TypeAlias = tuple[str, tuple[int, ...], bytes]


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        # Importing ml_dtypes registers its types' names with NumPy, but can take a second.
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def is_float(dtype: np.dtype[Any]) -> bool:
    """Goes by the type's name, since NumPy does not count the types of `ml_dtypes` as floats."""
    return "float" in dtype.name


def is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether the type is from `ml_dtypes`, so that NumPy can neither export it nor save it."""
    return dtype.type.__module__ == "ml_dtypes"


def as_array(name: str, value: object) -> Array:
    """The value as a NumPy array, without a copy where it can be."""
    if isinstance(value, dict):
        raise InputError(f"input {name!r} is a dict: pass a dict of inputs to `run`")
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            if is_on_cuda(value):
                raise BufferError("only a plain input of a model for cuda may be on a GPU")
            value = np.from_dlpack(with_signs_applied(value))
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"input {name!r} cannot be read as an array: {error}") from None


def to_raw(array: Array) -> Raw:
    return str(array.dtype), array.shape, array.tobytes()


def from_raw(dtype: str, shape: Sequence[int], data: bytes) -> Array:
    """Returns a read-only view of `data`."""
    return np.frombuffer(data, dtype_named(dtype)).reshape(shape)
