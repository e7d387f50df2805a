"""Inputs and outputs as JSON, which can hold sequences and values of data types.

A tensor is a number or nested lists, a tuple is a list, and `tenon.Data` is `{"Name": [fields]}`.
JSON has no number that is not finite, so those are the strings of `NOT_FINITE`.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tenon._cli import arrays
from tenon._core.arrays import Array, as_array
from tenon._core.errors import InputError, UnsupportedError
from tenon._runtime.data import Data
from tenon._runtime.signature import TensorInfo

# JavaScript's `Number` and Python's `float` both parse these strings.
NOT_FINITE = ("NaN", "Infinity", "-Infinity")


def read_inputs(path: Path, infos: Sequence[TensorInfo]) -> dict[str, Any]:
    with arrays.reading(path, ".json") as file:
        named = json.load(file)
        if not isinstance(named, dict):
            raise InputError("it must be an object with a key for each input")
        inputs = {name: _with_data(value) for name, value in named.items()}
        for info in infos:
            # Among strings, "NaN" is one too.
            has_strings = info.dtype.kind == "O" and not info.data_type
            value = (named if has_strings else inputs).get(info.name)
            if info.is_sequence and isinstance(value, list):
                inputs[info.name] = [_tensor(info, x) for x in value]
            elif value is not None and not info.data_type:
                inputs[info.name] = _tensor(info, value)
    return inputs


def _tensor(info: TensorInfo, value: object) -> Array:
    array = as_array(info.name, value)
    if info.dtype.kind in "iu" and array.dtype.kind == "f":
        # NumPy reads a list as float64 if no one type of integer suits it, and so may round it.
        with suppress(OverflowError, ValueError):
            exact = np.array(value, info.dtype)
            array = exact if exact.tolist() == value else array
    array = arrays.converted(f"input {info.name!r}", array, info.dtype)
    if array.size or info.is_sequence or array.ndim >= len(info.shape):
        return array
    # An empty list cannot show the axes within it.
    inner = (size if isinstance(size, int) else 0 for size in info.shape[array.ndim :])
    return array.reshape(*array.shape, *inner)


def _with_data(value: object) -> object:
    if value in NOT_FINITE:
        return float(str(value))
    if isinstance(value, list):
        return [*map(_with_data, value)]
    if not isinstance(value, dict):
        return value
    if len(value) != 1 or not isinstance(fields := next(iter(value.values())), list):
        raise InputError('a constructor is written {"Name": [fields]}')
    return Data(next(iter(value)), *map(_with_data, fields))


def as_json(value: object) -> str:
    try:
        return json.dumps(_with_finite(value, json.dumps), default=_plain, allow_nan=False)
    except RecursionError:
        raise UnsupportedError("an output nests too deeply for JSON; run it from Python") from None


def _plain(value: Data | np.ndarray[Any, Any]) -> object:
    if isinstance(value, Data):
        return {value.constructor: value.fields}
    with np.errstate(all="ignore"):
        is_finite = value.dtype.kind == "O" or np.isfinite(value).all()
    return value.tolist() if is_finite else _with_finite(value.tolist(), json.dumps)


def _with_finite(value: object, replace: Callable[[float], object]) -> object:
    if isinstance(value, list | tuple):
        return [_with_finite(item, replace) for item in value]
    if isinstance(value, dict):
        return {key: _with_finite(item, replace) for key, item in value.items()}
    return replace(value) if isinstance(value, float) and not math.isfinite(value) else value


def figures_as_json(figures: Mapping[str, object]) -> str:
    """A figure that is not finite could not be measured, and is null."""
    return json.dumps(_with_finite(figures, lambda _: None), allow_nan=False)
