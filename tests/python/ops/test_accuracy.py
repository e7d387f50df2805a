import math
import re

import mpmath
import numpy as np
import pytest
from support.models import Net
from support.text_models import EXECUTIONS

import tenon

EXACT = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sin": np.sin,
    "Cos": np.cos,
}


def found_and_exact(op, x, target):
    net = Net()
    model = tenon.compile(net.model(net.node(op, net.input("x", ["n"]))), target=target)
    with np.errstate(all="ignore"):
        exact = EXACT[op](x.astype(np.float64))
        return model(x), exact, exact.astype(np.float32)


@pytest.mark.parametrize("target", ["host", "x86-64-v2"])
@pytest.mark.parametrize("op", EXACT)
def test_error_is_at_most_three_ulp(op, target):
    magnitudes = np.arange(1, 0x7F800000, 20011, dtype=np.uint32).view(np.float32)
    dense = np.linspace(-6, 6, 100_000, dtype=np.float32)
    x = np.concatenate([magnitudes, -magnitudes, dense, 17 * dense])
    found, exact, rounded = found_and_exact(op, x, target)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    errors = np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert errors.max() <= 3, f"at {x[finite][errors.argmax()]!r}"


COMPOSED = {
    "Tan": mpmath.tan,
    "Asin": mpmath.asin,
    "Acos": mpmath.acos,
    "Atan": mpmath.atan,
    "Sinh": mpmath.sinh,
    "Cosh": mpmath.cosh,
    "Asinh": mpmath.asinh,
    "Acosh": mpmath.acosh,
    "Atanh": mpmath.atanh,
    "Expm1": mpmath.expm1,
    "Log1p": mpmath.log1p,
}
ALL_FUNCTIONS = COMPOSED | {name: getattr(mpmath, name.lower()) for name in EXACT}


def in_numpy(op, x):
    name = re.sub("^a(?=sin|cos|tan)", "arc", op.lower())
    with np.errstate(all="ignore"):
        return np.vectorize(math.erf)(x).astype(x.dtype) if op == "Erf" else getattr(np, name)(x)


def compiled_function(op, dtype, target):
    net = Net(opset=29)
    return tenon.compile(net.model(net.node(op, net.input("x", ["n"], dtype))), target=target)


@pytest.mark.parametrize("target", ["host", "x86-64-v2"])
@pytest.mark.parametrize("op", COMPOSED)
def test_the_other_functions_are_within_five_ulp(op, target):
    magnitudes = np.arange(1, 0x7F800000, 20011, dtype=np.uint32).view(np.float32)
    dense = np.linspace(-3, 3, 200_001, dtype=np.float32)
    x = np.concatenate([magnitudes, -magnitudes, dense, 30 * dense, np.float32([np.inf, np.nan])])
    found, exact = compiled_function(op, np.float32, target)(x), in_numpy(op, x.astype(np.float64))
    with np.errstate(over="ignore"):
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    errors = np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert errors.max() <= 5, f"at {x[finite][errors.argmax()]!r}"


@pytest.mark.parametrize("target", ["host", "x86-64-v2"])
@pytest.mark.parametrize("op", ALL_FUNCTIONS)
def test_float64_is_within_five_ulp(op, target):
    random = np.random.default_rng(0)
    magnitudes = np.concatenate([10 ** random.uniform(-323, 308, 150), random.uniform(0, 1, 300)])
    magnitudes = np.r_[magnitudes, random.uniform(1, 9, 200), np.pi / 2 * np.r_[1:9, 29, 60001]]
    magnitudes = np.r_[magnitudes, 709.7, 710.4, 711, 740, 745, 1 - 1e-15, 1 + 1e-15]
    x = np.r_[magnitudes, -magnitudes]
    found, rough = compiled_function(op, np.float64, target)(x), in_numpy(op, x)
    finite = np.isfinite(rough)
    np.testing.assert_array_equal(found[~finite], rough[~finite])
    with mpmath.workprec(100):
        for one, own, near in zip(x[finite], found[finite], rough[finite], strict=True):
            exact = near if abs(one) > 1e6 else ALL_FUNCTIONS[op](mpmath.mpf(one))
            assert abs(mpmath.mpf(own) - exact) <= 5 * np.spacing(abs(near)), f"at {one!r}"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", ALL_FUNCTIONS)
def test_every_function_keeps_the_special_values(op, dtype):
    x = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1], dtype)
    found, expected = compiled_function(op, dtype, "host")(x), in_numpy(op, x)
    np.testing.assert_allclose(found, expected, rtol=5 * np.finfo(dtype).eps)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


def test_a_power_is_within_one_ulp_and_keeps_the_special_values():
    net = Net()
    model = tenon.compile(net.model(net.Pow(net.input("x", ["n", 1]), net.input("y", ["m"]))))
    random = np.random.default_rng(0)
    special = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, -2, 3, 1e-44, 3e38]
    x = np.float32([*special, *10 ** random.uniform(-38, 38, 200), *random.uniform(0.9, 1.1, 99)])
    y = np.float32([*special, *random.uniform(-3, 3, 200), *random.uniform(-900, 900, 99)])
    with np.errstate(all="ignore"):
        expected = np.power(x[:, None].astype(np.float64), y).astype(np.float32)
    found = model(x[:, None], y)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    numbers = ~np.isnan(expected)
    np.testing.assert_array_max_ulp(found[numbers], expected[numbers], 1)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("op", EXACT)
def test_special_values_are_exact(op):
    x = np.array([np.nan, np.inf, -np.inf, 0, -0.0, -1e30], np.float32)
    found, _, rounded = found_and_exact(op, x, "host")
    np.testing.assert_array_equal(found, rounded)
    numbers = ~np.isnan(rounded)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(rounded[numbers]))


@pytest.mark.parametrize("target", ["host", "x86-64-v2"])
def test_gelu_is_close_everywhere_and_exact_in_its_tails(target):
    net = Net()
    model = tenon.compile(net.model(net.Gelu(net.input("x", ["n"]))), target=target)
    x = np.linspace(-12, 12, 200_001, dtype=np.float32)
    exact = x * np.vectorize(math.erfc)(-x.astype(np.float64) / math.sqrt(2)) / 2
    assert np.all(np.abs(model(x) - exact) <= 2e-7 * np.abs(x))
    tails = np.array([-3e38, -1e10, -40, 40, 3e38, np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(model(tails), np.maximum(tails, 0))


@pytest.mark.parametrize("exponent", [0.5, -0.5, 1.5, 0.75, -1, 4])
def test_a_power_by_roots_has_the_special_values_of_pow(exponent):
    net = Net()
    model = tenon.compile(net.model(net.Pow(net.input("x", ["n"]), np.float32(exponent))))
    x = np.array([np.nan, np.inf, -np.inf, 0, -0.0, -2, 1e-7, 3, 1e8], np.float32)
    with np.errstate(all="ignore"):
        exact = np.power(x.astype(np.float64), np.full(x.shape, exponent, np.float64))
    np.testing.assert_allclose(model(x), exact, rtol=4e-7)


def test_a_long_sum_down_columns_keeps_its_precision():
    net = Net()
    model = tenon.compile(net.model(net.ReduceMean(net.input("x", ["n", 16]), np.array([0]))))
    x = np.random.default_rng(0).uniform(9, 10, (300_001, 16)).astype(np.float32)
    np.testing.assert_allclose(model(x)[0], x.mean(0, np.float64), rtol=2e-6)


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
@pytest.mark.parametrize("reverse", [0, 1])
def test_a_running_sum_does_not_drift(reverse, options):
    net = Net()
    model = net.model(net.CumSum(net.input("x", ["n", 2]), np.array(0), reverse=reverse))
    steps = np.full((100_000, 2), [440 / 48_000, 0.1], np.float32)
    found = tenon.compile(model, **options)(steps)[:: -1 if reverse else 1]
    np.testing.assert_allclose(found, steps.cumsum(0, np.float64), rtol=1e-7)


def test_a_long_sum_along_a_row_keeps_its_precision():
    net = Net()
    model = tenon.compile(net.model(net.ReduceMean(net.input("x", ["n"]))))
    np.testing.assert_allclose(model(np.full(10_000_003, 0.1, np.float32)), 0.1, rtol=2e-5)


@pytest.mark.parametrize("depth", ["k", 300_007])
def test_a_deep_product_keeps_its_precision(depth):
    net = Net()
    product = net.MatMul(net.input("a", [7, depth]), net.input("b", [depth, 20]))
    model = tenon.compile(net.model(product))
    for size in [300_007] + ([0, 5, 1023, 1024, 1025, 2048] if depth == "k" else []):
        a, b = np.ones((7, size), np.float32), np.full((size, 20), 0.1, np.float32)
        np.testing.assert_allclose(model(a, b), size * 0.1, rtol=2e-5)


def test_a_product_of_many_short_runs_keeps_its_precision():
    net = Net()
    image, window = net.input("x", [1, 2, "h", "w"]), net.input("f", [8, 2, "r", "s"])
    model = tenon.compile(net.model(net.Conv(image, window)))
    found = model(np.ones((1, 2, 402, 303), np.float32), np.full((8, 2, 400, 300), 0.1, np.float32))
    np.testing.assert_allclose(found, 24_000, rtol=2e-5)


@pytest.mark.parametrize(("op", "factor"), [("Div", math.log(2)), ("Mul", 1 / math.log(2))])
def test_log2_as_exporters_spell_it_is_exact_at_powers(op, factor):
    net = Net()
    model = tenon.compile(
        net.model(net.node(op, net.Log(net.input("x", ["n"])), np.float32(factor)))
    )
    powers = np.arange(-149, 128)
    np.testing.assert_array_equal(model(np.ldexp(np.float32(1), powers)), powers)
    others = np.float32([0, np.inf, -1, np.nan, 3e-45, 0.3, 1.001, 8191, 3e38])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(model(others), np.log2(others), rtol=3e-7)
