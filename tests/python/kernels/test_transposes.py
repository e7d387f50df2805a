"""Maps that read along one axis and write along another, and loads that are nearly contiguous."""

import numpy as np
import pytest
from support.cases import Case, each, fixed
from support.models import Net, ints, noise
from support.oracle import assert_agrees, kernel_calls, listing


def data(shape, dtype):
    return (100 * noise(*shape)).astype(dtype) if dtype != np.bool_ else noise(*shape) > 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8, np.bool_])
@pytest.mark.parametrize("target", ["host", "x86-64-v2"])
def test_a_matrix_of_any_size_is_transposed_in_tiles(dtype, target):
    net = Net()
    model = net.model(net.Transpose(net.input("x", ["rows", "columns"], dtype)))
    assert "transpose(" in listing(model, "loops", target)
    sizes = [(0, 5), (1, 40), (3, 300), (40, 3), (16, 16), (33, 129), (35, 131), (257, 17)]
    assert_agrees(model, *({"x": data(size, dtype)} for size in sizes), target=target)


def test_sixteen_lanes_are_transposed_too():
    net = Net()
    model = net.model(net.Transpose(net.input("x", [64, 48])))
    assert "lanes(16)" in listing(model, "loops", "x86-64-v4")
    assert "zmm" in listing(model, "asm", "x86-64-v4")


@pytest.mark.parametrize("size", [24, 130, "n"])
def test_only_the_transposed_part_of_a_map_passes_through_the_tile(size):
    net = Net()
    x, y = net.input("x", [size, size]), net.input("y", [size, size])
    mirrored = net.Tanh(net.Transpose(net.Pad(net.Slice(y, ints(2), ints(999)), ints(1, 0, 1, 0))))
    model = net.model(net.Mul(net.Add(x, net.Transpose(x)), mirrored))
    side = 37 if size == "n" else size
    assert_agrees(model, {"x": noise(side, side), "y": noise(side, side, seed=1)})


def test_a_convolution_with_few_terms_keeps_the_order_of_its_output():
    net = Net()
    model = net.model(net.Relu(net.Conv(net.input("x", [2, 1, 1500]), noise(40, 1, 10), noise(40))))
    assert "transpose(" not in listing(model, "loops")
    assert kernel_calls(model).count("contraction") == 1
    assert_agrees(model, {"x": noise(2, 1, 1500)})


@each(
    [
        Case("Transpose", noise(2, 19, 9, 21), perm=[0, 2, 3, 1]),
        Case("Transpose", noise(2, 9, 21, 19), perm=[0, 3, 1, 2]),
        Case("Transpose", noise(37, 5, 16), perm=[1, 0, 2]),
        Case("Transpose", noise(7, 23, 3), perm=[2, 0, 1]),
        *(
            Case("Slice", noise(3, 203), fixed(first), fixed(end), fixed(1), fixed(step))
            for first, end, step in [(1, 999, 2), (0, 999, 3), (2, 999, 4), (-1, -999, -1)]
        ),
        *(
            Case("Pad", noise(5, 43), fixed(1, 11, 2, 9), mode=mode)
            for mode in ("reflect", "edge", "wrap")
        ),
        Case("Resize", noise(1, 2, 5, 29), "", np.float32([1, 1, 2, 2]), symbolic=False),
        Case("ConvTranspose", noise(1, 8, 18, 17), noise(8, 12, 2, 2), strides=[2, 2]),
        Case("Gemm", noise(5, 24), noise(600, 24), transB=1),
        Case("Gemm", noise(40, 70), noise(40, 100), transA=1),
    ]
)
def test_irregular_reads(case):
    case.check()
