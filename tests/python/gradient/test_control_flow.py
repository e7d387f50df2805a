import numpy as np
import onnx
import pytest
import torch
from support.autograd import arrays, assert_gradients
from support.models import noise

import tenon

EXECUTIONS = pytest.mark.parametrize(
    "options", [{}, {"opt_level": 0, "executor": "vm"}, {"executor": "interpreter"}], ids=str
)


def parsed(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 20]>' + text)


@EXECUTIONS
def test_a_branch_whose_results_differ_in_size(options):
    model = parsed("""g (float[n] x0, float[n] x1) => (float loss) {
        total = ReduceSum<keepdims=0>(x0)
        zero = Constant<value_float=0.0>()
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = a () => (float[?] r) { r = Mul(x0, x1) },
            else_branch = b () => (float[?] r) { e = Exp(x1)  r = Concat<axis=0>(e, x1) }>
        loss = ReduceSumSquare<keepdims=0>(y)
    }""")

    def function(a, b):
        return (a * b if a.sum() > 0 else torch.cat([b.exp(), b])).square().sum()

    samples = arrays(noise(5) + 1, (5,)), arrays(noise(70) - 1, (70,))
    assert_gradients(model, function, *samples, **options)


@EXECUTIONS
def test_a_loop_with_a_branch_a_stacked_output_and_a_condition(options):
    model = parsed("""g (float[4] x0, float[4, 4] x1, int64 x2) => (float loss) {
        yes = Constant<value=bool {1}>()
        h, all = Loop(x2, yes, x0) <body = step (int64 i, bool go, float[4] s)
                => (bool more, float[4] next, float[4] each) {
            two = Constant<value_int=2>()
            one = Constant<value_int=1>()
            rest = Mod(i, two)
            odd = Equal(rest, one)
            p = MatMul(s, x1)
            next = If(odd) <
                then_branch = a () => (float[4] r) { r = Tanh(p) },
                else_branch = b () => (float[4] r) { r = Add(p, x0) }>
            each = Sin(next)
            five = Constant<value_int=5>()
            more = Less(i, five)
        }>
        a = ReduceSumSquare<keepdims=0>(all)
        b = ReduceSum<keepdims=0>(h)
        loss = Add(a, b)
    }""")

    def function(x, w, count):
        h, loss = x, 0
        for i in range(min(count, 6)):
            h = (h @ w).tanh() if i % 2 else h @ w + x
            loss = loss + h.sin().square().sum()
        return loss + h.sum()

    samples = (arrays((4,), (4, 4), np.array(count)) for count in (0, 1, 4, 100))
    assert_gradients(model, function, *samples, **options)


def test_a_loop_whose_state_grows_is_refused():
    model = parsed("""g (float[2] x, int64 n) => (float loss) {
        h = Loop(n, , x) <body = step (int64 i, bool go, float[?] s) => (bool go, float[?] next) {
            t = Tanh(s)
            next = Concat<axis=0>(t, s)
        }>
        loss = ReduceSum<keepdims=0>(h)
    }""")
    with pytest.raises(tenon.UnsupportedError, match=r"Loop.*same in every iteration"):
        tenon.compile(tenon.grad(model, "x"))
