"""Tensor expressions compiled alone, against NumPy and ONNX Runtime."""

import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from support.models import Net, ints, noise
from support.oracle import assert_same, listing, reference
from support.programs import VARIANTS

import tenon
from tenon import te

EXAMPLE = Path(__file__).parents[3] / "examples" / "custom_operators.py"
OPERATORS = runpy.run_path(EXAMPLE)


def function(define, arrays, is_symbolic=False):
    inputs = [
        te.placeholder(
            [f"s{size}" for size in x.shape] if is_symbolic else x.shape, x.dtype, name=f"x{i}"
        )
        for i, x in enumerate(arrays)
    ]
    return te.Function(inputs, define(*inputs))


def check(define, arrays, expected):
    """With fixed sizes, with symbolic ones, and with the last input bound."""
    *first, last = arrays
    for options in VARIANTS:
        for is_symbolic in (False, True):
            model = tenon.compile(function(define, arrays, is_symbolic), **options)
            assert_same([model(*arrays)], [expected], context=f"{options} {is_symbolic}")
        bound = {f"x{len(first)}": last}
        model = tenon.compile(function(define, arrays), constants=bound, **options)
        assert_same([model(*first)], [expected], context=f"{options}, bound")


def each(element):
    return lambda *xs: te.compute(xs[0].shape, lambda *at: element(*(x[at] for x in xs)))


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, a, b: (a + 2) * b - 1 / (b + 3) + 2.5 * -a,
        lambda m, a, b: m.exp(a) + m.log(b + 2) * m.sqrt(abs(a)) - m.tanh(b),
        lambda m, a, b: m.sin(a) * m.cos(b) + m.floor(a * 4) - m.ceil(b * 4),
        lambda m, a, b: (a + 2) ** b + 2**a + a**2 + (5 * a) % 0.75,
        lambda m, a, b: m.minimum(a, b) - m.maximum(0.25, a),
        lambda m, a, b: m.where((a < b) & ~(a >= 0.5) | (b == a) ^ (b != 0), a, 7),
        lambda m, a, b: np.float32(3) * a + (a > b).astype("float32"),
        lambda m, a, b: (a * 100).astype("int32") // 7 % -5,
        lambda m, a, b: a.astype("float64") * 0.1,
        lambda m, a, b: a.astype("float16") * b.astype("float16"),
        lambda m, a, b: m.where(a < 0, a.astype("float16") * 0.5, 3) + 1,
        lambda m, a, b: a <= b,
    ],
)
def test_floats_behave_as_numpys(formula):
    a, b = noise(7, 19), noise(7, 19, seed=1)
    check(each(lambda x, y: formula(te, x, y)), [a, b], formula(np, a, b))


def test_the_other_functions():
    x = noise(70)
    expected = torch.erf(torch.from_numpy(x)) + torch.sigmoid(torch.from_numpy(x))
    check(each(lambda a: te.erf(a) + te.sigmoid(a)), [x], expected.numpy())


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integers_wrap(dtype):
    def formula(a, b):
        return (a * b + 100) ^ (a << 3) | (b >> 1) & ~a - a // (b % 7 + 1)

    a, b = (np.random.default_rng(seed).integers(-999, 999, 70).astype(dtype) for seed in (0, 1))
    check(each(formula), [a, b], formula(a, b))


def test_positions_are_numbers():
    def define(x):
        return te.compute(
            x.shape, lambda i, j: x[i, j] * (i - 3) // 2 + (j - 5) % (i - 7) + abs(i - j) + (j & 1)
        )

    x = np.arange(66).reshape(6, 11)
    i, j = np.indices(x.shape)
    check(define, [x], x * (i - 3) // 2 + (j - 5) % (i - 7) + abs(i - j) + (j & 1))
    check(lambda x: te.compute(x.shape, lambda i, j: i * x.shape[1] + j), [x], x)
    check(lambda x: te.compute(x.shape, lambda i, j: j / 2.0), [x], np.float32(j / 2))


def test_positions_keep_their_values_beside_narrow_data():
    def ranged(element):
        return lambda x: te.compute(x.shape, lambda i: element(x[i], i, x.shape[0]))

    x, i = np.full(300, 100, np.uint8), np.arange(300)
    check(ranged(lambda a, i, n: a < i), [x], i > 100)
    check(ranged(lambda a, i, n: te.minimum(a, i)), [x], np.uint8(np.minimum(100, i)))
    halves = np.full(80000, 40000, np.float16)
    check(ranged(lambda a, i, n: a / n), [halves], np.full_like(halves, 0.5))
    scaled = ranged(lambda a, i, n: a / te.sqrt(n) / np.sqrt(4))
    check(scaled, [noise(64)], noise(64) / 16)


def test_a_position_divides_only_where_it_is_not_zero():
    def element(x, i, j):
        return x[j % i] + x[j // i] + x[(j * i) // i]

    def define(x):
        return te.compute([3, 4], lambda i, j: te.where(i > 0, element(x, i, j), 0))

    x, (i, j) = noise(4), np.indices([3, 4])
    check(define, [x], np.where(i > 0, element(x, np.maximum(i, 1), j), np.float32(0)))
    with pytest.raises(tenon.ModelError, match="divided by zero"):
        tenon.compile(function(lambda x: te.compute([3, 4], lambda *at: element(x, *at)), [x]))

    x = te.placeholder(["n"], name="x")
    model = tenon.compile(te.Function([x], te.compute([5], lambda i: x[i % x.shape[0]])))
    assert model(np.float32([1, 2])).tolist() == [1, 2, 1, 2, 1]
    with pytest.raises(tenon.InputError, match="divided by zero"):
        model(noise(0))


def test_arms_that_share_values_compile_in_linear_time():
    def folded(m, value, steer):
        for step in range(40):
            value = m.where(steer(value) > step / 40, value * 0.9, value + 0.01)
        return value

    def gathered(steer):
        return lambda x, ids: te.compute(ids.shape, lambda i: folded(te, x[ids[i]], steer(x, i)))

    x, ids = noise(9), ints(8, 0, 3)
    check(each(lambda a, b: folded(te, a, lambda _: b)), [x, -x], folded(np, x, lambda _: -x))
    check(gathered(lambda x, i: lambda y: y), [x, ids], folded(np, x[ids], lambda y: y))
    with pytest.raises(tenon.UnsupportedError, match="a compute of its own"):
        tenon.compile(function(gathered(lambda x, i: lambda _: x[i]), [x, ids]))


@pytest.mark.parametrize("name", ["sum", "prod", "min", "max"])
@pytest.mark.parametrize("axes", [(0,), (2,), (0, 2), (0, 1, 2)])
def test_reductions(name, axes):
    def define(x):
        over = {axis: te.reduce_axis(x.shape[axis]) for axis in axes}
        kept = [axis for axis in range(3) if axis not in axes]

        def element(*at):
            indices = over | dict(zip(kept, at, strict=True))
            return getattr(te, name)(x[indices[0], indices[1], indices[2]], [*over.values()])

        return te.compute([x.shape[axis] for axis in kept], element)

    x = 1 + noise(3, 5, 37) / 20
    check(define, [x], np.asarray(getattr(np, name)(x, axes)))


def test_reductions_nest_within_an_expression():
    def softmax(x):
        k, m = te.reduce_axis(x.shape[1]), te.reduce_axis(x.shape[1])

        def element(i, j):
            most = te.max(x[i, m], m)
            return te.exp(x[i, j] - most) / te.sum(te.exp(x[i, k] - most), k)

        return te.compute(x.shape, element)

    x = noise(5, 40) * 50
    check(softmax, [x], torch.softmax(torch.from_numpy(x), 1).numpy())
    assert len(tenon.kernels(function(softmax, [x]))) == 1


def test_reductions_of_nothing_of_booleans_and_of_narrow_floats():
    def total(reduce):
        def define(x):
            k = te.reduce_axis(x.shape[1])
            return te.compute(x.shape[:1], lambda i: reduce(x[i, k], k))

        return define

    check(total(te.sum), [noise(3, 0)], np.zeros(3, np.float32))
    check(total(te.max), [noise(3, 0)], np.full(3, -np.inf, np.float32))
    check(total(te.min), [noise(30, 3) > -0.5], (noise(30, 3) > -0.5).all(1))
    ones = np.ones((2, 512), ml_dtypes.bfloat16)
    check(total(te.sum), [ones], np.full(2, 512, ml_dtypes.bfloat16))


@pytest.mark.parametrize(
    "element",
    [
        lambda x, i, n: te.where((i >= 2) & (i < n + 2), x[i - 2], 9),
        lambda x, i, n: te.where((i < 2) | (i > n + 1), 9, x[i - 2]),
        lambda x, i, n: te.where(i < 2, 9, te.where(i - 2 >= n, 9, x[i - 2])),
        lambda x, i, n: te.where(te.minimum(i - 2, n + 1 - i) >= 0, x[i - 2], 9),
        lambda x, i, n: te.where((i - 2) // n == 0, x[i - 2], 9),
    ],
)
def test_padding_however_it_is_spelt(element):
    def define(x):
        return te.compute([x.shape[0] + 4], lambda i: element(x, i, x.shape[0]))

    check(define, [noise(70)], np.pad(noise(70), 2, constant_values=9))


def test_indices_from_data_are_checked_where_they_are_used():
    def define(x, ids):
        return te.compute(ids.shape, lambda i: te.where(ids[i] == -1, 0, x[ids[i]]))

    x = noise(70)
    check(define, [x, ints(69, -1, 0)], np.float32([x[69], 0, x[0]]))
    for options in VARIANTS:
        model = tenon.compile(function(define, [x, ints(0, 0, 0)]), **options)
        for bad in (70, -2, 2**62, -(2**63)):
            with pytest.raises(tenon.InputError, match="tensor 'y': an index is out of range"):
                model(x, ints(0, bad, 0))


def test_a_stray_index_is_refused():
    def shifted(x, y):
        return te.compute(x.shape, lambda i: x[i] + y[i + 1])

    with pytest.raises(tenon.ModelError, match=r"tensor 'y'.*out of range for axis 0 of \[70\]"):
        tenon.compile(function(shifted, [noise(70), noise(70)]))
    model = tenon.compile(function(shifted, [noise(3), noise(4)], is_symbolic=True))
    assert_same([model(noise(3), noise(9))], [noise(3) + noise(9)[1:4]])
    assert model(noise(0), noise(0)).shape == (0,)
    with pytest.raises(tenon.InputError, match=r"out of range for axis 0 of \[3\]"):
        model(noise(3), noise(3))

    def squares(x):
        return te.compute([5], lambda i: te.where(i > 0, x[i * i], 0))

    model = tenon.compile(function(squares, [noise(17)], is_symbolic=True))
    assert model(noise(17))[4] == noise(17)[16]
    with pytest.raises(tenon.InputError, match="out of range"):
        model(noise(16))


def test_sizes_are_shared_derived_and_fixed():
    x = te.placeholder(["n"], name="x")
    y = te.placeholder([x.shape[0] * 2], name="pairs")
    first = te.compute(x.shape, lambda i: x[i] + y[2 * i + 1], name="first")
    source = te.Function([y, x], [first, te.compute([], lambda: x.shape[0], name="count"), x])
    model = tenon.compile(pickle.loads(pickle.dumps(source)))
    assert [each.name for each in model.outputs] == ["first", "count", "x"]
    assert_same(model(noise(6), noise(3)), [noise(3) + noise(6)[1::2], np.array(3), noise(3)])
    with pytest.raises(tenon.InputError, match="axis 0 of 'pairs' is 5, not 6"):
        model(noise(5), noise(3))
    assert tenon.compile(source, shapes={"x": [4]}).outputs[0].shape == (4,)


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    ("name", "built_in", "shapes", "settings"),
    [
        ("matmul", lambda net, x, w: net.MatMul(x, w), [(50, 128), (128, 96)], {}),
        (
            "conv",
            lambda net, x, w: net.Conv(x, w, pads=[1] * 4),
            [(2, 32, 28, 28), (64, 32, 3, 3)],
            {"pad": 1},
        ),
        (
            "conv",
            lambda net, x, w: net.Conv(x, w, pads=[3] * 4, strides=[2, 2]),
            [(2, 3, 30, 20), (24, 3, 7, 7)],
            {"pad": 3, "stride": 2},
        ),
    ],
)
def test_they_get_the_kernels_of_the_built_in_operators(
    name, built_in, shapes, settings, is_symbolic
):
    x, w = (noise(*shape) for shape in shapes)
    shape = ["n", *x.shape[1:]] if is_symbolic else x.shape
    net, given = Net(), te.placeholder(shape, name="x")
    model = net.model(built_in(net, net.input("x", shape), w))
    own = te.Function([given], OPERATORS[name](given, te.constant(w), **settings))
    assert_same(tenon.compile(own).run({"x": x}), reference(model, {"x": x}))
    ours, theirs = ([(k.template, k.parameters) for k in tenon.kernels(s)] for s in (own, model))
    assert ours == theirs


def test_they_have_gradients():
    def define(a, b):
        d = OPERATORS["distances"](a, b)
        i, j = map(te.reduce_axis, d.shape)
        return te.compute([], lambda: te.sum(d[i, j], (i, j)))

    a, b = noise(4, 6), noise(5, 6)
    _, found = tenon.compile(tenon.grad(function(define, [a, b]), "x0"))(a, b)
    tensor = torch.tensor(a, requires_grad=True)
    torch.cdist(tensor, torch.from_numpy(b)).sum().backward()
    assert_same([found], [tensor.grad.numpy()])


def test_a_long_chain_of_tensors_takes_no_stack():
    x = y = te.placeholder([4], name="x")
    for _ in range(1500):
        y = each(lambda a: a + 1)(y)
    assert tenon.compile(te.Function([x], y))(np.zeros(4, "f")).tolist() == [1500] * 4


def test_names_stay_text():
    x = te.placeholder(["n\n*/"], name="x\n*/")
    source = te.Function([x], te.compute(x.shape, lambda i: -x[i], name="y\n*/"))
    assert tenon.compile(source)(np.float32([2])) == -2
    assert r"'y\x0a*/'" in listing(source, "fused")


def test_the_example_runs():
    printed = subprocess.check_output([sys.executable, EXAMPLE], text=True)
    assert [float(x) for x in printed.translate({91: 32, 93: 32}).split()] == pytest.approx(
        [0, 2**0.5, 29**0.5, 5]
    )


X = te.placeholder([4], name="x")
IDS = te.placeholder([4], "int32", name="ids")


def deep(value):
    for _ in range(600):
        value = value + 1
    return value


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: X[0] + IDS[0], "float32 and int32 do not match"),
        (lambda: IDS[0] * 0.5, "0.5 is no int32"),
        (lambda: IDS[0] + 2**31, "is no int32"),
        (lambda: X[0] + 10**400, "is no float32"),
        (lambda: IDS[0] / 2, "takes floats"),
        (lambda: X[0] & X[1], "takes integers"),
        (lambda: X[0] if X[0] > 0 else 0, "use te.where"),
        (lambda: te.where(X[0], 1, 2), "a condition is a bool"),
        (lambda: X[0, 1], "takes 1 indices, not 2"),
        (lambda: X[X[0]], "is an integer, not float32"),
        (lambda: X[1:], "a slice is no scalar"),
        (lambda: X[0] + X, "index it"),
        (lambda: deep(X[0]), "over 500 operations deep"),
        (lambda: te.placeholder([-1], name="x"), "no size"),
        (lambda: te.placeholder(4, name="x"), "a shape is a tuple"),
        (lambda: te.placeholder([4], "complex64", name="x"), "no type complex64"),
        (lambda: te.compute([4], lambda i, j: 0), "a function of 1 indices"),
        (lambda: te.compute([4], lambda i: X[te.reduce_axis(4)]), "neither its own nor reduced"),
        (lambda: te.compute([4], lambda i: te.reduce_axis(i)), "no size"),
        (lambda: te.compute([IDS[0]], lambda i: 0), "no size"),
        (lambda: te.sum(X[0], 0), "axes from te.reduce_axis"),
        (lambda: te.Function([], X), "not among the inputs"),
        (lambda: te.Function([X], []), "needs an output"),
        (lambda: te.Function([X, X], X), "two tensors are named 'x'"),
        (lambda: te.Function([X], X[0]), "must be tensors"),
        (lambda: te.Function([X], te.compute(["m"], lambda i: 0)), "no input has the size 'm'"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(tenon.ModelError, match=message):
        mistake()
