"""The values of `--constant`."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from tenon._cli import arrays
from tenon._cli.conversion import converted
from tenon._core.arrays import Array, dtype_named
from tenon._core.errors import Error, InputError
from tenon._driver.origins import QUOTED, names_in

# From `src/import/bindings.cpp`.
WRONG_TYPE = re.compile(rf"(constant {QUOTED}) has type \w+, but the model takes (\w+)")


def is_file(value: str) -> bool:
    return value.lower().endswith(".npy")


def read_constants(
    values: Mapping[str, str], bind: Callable[[Mapping[str, Array]], object]
) -> dict[str, Array]:
    """In the types that the model takes. `bind` reads the model with them.

    A model may be unreadable without its constants, so its refusals are what tell those types.
    """
    constants = {name: _read(name, value) for name, value in values.items()}
    for _ in values:
        try:
            bind(constants)
            break
        except Error as error:
            found = WRONG_TYPE.search(str(error))
            # The command meets any other fault again, when it reads the model.
            if not found or (name := names_in([found[1]])[0]) not in values:
                break
            constants[name] = converted(found[1], constants[name], dtype_named(found[3]))
    return constants


def _read(name: str, value: str) -> Array:
    if is_file(value):
        array = arrays.read_array(Path(value))
        return array.astype(array.dtype.newbyteorder("="))
    try:
        return np.array(json.loads(value))
    except ValueError:
        raise InputError(f"constant {name!r} is neither JSON nor a .npy file: {value}") from None
