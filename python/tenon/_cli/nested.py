"""Inputs and outputs as JSON, which can hold sequences and values of data types.

A tensor is a number or nested lists, a tuple is a list, and `tenon.Data` is `{"Name": [fields]}`.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tenon._cli import arrays
from tenon._data import Data, from_python
from tenon._errors import InputError, UnsupportedError
from tenon._files import write_text
from tenon._signature import TensorInfo


def read_inputs(path: Path, infos: Sequence[TensorInfo]) -> dict[str, Any]:
    with arrays.reading(path, ".json") as file:
        named = json.load(file)
        if not isinstance(named, dict):
            raise InputError("it must be an object with a key for each input")
        inputs = {name: _with_data(value) for name, value in named.items()}
        for info in infos:
            value = inputs.get(info.name)
            if info.is_sequence and isinstance(value, list):
                inputs[info.name] = [from_python(info.name, x, info.dtype) for x in value]
            elif value is not None and not info.data_type:
                inputs[info.name] = from_python(info.name, value, info.dtype)
    return inputs


def _with_data(value: object) -> object:
    if isinstance(value, list):
        return [*map(_with_data, value)]
    if not isinstance(value, dict):
        return value
    if len(value) != 1 or not isinstance(fields := next(iter(value.values())), list):
        raise InputError('a constructor is written {"Name": [fields]}')
    return Data(next(iter(value)), *map(_with_data, fields))


def as_json(value: object) -> str:
    try:
        return json.dumps(value, default=_plain)
    except RecursionError:
        raise UnsupportedError("an output nests too deeply for JSON; run it from Python") from None


def _plain(value: Data | np.ndarray[Any, Any]) -> object:
    return {value.constructor: value.fields} if isinstance(value, Data) else value.tolist()


def write_outputs(path: Path, outputs: Mapping[str, object]) -> None:
    write_text(path, as_json(outputs) + "\n")
