"""Gradients through calls, data types and closures."""

import numpy as np
import pytest
import torch
from support.autograd import by_pytorch
from support.models import noise
from support.oracle import assert_same
from support.programs import VARIANTS, module

import tenon

INPUTS = {"x": noise(5, 3), "w": noise(3, 3, seed=1), "n": np.array(4)}


def repeat(x, w, n):
    for _ in range(n):
        x = (x @ w).tanh()
    return x


def branching(x, w, n):
    return x if n < 2 else (branching(x @ w, w, n - 1) * branching(x, w, n - 2)).sin()


def shared(x, w, n):
    rows = list(x.tanh())
    return rows[n] * rows[0] + sum(row @ w for row in rows) * rows[0]


def growing(x, w, n):
    for _ in range(n):
        x = torch.cat((x, (x[-2:] @ w).tanh()))
    return x


def closures(x, w, n):
    y = x
    for i in range(n):
        y = (y @ w * x).tanh() if i % 2 else y.softmax(1) + x
    return y


def scanned(x, w, n):
    states = [w[0]]
    for row in x:
        states.append((states[-1] @ w + row).tanh())
    return torch.stack(states[:-1]) * states[-1]


CASES = {
    repeat: """def f(x: float32[k, 3], w: float32[3, 3], n: int64) -> float32[k, 3] {
      if n == 0 { x } else { g(x @ w, w, n) }
    }
    def g(x: float32[k, 3], w, n: int64) -> float32[k, 3] { f(tanh(x), w, n - 1) }""",
    branching: """def f(x: float32[k, 3], w: float32[3, 3], n: int64) -> float32[k, 3] {
      if n < 2 { x } else { sin(f(x @ w, w, n - 1) * f(x, w, n - 2)) }
    }""",
    shared: """def f(x, w, n) {
      let rows = unstack(tanh(x));
      let total = reduce(fn(a, b) { a + b }, map(fn(row) { row @ w }, rows));
      nth(rows, n) * nth(rows, 0) + total * array_read(array_of(rows), 0)
    }""",
    growing: """def f(x: float32[?, 3], w: float32[3, 3], n: int64) -> float32[?, 3] {
      if n == 0 { x } else { f(concat((x, tanh(x[-2:] @ w))), w, n - 1) }
    }""",
    closures: """def f(x, w, n) {
      let steps: List[fn(float32[?, 3]) -> float32[?, 3]] =
        [fn(y) { softmax(y) + x }, fn(y) { tanh(y @ w * x) }];
      fold(fn(y, i) { nth(steps, i % 2)(y) }, x, range(n))
    }""",
    scanned: """def f(x, w, n) {
      let (last, before) = scan(fn(h, row) { (tanh(h @ w + row), h) }, w[0], unstack(x));
      stack_list(before) * last
    }""",
}


def program_for(function):
    return module(
        CASES[function]
        + """export def loss(x: float32[k, 3], w: float32[3, 3], n: int64) {
          sum(cos(f(x, w, n) + 1))
        }"""
    )


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_gradients_agree_with_pytorch(function):
    def loss(*inputs):
        return (function(*inputs) + 1).cos().sum()

    for options, wrt in zip(VARIANTS, (["w"], ["x"], ["x", "w"]), strict=True):
        model = tenon.compile(tenon.grad(program_for(function), wrt), **options)
        for inputs in (INPUTS, INPUTS | {"n": np.array(2)}):
            assert_same(model.run(inputs), by_pytorch(loss, inputs, wrt), 5e-5, str(options))


def test_weights_are_trained_on_a_tree_that_is_an_input():
    program = module(
        """export def loss(tree: Tree[float32[3]], w: float32[3, 3], u: float32[3, 3]) {
          let node = fn(x, children) { tanh(fold(fn(a, h) { a + h @ u }, x @ w, children)) };
          sum(tree_fold(node, tree))
        }"""
    )
    xs = noise(5, 3)
    tree = (xs[0], [(xs[1], [(xs[2], []), (xs[3], [])]), (xs[4], [])])

    def node(x, children, w, u):
        return (torch.from_numpy(x) @ w + sum(node(*one, w, u) @ u for one in children)).tanh()

    weights = {"w": noise(3, 3, seed=1), "u": noise(3, 3, seed=2)}
    expected = by_pytorch(lambda w, u: node(*tree, w, u).sum(), weights, ["w", "u"])
    for options in VARIANTS:
        model = tenon.compile(tenon.grad(program, ["w", "u"]), **options)
        assert_same(model(tree, **weights), expected)


def test_a_second_derivative_through_a_recursion():
    program = module(
        """def powers(x: float64, n: int64) -> List[float64] {
          if n == 0 { [1] } else { map(fn(y) { y * x }, Cons(1, powers(x, n - 1))) }
        }
        export def main(x: float64, n: int64) { reduce(fn(a, b) { a + b }, powers(x, n)) }"""
    )
    second = tenon.grad(tenon.grad(program, "x"), "x", of="d_x")
    # Of x + x^2 + x^3 + x^3.
    assert tenon.compile(second)(2.0, 3) == (22, 29, 26)


def test_the_way_back_takes_linear_time():
    """Were each call run again, this would take 10^10 steps."""
    program = module(
        """def f(x: float64, n: int64) -> float64 { if n == 0 { x } else { f(x, n - 1) + x } }
        export def other(x: float64) { x }
        export def main(x: float64, n: int64) { f(x, n) }"""
    )
    model = tenon.compile(tenon.grad(program, "x", entry="main"))
    assert model["main"](0.5, 150_000) == (75_000.5, 150_001)
    assert model["other"](0.5) == 0.5


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("let y = sqrt(x[1]); if k < 0 { y } else { x[0] * x[1] }", [-1, 4]),
        ("nth(map(fn(y) { log(y) * log(y) }, unstack(x * 0.25)), 0)", [0, 0]),
        ("nth(map(sqrt, unstack(x)), 0)", [0.25, 0]),
        ("both(x, k)[0]", [8, -2]),
    ],
)
def test_a_value_that_is_not_used_adds_no_nan(body, expected):
    program = module(
        """def both(x, k: int64) -> (float64, float64) {
          if k == 0 { (x @ x, x @ sqrt(x)) } else { both(x, k - 1) }
        }"""
        + f"export def main(x: float64[n], k: int64) {{ {body} }}"
    )
    _, gradient = tenon.compile(tenon.grad(program, "x"))(np.array([4.0, -1]), 1)
    assert gradient.tolist() == expected


def test_the_gradient_of_unstacking_is_not_quadratic():
    """Were each row cut from the whole, this would move 10^12 bytes."""
    program = module(
        """export def main(x: float32[n, 64]) {
          sum(fold(fn(h, row) { h + row * row }, zeros(64), unstack(x)))
        }"""
    )
    x = noise(40_000, 64)
    np.testing.assert_array_equal(tenon.compile(tenon.grad(program, "x"))(x)[1], 2 * x)


def test_a_data_input_is_refused_by_name():
    program = module("export def main(xs: List[float32]) { nth(xs, 0) }")
    with pytest.raises(tenon.UnsupportedError, match="input 'xs' has no gradient"):
        tenon.compile(tenon.grad(program, "xs"))


def test_an_operator_with_no_gradient_is_refused_within_a_function():
    program = module(
        """def f(x: float32[2], n: int64) -> float32[2] {
          if n == 0 { x } else { f(scatter(x, arange(2), x, 0, "mul"), n - 1) }
        }
        export def main(x: float32[2], n: int64) { sum(f(x, n)) }"""
    )
    with pytest.raises(
        tenon.UnsupportedError, match=r"line 3, column 36: a scatter has a gradient"
    ):
        tenon.compile(tenon.grad(program, "x"))
