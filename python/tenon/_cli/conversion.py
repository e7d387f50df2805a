"""Gives an array from a file the type that a model takes, if that loses nothing but rounding."""

from typing import Any

import numpy as np

from tenon._core.arrays import Array, is_float, is_foreign
from tenon._core.errors import InputError


def converted(label: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """Returns a row-major array in native byte order. `label` names the array in errors."""
    if is_foreign(dtype) and array.dtype == np.dtype((np.void, dtype.itemsize)):
        # NumPy saves the types of `ml_dtypes` as raw bytes.
        array = array.view(dtype)
    if array.dtype == dtype:
        return np.asarray(array, order="C")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{label} holds {array.dtype}, but the model takes {dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        kept = _is_rounded(array, result) if is_float(dtype) else _is_exact(array, result)
    if not kept.all():
        raise InputError(
            f"{label} holds {array.dtype.name} numbers that do not fit {dtype}, which the model "
            f"takes, such as {array[~kept][0]}"
        )
    return result


def _is_exact(array: Array, result: Array) -> Array:
    """Which integers or booleans were kept. A round trip alone would miss a sign that wraps."""
    wide = result.astype(np.int8) if is_foreign(result.dtype) else result
    same: Array = (wide.astype(array.dtype) == array) & ((wide < 0) == (array < 0))
    if array.dtype.kind == "f" and wide.dtype.kind != "b":
        # A float may saturate to the largest integer, which converts back to the same float.
        same &= array.astype(np.float64) < float(np.iinfo(wide.dtype).max + 1)
    return same


def _is_rounded(array: Array, result: Array) -> Array:
    """Which floats were only rounded. The narrowest types lack infinity and NaN, and saturate."""
    if not is_foreign(result.dtype):
        return np.asarray(np.isfinite(result) == np.isfinite(array))
    import ml_dtypes

    limits = ml_dtypes.finfo(result.dtype)  # type: ignore[no-untyped-call]
    given, found = array.astype(np.float64), result.astype(np.float64)
    half_step = 2.0 ** np.floor(np.log2(float(limits.max))) * float(limits.eps) / 2
    in_range = np.isfinite(found) & (np.abs(given) <= float(limits.max) + half_step)
    return np.asarray(in_range | (given == found) | (np.isnan(given) & np.isnan(found)))
