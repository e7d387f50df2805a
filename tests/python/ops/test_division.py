"""An integer that is divided by zero stops the run."""

import numpy as np
import pytest
from support.models import Net, ints
from support.programs import module
from support.text_models import EXECUTIONS

import tenon
from tenon import te

DIVISIONS = {
    "Div": ({}, lambda a, b: np.trunc(a / b)),
    "Mod": ({}, np.mod),
    "fmod": ({"fmod": 1}, np.fmod),
}


def division(name, divisor=None, dtype=np.int64):
    net = Net()
    a = net.input("a", ["m", 3], dtype)
    b = net.input("b", ["n"], dtype) if divisor is None else divisor
    return net.model(net.node(name.replace("fmod", "Mod"), a, b, **DIVISIONS[name][0]))


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
@pytest.mark.parametrize("name", DIVISIONS)
def test_a_divisor_that_comes_at_run_time(name, dtype, options):
    model = tenon.compile(division(name, dtype=dtype), **options)
    a, good, bad = (np.array(x, dtype) for x in ([[7, 8, 9]], [2, 3, 4], [2, 0, 4]))
    with pytest.raises(tenon.InputError, match="divided by zero"):
        model(a, bad)
    np.testing.assert_array_equal(model(a, good), DIVISIONS[name][1](a, good))
    assert model(a[:0], bad).shape == (0, 3)


@pytest.mark.parametrize("name", DIVISIONS)
def test_a_constant_divisor(name):
    with pytest.raises(tenon.InputError, match="divided by zero"):
        tenon.compile(division(name, ints(2, 0, 4)))(np.ones((2, 3), np.int64))


def test_a_size_as_divisor():
    net = Net()
    model = tenon.compile(net.model(net.Div(ints(12), net.Shape(net.input("x", ["n"])))))
    assert model(np.zeros(4, np.float32)) == 3
    with pytest.raises(tenon.InputError, match="divided by zero"):
        model(np.zeros(0, np.float32))


def test_zero_to_a_negative_power():
    net = Net()
    model = net.model(net.Pow(*(net.input(name, [2], np.int64) for name in "ab")))
    compiled = tenon.compile(model)
    np.testing.assert_array_equal(compiled(ints(0, -1), ints(2, -3)), [0, -1])
    with pytest.raises(tenon.InputError, match="negative power"):
        compiled(ints(0, 2), ints(-1, 2))


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
@pytest.mark.parametrize(("symbol", "result"), [("//", -4), ("%", 1)])
def test_the_language(symbol, result, options):
    text = f"""
        export def plain(a: int64, b: int64) {{ a {symbol} b }}
        export def careful(a: int64, b: int64) {{ if b == 0 {{ 0 }} else {{ a {symbol} b }} }}"""
    model = tenon.compile(module(text), **options)
    assert model["plain"](-7, 2) == model["careful"](-7, 2) == result
    assert model["careful"](-7, 0) == 0
    with pytest.raises(tenon.InputError, match="divided by zero"):
        model["plain"](-7, 0)


@pytest.mark.parametrize("divide", [lambda a, b: a // b, lambda a, b: a % b])
def test_tensor_expressions(divide):
    a, b = (te.placeholder(["n"], "int64", name=name) for name in "ab")
    plain, careful = (
        tenon.compile(te.Function([a, b], te.compute(a.shape, element)))
        for element in (
            lambda i: divide(a[i], b[i]),
            lambda i: te.where(b[i] == 0, 99, divide(a[i], b[i])),
        )
    )
    np.testing.assert_array_equal(plain(ints(-7, 9), ints(2, 4)), divide(ints(-7, 9), ints(2, 4)))
    np.testing.assert_array_equal(careful(ints(-7, 9), ints(2, 0)), [divide(-7, 2), 99])
    with pytest.raises(tenon.InputError, match="divided by zero"):
        plain(ints(-7, 9), ints(2, 0))
