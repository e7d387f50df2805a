"""Large and dilated windows, reductions down long rows, and sampling across channels."""

import numpy as np
import pytest
from support.cases import Case, each, fixed
from support.models import Net, noise
from support.oracle import assert_agrees, compile_guarded, kernel_calls

BOXES = np.float32([[0, 0, 9, 9], [1.5, 2, 4, 11], [-3, 1, 20, 6]] * 6)


@each(
    [
        Case("Conv", noise(1, 3, 19, 37), noise(3, 1, 15, 13), group=3, pads=[7, 6, 7, 6]),
        Case("Conv", noise(1, 2, 40, 70), noise(2, 1, 5, 5), group=2, pads=[2] * 4),
        Case("Conv", noise(1, 2, 41, 70), noise(2, 1, 3, 3), group=2, pads=[1] * 4, strides=[2, 2]),
        Case("Conv", noise(2, 5, 90), noise(5, 1, 31), group=5, pads=[30, 0]),
        Case("Conv", noise(1, 16, 17, 19), noise(9, 16, 3, 3), dilations=[7, 12], pads=[7, 12] * 2),
        Case("Conv", noise(2, 3, 19, 37), noise(3, 3, 3, 3), noise(3), pads=[1] * 4),
        Case("Conv", noise(1, 17, 9, 70), noise(2, 17, 3, 3), pads=[1] * 4),
        Case("Conv", noise(1, 6, 12, 13), noise(12, 1, 4, 3), group=6),
        Case("Conv", noise(2, 2, 20, 21), noise(24, 2, 3, 3), pads=[1] * 4),
        Case("Gemm", noise(13, 24), noise(70, 24), noise(70), transB=1),
        Case("MaxPool", noise(1, 3, 20, 21), kernel_shape=[13, 9], pads=[6, 4, 6, 4]),
        Case("MaxPool", noise(1, 2, 9, 10, 11), kernel_shape=[5] * 3, pads=[2] * 6),
        Case("MaxPool", noise(1, 2, 30, 31), kernel_shape=[9, 9], strides=[2, 2], ceil_mode=1),
        Case("AveragePool", noise(2, 3, 20, 21), kernel_shape=[7, 7], pads=[3] * 4),
        Case("ReduceSum", noise(1027, 131), fixed(0)),
        Case("ReduceMax", noise(2, 37, 1100), fixed(1)),
        Case("MatMul", noise(1, 70), noise(70, 1030)),
        Case("GridSample", noise(1, 16, 6, 7), noise(1, 9, 8, 2)),
        Case("RoiAlign", noise(1, 17, 12, 10), BOXES, np.zeros(18, np.int64), output_height=3),
    ]
)
def test_windows(case):
    case.check()


def test_a_large_pooling_window_takes_a_pass_for_each_axis():
    net = Net()
    x = net.input("x", [1, 8, 20, 20])
    assert kernel_calls(net.model(net.MaxPool(x, kernel_shape=[9, 9]))) == ["window"] * 2
    assert kernel_calls(net.model(net.MaxPool(x, kernel_shape=[3, 3]))) == ["window"]


@pytest.mark.parametrize("size", [15, "n"])
def test_a_dilated_convolution_that_skips_padding_still_multiplies_it_by_an_infinity(size):
    weights = noise(8, 16, 3, 3)
    for corner in (1, np.inf):
        weights[0, 0, 0, 0] = corner
        net = Net()
        x = net.input("x", [1, 16, size, size])
        model = net.model(net.Conv(x, weights, dilations=[12, 12], pads=[12] * 4))
        inputs = {"x": noise(1, 16, 15, 15)}
        if corner == 1:
            assert_agrees(model, inputs)
        else:
            (found,) = compile_guarded(model).run(inputs)
            assert np.isnan(found[0, 0, :12]).all()
            assert np.isfinite(found[0, 1:]).all()
