"""A model's inputs and outputs, and the checks that arrays must pass to be its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tenon._errors import InputError

Array: TypeAlias = npt.NDArray[Any]


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A size that is not fixed is a string: a symbol, or a formula of them."""

    __module__ = "tenon"

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def tensor_infos(entries: Sequence[Mapping[str, Any]]) -> tuple[TensorInfo, ...]:
    """From the list of inputs or outputs in an artefact's description."""
    return tuple(
        TensorInfo(entry["name"], np.dtype(entry["dtype"]), tuple(entry["shape"]))
        for entry in entries
    )


def as_array(name: str, value: object) -> Array:
    """The value as a NumPy array, without a copy where it can be."""
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            value = np.from_dlpack(value)
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"input {name!r} cannot be read as an array: {error}") from None


def ordered_inputs(infos: Sequence[TensorInfo], given: Mapping[str, object]) -> list[Array]:
    """Checks names, types and ranks. The model itself checks sizes."""
    if not isinstance(given, Mapping):
        raise InputError(f"the inputs must be a dict by name, not a {type(given).__name__}")
    names = [info.name for info in infos]
    faults = [f"there is no input {name!r}" for name in given if name not in names]
    faults += [f"input {name!r} is missing" for name in names if name not in given]
    if faults:
        raise InputError(f"{'; '.join(faults)} (the model takes {', '.join(map(repr, names))})")
    return [_checked(info, as_array(info.name, given[info.name])) for info in infos]


def _checked(info: TensorInfo, array: Array) -> Array:
    if array.dtype != info.dtype or array.ndim != len(info.shape):
        found = TensorInfo(info.name, array.dtype, array.shape)
        raise InputError(f"input {info.name!r} is {found}, but the model takes {info}")
    return array if array.flags.aligned else array.copy()
