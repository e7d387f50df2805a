import math

import numpy as np
import pytest
from support.cases import INTEGERS, Case, each, floats
from support.models import Net, ints, noise
from support.oracle import assert_same

import tenon

X, ROW, COLUMN = 4 * noise(3, 19), 4 * noise(19), 4 * noise(3, 1)
WHOLE, WHOLE_ROW = (5 * X).astype(np.int32), (2 * ROW).astype(np.int32) | 1
DOUBLE = noise(3, 19, dtype=np.float64)
ODD = np.tile(floats(np.nan, -1, np.inf, 2, -np.inf), 4)
HALF = X.astype(np.float16)
LOW, HIGH = np.float32(-0.5), np.float32(1.5)

UNARY = """Abs Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu Neg
Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Tanh Atan Sinh Cosh Asinh Softsign Mish
ThresholdedRelu"""
COMPARISONS = ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]

CASES = [
    *(Case(op, X) for op in UNARY.split()),
    *(Case(op, abs(X)) for op in ("Log", "Sqrt")),
    *(Case(op, COLUMN, ROW) for op in ("Add", "Sub", "Mul", "Div")),
    *(Case(op, X, ROW, COLUMN) for op in ("Max", "Min", "Sum", "Mean")),
    *(Case(op, X.round(), ROW.round()) for op in COMPARISONS),
    *(Case(op, ODD, ODD[::-1]) for op in COMPARISONS),
    *(Case(op, X > 0, ROW > 0) for op in ("And", "Or", "Xor", "Equal")),
    *(Case(op, WHOLE, WHOLE_ROW) for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod")),
    Case("Not", X > 0),
    Case("BitwiseNot", WHOLE),
    Case("IsNaN", ODD),
    Case("Round", floats(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 1e10)),
    Case("Gelu", X, approximate="tanh"),
    Case("Elu", X, alpha=0.3),
    Case("Selu", X, alpha=2.0, gamma=3.0),
    Case("LeakyRelu", X, alpha=1.5),
    Case("HardSigmoid", X, alpha=0.4, beta=0.1),
    Case("Sigmoid", floats(-200, -90, 0, 90, 200)),
    Case("Softplus", floats(-200, -20, 0, 20, 200)),
    Case("PRelu", X, ROW),
    Case("Mod", X, ROW, fmod=1),
    Case("Mod", WHOLE, WHOLE_ROW, fmod=1),
    Case("Pow", abs(X), ROW / 4),
    *(Case("Pow", X, np.float32(exponent)) for exponent in (0, 1, 2, 3, -1, 0.5)),
    Case("Pow", X[0, :3], ints(2, 3, -1)),
    Case("Pow", ints(2, -3, 7, 0), ints(10, 3, 0, 0)),
    Case("Where", X > 0, ROW, COLUMN),
    Case("Clip", X, LOW, HIGH),
    Case("Clip", X, "", HIGH),
    Case("Clip", X, HIGH, LOW),
    Case("Clip", X, min=-0.5, max=1.5, opset=7),
    Case("Clip", WHOLE, np.int32(-2), np.int32(3)),
    *(Case(op, X / 4) for op in ("Tan", "Asin", "Acos", "Atanh")),
    Case("Acosh", abs(X) + 1),
    Case("Expm1", DOUBLE / 1e9, opset=29, expect=np.expm1(DOUBLE / 1e9)),
    Case("Log1p", abs(X), opset=29, expect=np.log1p(abs(X))),
    Case("IsInf", ODD, detect_negative=0),
    Case("IsInf", ODD.astype(np.float16), expect=np.isinf(ODD)),
    Case("Celu", X, alpha=2.0),
    Case("Shrink", X, lambd=1.5, bias=0.25),
    Case("Shrink", ints(2**62 + 1, 1, -9), lambd=1.5, bias=2.0, expect=ints(2**62 - 1, 0, -7)),
    Case("Swish", X, alpha=2.0, opset=24, expect=X / (1 + np.exp(-2 * X))),
    Case("SwiGLU", X, -X, opset=28, expect=-X * X / (1 + np.exp(-X))),
    Case("GeGLU", floats(-9, 0, 9), floats(1, 2, 3), opset=29, expect=floats(0, 0, 27)),
    Case(
        "BitShift",
        ints(-8, -8, 8, 8),
        ints(1, 64, -1, 3),
        direction="RIGHT",
        opset=28,
        expect=ints(-4, -1, 0, 1),
    ),
    Case(
        "BitShift",
        ints(-8, 3, 1),
        ints(1, 64, 63),
        direction="LEFT",
        opset=28,
        expect=ints(-16, 0, -(2**63)),
    ),
    Case("Mod", X, ROW, opset=28, expect=X % ROW),
    Case("Add", HALF, HALF[0], expect=HALF + HALF[0]),
    Case("Where", X > 0, HALF, HALF[0], expect=np.where(X > 0, HALF, HALF[0])),
    Case("Pow", X, np.float16(2), expect=X * X),
    Case("Add", np.float32(1), np.float32(2)),
    Case("Add", noise(0, 19), ROW),
    Case("Relu", noise(3, 0)),
    Case("Div", DOUBLE, DOUBLE[0]),
    Case("Exp", DOUBLE, expect=np.exp(DOUBLE)),
    Case("Log", DOUBLE + 1, expect=np.log(DOUBLE + 1)),
    Case("Tanh", DOUBLE, expect=np.tanh(DOUBLE)),
    Case("Sin", DOUBLE, expect=np.sin(DOUBLE)),
    Case("Erf", DOUBLE, expect=np.vectorize(math.erf)(DOUBLE)),
    Case("Relu", ODD, expect=np.maximum(ODD, 0)),
    Case("Max", ODD, ODD[::-1], expect=np.maximum(ODD, ODD[::-1])),
    Case("Min", ODD, ODD[::-1], expect=np.minimum(ODD, ODD[::-1])),
    Case("Clip", ODD, LOW, HIGH, expect=np.clip(ODD, LOW, HIGH)),
    Case("Mul", ODD, np.float32(0), expect=floats(*[np.nan, 0, np.nan, 0, np.nan] * 4)),
]

EXECUTORS = ["aot", "interpreter"]


@each(CASES)
def test_operator(case):
    case.check()


def run_binary(ops, x, y, **options):
    net = Net()
    operands = net.input("x", ["n"], x.dtype), net.input("y", ["n"], y.dtype)
    model = net.model(*(net.node(op, *operands) for op in ops))
    return tenon.compile(model, **options).run({"x": x, "y": y})


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_and_compare_as_in_numpy(dtype, executor):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.min + 1, 0, 1, 7, limits.max - 1, limits.max], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(values, values[values != 0]))
    quotients = [
        abs(int(a)) // abs(int(b)) * (1 if (a < 0) == (b < 0) else -1)
        for a, b in zip(x, y, strict=True)
    ]
    expected = {
        "Add": x + y,
        "Sub": x - y,
        "Mul": x * y,
        "Div": np.array(quotients, dtype),
        "Mod": x % y,
        "Max": np.maximum(x, y),
        "Min": np.minimum(x, y),
        "Less": x < y,
        "BitwiseXor": x ^ y,
    }
    assert_same(run_binary(expected, x, y, executor=executor), list(expected.values()))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_division_overflows_without_a_trap_and_executors_agree(dtype):
    x = np.tile(np.array([5, 0, np.iinfo(dtype).min, 9], dtype), 9)
    y = np.tile(ints(-1, 3, -1, 2).astype(dtype), 9)
    compiled, interpreted = (run_binary(["Div", "Mod"], x, y, executor=e) for e in EXECUTORS)
    assert_same(compiled, interpreted)
    assert (compiled[0][3], compiled[1][3]) == (4, 1)
    Case("Div", x, y, expect=compiled[0]).check()
