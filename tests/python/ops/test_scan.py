import numpy as np
import pytest
from support.cases import Case, Fixed, each, floats
from support.models import Net, ints, noise
from support.oracle import assert_agrees, kernel_calls

import tenon

X = noise(3, 19, 5)
EXTREMES = floats(-np.inf, -np.inf, -1e30, 1000, 1000, np.inf, np.inf, 1, np.nan, 1)


def running_log_sum(x, axis):
    with np.errstate(invalid="ignore"):
        return np.logaddexp.accumulate(x.astype(np.float64), axis).astype(x.dtype)


def log_case(x, axis):
    return Case("LogCumSumExp", x, axis=axis, opset=29, expect=running_log_sum(x, axis))


CASES = [
    Case("CumSum", X, np.int32(-2), exclusive=1, reverse=1, opset=11),
    Case(
        "CumSum",
        ints(2**62, 2**62, -5),
        Fixed(np.int64(0)),
        expect=ints(2**62, -(2**63), 2**63 - 5),
    ),
    Case("CumSum", noise(2, 0), Fixed(np.int64(1)), exclusive=1),
    Case(
        "CumProd",
        np.arange(1, 7, dtype=np.uint32).reshape(3, 2),
        Fixed(np.int64(0)),
        exclusive=1,
        opset=26,
        expect=np.array([[1, 1], [1, 2], [3, 8]], np.uint32),
    ),
    log_case(EXTREMES, 0),
    log_case(np.zeros((1, 20_000), np.float32), -1),
]


@each(CASES)
def test_operator(case):
    case.check()


def test_a_running_sum_of_sizes_is_known_at_compile_time():
    net = Net()
    ends = net.CumSum(net.Shape(net.input("x", ["rows", 3])), np.int64(0))
    model = net.model(net.ConstantOfShape(ends))
    assert len(kernel_calls(model)) == 1
    assert_agrees(model, {"x": noise(2, 3)}, {"x": noise(5, 3)})


def test_an_axis_out_of_range_stops_the_run():
    model, feed = Case("CumSum", X, np.int64(3)).build()
    with pytest.raises(tenon.InputError, match="axis 3 is out of range for rank 3"):
        tenon.compile(model).run(feed)
