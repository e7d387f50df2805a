"""Tensors of strings, which a model takes and gives as codes; see `src/import/onnx/strings.h`."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tenon._core.arrays import Array
from tenon._core.errors import InputError

# The codes that one run has given to strings that the model does not list.
Unlisted: TypeAlias = dict[str, int]


class Strings:
    """The strings that a model lists."""

    def __init__(self, listed: Sequence[str]) -> None:
        self._listed = np.array(listed, object)
        self._codes = {string: code for code, string in enumerate(listed)}

    def encode(self, name: str, value: object, unlisted: Unlisted) -> Array:
        array = np.asarray(value, object)

        def code_of(string: object) -> int:
            if not isinstance(string, str):
                raise InputError(f"input {name!r} holds {string!r}, but the model takes strings")
            if string in self._codes:
                return self._codes[string]
            return unlisted.setdefault(string, len(self._codes) + len(unlisted))

        return np.fromiter(map(code_of, array.flat), np.int64, array.size).reshape(array.shape)

    def decode(self, codes: Array, unlisted: Unlisted) -> Array:
        strings = self._listed
        if unlisted:
            strings = np.concatenate([strings, np.array([*unlisted], object)])
        return strings[codes.ravel()].reshape(codes.shape)
