"""Measures how far results are from those of a reference."""

import math
from collections.abc import Sequence

import numpy as np

from tenon._core.arrays import Array, is_float
from tenon._runtime.signature import TensorInfo
from tenon._runtime.values import Value

FLOAT_TOLERANCE = 1e-4
# The tolerance for a 16-bit float is four times its machine epsilon.
NARROW_TOLERANCES = {"float16": 2**-8, "bfloat16": 2**-5}


def describe(value: Value) -> str:
    if value is None:
        return "an empty optional"
    if isinstance(value, dict):
        return f"a dict of {sorted(value)}"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return str(TensorInfo("", value.dtype, value.shape))


def largest_difference(found: Sequence[Value], expected: Sequence[Value]) -> float:
    return max(map(difference, found, expected), default=0)


def difference(found: Value, expected: Value) -> float:
    """The largest error, relative to the largest expected magnitude. Infinite on a mismatch."""
    if found is None or expected is None:
        return 0 if found is expected else math.inf
    if describe(found) != describe(expected):
        return math.inf
    if isinstance(found, dict) and isinstance(expected, dict):
        return difference(
            np.array([found[key] for key in expected]), np.array([*expected.values()])
        )
    if isinstance(found, list) or isinstance(expected, list):
        return largest_difference(list(found), list(expected))
    with np.errstate(all="ignore"):
        return _tensor_difference(found, expected)


def _tensor_difference(found: Array, expected: Array) -> float:
    if found.dtype.kind == "O":
        return float((found != expected).any())
    a, b = found.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(b)
    if not np.array_equal(np.isfinite(a), finite):
        return math.inf
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf
    # Unequal integers differ by at least 1, even if float64 cannot tell them apart.
    least = 0 if is_float(found.dtype) else int((found != expected).any())
    gap = np.abs(a[finite] - b[finite]).max(initial=least)
    return float(gap / (np.abs(b[finite]).max(initial=0) or 1))


def fault(found: Value, expected: Value, tolerance: float | None) -> str | None:
    """Describes the difference, if it exceeds the tolerance. The default tolerance is by type."""
    share = difference(found, expected)
    if share <= (_usual_tolerance(expected) if tolerance is None else tolerance):
        return None
    if describe(found) != describe(expected):
        return f"is {describe(found)}, not {describe(expected)}"
    if math.isinf(share) and isinstance(found, list):
        return "differs in its tensors' shapes, NaNs or infinities"
    if math.isinf(share):
        return "differs in its NaNs or infinities"
    return f"differs by {share:.1e} of its range"


def _usual_tolerance(value: Value) -> float:
    if isinstance(value, list):
        return max(map(_usual_tolerance, value), default=0)
    if isinstance(value, dict):
        return FLOAT_TOLERANCE
    if value is None or not is_float(value.dtype):
        return 0
    return NARROW_TOLERANCES.get(value.dtype.name, FLOAT_TOLERANCE)
