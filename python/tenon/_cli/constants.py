"""The values of `--constant`."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from tenon._cli import arrays
from tenon._cli.conversion import converted
from tenon._core.arrays import Array, dtype_named
from tenon._core.errors import Error, InputError


def is_file(value: str) -> bool:
    return value.lower().endswith(".npy")


def read_constants(
    values: Mapping[str, str], bind: Callable[[Mapping[str, Array]], object]
) -> dict[str, Array]:
    """Returns the constants in the types that the model takes. `bind` reads the model with them.

    A model may be unreadable without its constants, so its refusals are what tell those types.
    """
    constants = {name: _read(name, value) for name, value in values.items()}
    for _ in values:
        try:
            bind(constants)
            break
        except Error as error:
            name, wanted = error._remedy.mistyped_constant, error._remedy.expected_type
            # The command meets any other fault again, when it reads the model.
            if not wanted or name not in values:
                break
            constants[name] = converted(f"constant {name!r}", constants[name], dtype_named(wanted))
    return constants


def _read(name: str, value: str) -> Array:
    if is_file(value):
        array = arrays.read_array(Path(value))
        return array.astype(array.dtype.newbyteorder("="))
    try:
        return np.array(json.loads(value))
    except ValueError:
        raise InputError(f"constant {name!r} is neither JSON nor a .npy file: {value}") from None
