"""Synthetic inputs, for a model whose user gives none."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon._core.arrays import Array, is_float
from tenon._core.errors import InputError
from tenon._runtime.signature import Shapes, TensorInfo
from tenon._runtime.values import Value

DEFAULT_SIZE = 64


def synthetic_inputs(
    infos: Sequence[TensorInfo], shapes: Shapes, sizes: dict[int | str, int]
) -> dict[str, Value]:
    """Random inputs from a fixed seed. Integers are 0 or 1, which suits indices and masks alike.

    A symbol that neither `shapes` nor `sizes` fixes is 1 if it looks like a batch, and otherwise
    64. Each is added to `sizes`.
    """
    if unknown := shapes.keys() - {info.name for info in infos}:
        raise InputError(f"there is no input {', '.join(map(repr, sorted(unknown)))}")
    for info in infos:
        for symbol, size in zip(info.shape, shapes.get(info.name, ()), strict=False):
            if isinstance(size, int):
                sizes[symbol] = size

    random = np.random.default_rng(0)
    arrays: dict[str, Value] = {}
    for info in infos:
        declared = shapes.get(info.name, info.shape)
        shape = [
            size
            if isinstance(size, int)
            else sizes.setdefault(size, 1 if axis == 0 and len(declared) > 1 else DEFAULT_SIZE)
            for axis, size in enumerate(declared)
        ]
        try:
            arrays[info.name] = _random_array(random, info.dtype, shape)
        except ValueError:
            raise InputError(f"input {info.name!r} cannot have shape {shape}") from None
    return arrays


def _random_array(random: np.random.Generator, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    if dtype.kind == "O":
        raise InputError("the model takes strings, which cannot be made up; give --inputs")
    if not is_float(dtype):
        return np.asarray(random.integers(0, 2, shape)).astype(dtype)
    values = np.asarray(random.standard_normal(shape))
    # This type holds only positive powers of two.
    return np.asarray(np.abs(values) if dtype.name == "float8_e8m0fnu" else values).astype(dtype)
