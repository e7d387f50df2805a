"""Models give the oracle's results on each system that can be run here."""

import numpy as np
import pytest
from support.low_precision import codes
from support.models import Net, cnn_model, dense_model, embedding_model, ints, noise
from support.oracle import assert_same, reference
from support.programs import compiled
from support.systems import SYSTEMS, drive

import tenon

pytestmark = pytest.mark.parametrize("system", SYSTEMS.values(), ids=SYSTEMS)


def run(system, model, samples, threads=0, **options):
    built = tenon.compile(model, name="model", **system.options, **options)
    return drive(built, samples, system, threads)


def assert_right(system, model, *samples, tolerance=2e-5, **options):
    for inputs, found in zip(samples, run(system, model, samples, **options), strict=True):
        assert_same(found, reference(model, inputs), tolerance)


@pytest.mark.parametrize("options", [{}, {"executor": "vm", "opt_level": 0}], ids=["aot", "vm"])
def test_a_kernel_of_each_template_at_several_sizes(system, options):
    samples = [{"x": noise(batch, 3, 20, 20)} for batch in (1, 5, 0, 2)]
    assert_right(system, cnn_model(), *samples, **options)


def test_threads_do_not_change_the_result(system):
    model, samples = dense_model(depth=256, columns=300), [{"x": noise(100, 256)}] * 4
    one, two = (run(system, model, samples, threads) for threads in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert_same(two[-1], reference(model, samples[0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_the_systems_mathematics_may_compute(system, dtype):
    net = Net()
    x, y = (net.input(name, ["n"], dtype) for name in "xy")
    outputs = [net.Pow(x, y), net.Mod(x, y, fmod=1), net.Sin(x), net.Cos(y), net.Sqrt(x)]
    outputs += [net.Pow(dtype(base), y) for base in (2, 10)] + [net.Round(x), net.Floor(x)]
    special = [0, 1, -1, 0.5, 2.5, -3, 1e22, np.inf, -np.inf, np.nan]
    x, y = (grid.ravel().astype(dtype) for grid in np.meshgrid(special, special))
    (found,) = run(system, net.model(*outputs), [{"x": x, "y": y}])
    with np.errstate(all="ignore"):
        expected = [x**y, np.fmod(x, y), np.sin(x), np.cos(y), np.sqrt(x), 2**y, 10**y]
    np.testing.assert_allclose(found, [*expected, np.round(x), np.floor(x)], rtol=1e-6, atol=1e-7)


def test_wide_integers_and_narrow_floats(system):
    net = Net()
    a, b = (net.input(name, ["n"], np.int64) for name in "ab")
    half = net.Cast(net.input("x", ["n"], np.float64), to=10)
    outputs = [net.Div(a, b), net.Mod(a, b), net.Mul(a, b), net.Div(a, ints(7)), net.Cast(a, to=1)]
    model = net.model(*outputs, half, net.Cast(half, to=1), net.NonZero(net.Less(a, b)))
    a, b = (np.int64(noise(37, seed=i, dtype=float) * 2.0**bits) for i, bits in [(1, 62), (2, 40)])
    assert_right(system, model, {"a": a, "b": b, "x": np.float64(noise(37, dtype=np.float16))})


def test_integer_products_are_exact(system):
    net = Net()
    # Codes that ONNX Runtime cannot saturate on.
    weights = codes(np.int8, 200, 70, limit=63)
    product = net.MatMulInteger(net.input("x", ["rows", 200], np.uint8), weights, np.uint8(3))
    samples = [{"x": codes(np.uint8, rows, 200)} for rows in (1, 33)]
    assert_right(system, net.model(product), *samples)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"precision": "int8"}, 0.02),
        ({"weights": "int4-g32"}, 0.15),
        ({"weights": "float16"}, 0.02),
    ],
    ids=["int8", "int4", "16"],
)
@pytest.mark.filterwarnings("ignore:.*slower")
def test_low_precision(system, options, tolerance):
    samples = [{"x": noise(rows, 256)} for rows in (1, 21)]
    model = dense_model(depth=256, columns=96)
    assert_right(system, model, *samples, tolerance=tolerance, **options)


def test_deep_recursion_and_many_small_objects(system):
    text = """
    def total(xs: List[int64[?]]) -> int64 {
      match xs { Nil => 0, Cons(x, rest) => sum(x) + total(rest) }
    }
    export def main(n: int64) { total(map(fn(i) { arange(i % 50) }, range(n))) }"""
    counts = [20_000, 3, 50_000]
    model = compiled(text, name="model", **system.options)
    found = drive(model, [{"n": np.array(n)} for n in counts], system)
    assert found == [[sum(sum(range(i % 50)) for i in range(n))] for n in counts]


def test_an_error_has_its_cause(system):
    inputs = {"ids": ints(3, 2**40)[None], "mask": noise(1, 2)}
    with pytest.raises(RuntimeError, match=r"lookup.*out of range for an axis of size 10"):
        run(system, embedding_model(), [inputs])
