"""The sort's three methods, and scans along each axis, against NumPy."""

import numpy as np
import pytest
from support.models import Net, ints
from support.oracle import compile_guarded

LENGTHS_AND_COUNTS = [(1, 1), (9, 0), (9, 9), (127, 5), (128, 1), (193, 193), (400, 100)]
LENGTHS_AND_COUNTS += [(1000, 33), (1031, 70), (5000, 1), (5000, 300), (5000, 5000)]


def rows_of(length, dtype):
    """Rows that are random, have many ties, rise, fall, and are constant."""
    random = np.random.default_rng(length)
    if np.dtype(dtype).kind == "f":
        spread = (random.standard_normal(length) * 10 ** random.uniform(-9, 9, length)).astype(
            dtype
        )
    else:
        spread = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, length, dtype, True)
    ties = random.choice(spread[:3], length)
    return np.stack([spread, ties, np.sort(spread), np.sort(spread)[::-1], np.full_like(ties, 7)])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i4", "u4", "i8", "u8"])
def test_top_k_is_stable_at_every_size(dtype, largest):
    net = Net()
    x, k = net.input("x", [5, "n"], dtype), net.input("k", [1], np.int64)
    model = compile_guarded(net.model(*net.TopK(x, k, largest=largest, outputs=2)))
    for length, count in LENGTHS_AND_COUNTS:
        rows = rows_of(length, dtype)
        keys = rows if not largest else -rows if rows.dtype.kind == "f" else ~rows
        order = keys.argsort(kind="stable")[:, :count]
        values, positions = model(rows, ints(count))
        np.testing.assert_array_equal(positions, order, err_msg=f"{count} of {length}")
        np.testing.assert_array_equal(values, np.take_along_axis(rows, order, 1))


@pytest.mark.parametrize("shape", [(3, 50, 1), (3, 50, 3), (2, 9, 70), (1, 5, 4500), (2, 0, 9)])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_scan_runs_along_a_strided_axis(shape, is_symbolic):
    net = Net()
    x = net.input("x", ["a", "b", "c"] if is_symbolic else shape)
    model = compile_guarded(net.model(net.CumSum(x, np.array(1))), threads=3)
    values = np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_allclose(model(values), values.cumsum(1, np.float64), rtol=3e-7)
