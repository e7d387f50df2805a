import itertools

import numpy as np
import pytest
from onnx import TensorProto
from support.low_precision import (
    INTEGER_TARGETS,
    MICROSOFT,
    assert_right,
    codes,
    exact,
    stage,
)
from support.models import Net, noise
from support.oracle import assert_same, compile_guarded
from support.systems import Linux, drive

F, U8, S8 = np.float32, np.uint8, np.int8
SIGNS = list(itertools.product([U8, S8], repeat=2))
each_target = pytest.mark.parametrize("target", INTEGER_TARGETS)


def both_signs(net, shape):
    return {dtype: net.input(dtype.__name__, shape, dtype) for dtype in (U8, S8)}


def of_both_signs(*shape):
    return {dtype.__name__: codes(dtype, *shape) for dtype in (U8, S8)}


def product(rows, weights, *zeros):
    net = Net()
    return net.model(net.MatMulInteger(net.input("x", [rows, len(weights)], U8), weights, *zeros))


@each_target
def test_every_pair_of_signs(target):
    net = Net()
    x = both_signs(net, [7, 37])
    outputs = [
        net.MatMulInteger(x[left], codes(right, 37, 19), codes(left), codes(right, 19))
        for left, right in SIGNS
    ]
    assert_right(net.model(*outputs), of_both_signs(7, 37), target=target)


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"executor": "interpreter"}], ids=str)
def test_every_kind_of_constant_zero_point(options):
    net = Net()
    x, w = both_signs(net, [5, 22]), codes(S8, 22, 9)
    outputs = [
        net.MatMulInteger(x[S8], w),
        net.MatMulInteger(x[U8], w, U8(255)),
        net.MatMulInteger(x[S8], w, "", S8(-128)),
        net.MatMulInteger(x[U8], w.view(U8), U8(128), U8(128)),
        net.MatMulInteger(x[U8], w, codes(U8, 5), codes(S8, 9)),
    ]
    assert_right(net.model(*outputs), of_both_signs(5, 22), **options)


@pytest.mark.parametrize(("left", "right"), SIGNS)
def test_zero_points_and_weights_that_come_at_run_time(left, right):
    net = Net()
    x, w = net.input("x", [6, 21], left), net.input("w", [21, 11], right)
    one, columns = net.input("one", [], left), net.input("columns", [11], right)
    outputs = [
        net.MatMulInteger(x, w, net.input("rows", [6], left), columns),
        net.MatMulInteger(x, codes(right, 21, 11), one, columns),
    ]
    inputs = {"x": codes(left, 6, 21), "w": codes(right, 21, 11, seed=1), "one": codes(left)}
    inputs |= {"rows": codes(left, 6), "columns": codes(right, 11)}
    assert_right(net.model(*outputs), inputs)


@each_target
def test_every_size_may_be_symbolic(target):
    net = Net()
    x, w = net.input("x", [2, "m", "k"], U8), net.input("w", [2, "k", "n"], S8)
    model = net.model(net.MatMulInteger(x, w, U8(3), S8(-5)))
    sizes = [(0, 4, 3), (3, 0, 2), (2, 5, 0), (1, 1, 1), (1, 35, 70), (5, 2, 17), (13, 67, 33)]
    samples = ({"x": codes(U8, 2, m, k), "w": codes(S8, 2, k, n)} for m, k, n in sizes)
    assert_right(model, *samples, target=target)


@pytest.mark.parametrize("limit", [64, 128])
@pytest.mark.parametrize(("depth", "columns"), [(1, 5), (2, 1), (3, 33), (130, 101)])
def test_every_count_of_rows(depth, columns, limit):
    model = product("rows", codes(S8, depth, columns, limit=limit), U8(7))
    assert_right(model, *({"x": codes(U8, rows, depth)} for rows in [*range(15), 257]))


def test_factors_that_are_vectors_transposed_or_broadcast():
    net = Net()
    x = net.input("x", [3, 10, 18], U8)
    outputs = [
        net.MatMulInteger(x, codes(S8, 18)),
        net.MatMulInteger(codes(S8, 7, 10), x, S8(4), U8(9)),
        net.MatMulInteger(x, codes(S8, 2, 1, 18, 5), U8(200)),
        net.MatMulInteger(net.Transpose(x, perm=[0, 2, 1]), codes(S8, 10, 9), U8(1)),
        net.MatMulInteger(x, net.Transpose(x, perm=[0, 2, 1]), U8(100), U8(100)),
    ]
    assert_right(net.model(*outputs), {"x": codes(U8, 3, 10, 18)})


@pytest.mark.parametrize(
    ("depth", "columns", "limit", "threads"),
    [(1101, 1003, 128, 1), (1101, 1003, 64, 2), (30001, 41, 128, 2)],
)
def test_large_weights_with_many_rows(depth, columns, limit, threads):
    model = product("rows", codes(S8, depth, columns, limit=limit), U8(77))
    assert_right(model, *({"x": codes(U8, rows, depth)} for rows in (1, 131)), threads=threads)


@each_target
def test_sums_never_saturate(target):
    """Two products of 255 and 64 fit 16 bits, and two of 255 and 65 do not."""
    net = Net()
    x = both_signs(net, [3, 1026])
    pairs = [(127, -128), (64, -64), (65, 0), (0, -65)]
    outputs = [net.MatMulInteger(x[U8], np.tile(S8(pair), (1026, 8))) for pair in pairs]
    outputs += [net.MatMulInteger(x[S8], np.tile(S8(pair), (1026, 8))) for pair in pairs[:2]]
    inputs = {
        "uint8": np.tile(U8([[255], [0], [128]]), 1026),
        "int8": np.tile(S8([[127], [-128], [-1]]), 1026),
    }
    assert_right(net.model(*outputs), inputs, target=target)


@pytest.mark.parametrize("target", ["host", "aarch64+i8mm"])
def test_zero_points_may_take_factors_beyond_8_bits(target):
    net = Net()
    x = net.input("x", [2, 500], U8)
    outputs = [
        net.MatMulInteger(x, np.full((500, 9), 127, S8), U8(0), S8(-128)),
        net.MatMulInteger(x, np.full((500, 9), 64, S8), U8(255), S8(-1)),
        net.MatMulInteger(x, np.full((500, 9), 0, U8), U8(255), U8(255)),
    ]
    assert_right(net.model(*outputs), {"x": np.tile(U8([[255], [0]]), 500)}, target=target)


@pytest.mark.parametrize("limit", [64, 128])
def test_an_odd_depth_reads_nothing_past_the_input(limit):
    model = product("rows", codes(S8, 33, 20, limit=limit))
    samples = [{"x": codes(U8, rows, 33)} for rows in (1, 6)]
    for inputs, found in zip(samples, drive(compile_guarded(model), samples, Linux()), strict=True):
        assert_same(found, exact(model, inputs))


@each_target
def test_products_of_16_and_32_bits_wrap(target):
    net = Net()
    x, w = net.input("x", [5, 35], np.int16), codes(np.int16, 35, 17)
    w[:, 0] = -32768
    wide = net.Cast(x, to=TensorProto.INT32)
    outputs = [
        net.MatMul(wide, net.Cast(w, to=TensorProto.INT32)),
        net.MatMul(wide, np.full((35, 9), 32768, np.int32)),
        net.MatMul(net.input("y", [5, 35], np.int32), codes(np.int32, 35, 17)),
    ]
    inputs = {"x": codes(np.int16, 5, 35), "y": codes(np.int32, 5, 35)}
    inputs["x"][0] = -32768
    assert_right(net.model(*outputs), inputs, target=target)


@pytest.mark.parametrize("opt_level", [0, 2])
def test_matmul_integer_16(opt_level):
    net = Net()
    x = net.input("x", ["rows", 35], np.int16)
    factors = [codes(np.int16, 35, 17), net.input("w", [35, 9], np.int16)]
    model = net.model(*(net.MatMulInteger16(x, w, domain=MICROSOFT) for w in factors))
    samples = ({"x": codes(np.int16, n, 35), "w": codes(np.int16, 35, 9)} for n in (0, 1, 9))
    assert_right(model, *samples, opt_level=opt_level)


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"target": "aarch64+i8mm"}], ids=str)
def test_qlinear_matmul(options):
    net = Net()
    x, scales = both_signs(net, [2, 9, 45]), (noise(21) + 2) / 100
    outputs = [
        net.QLinearMatMul(
            *(x[left], F(0.02), codes(left), codes(right, 45, 21), scales, codes(right, 21)),
            *(F(0.9), left(100)),
        )
        for left, right in [(U8, S8), (S8, U8)]
    ]
    assert_right(net.model(*outputs), of_both_signs(2, 9, 45), **options)


def test_qlinear_matmul_with_everything_at_run_time():
    operands = [codes(U8, 9, 45), F(0.02), U8(120), codes(U8, 45, 21), F(0.01), U8(131)]
    inputs = {f"x{i}": np.asarray(x) for i, x in enumerate([*operands, F(0.17), U8(99)])}
    net = Net()
    names = [net.input(name, x.shape, x.dtype) for name, x in inputs.items()]
    assert_right(net.model(net.QLinearMatMul(*names)), inputs)


# The shape of the filters, for 12 channels, and the attributes.
WINDOWS = {
    "pointwise": ((19, 12, 1, 1), {}),
    "padded": ((19, 12, 3, 3), {"pads": [1, 1, 1, 1]}),
    "strided": ((8, 12, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 3]}),
    "dilated": ((8, 12, 3, 3), {"pads": [2, 3, 2, 1], "dilations": [2, 3]}),
    "grouped": ((20, 3, 3, 3), {"pads": [1, 1, 1, 1], "group": 4}),
    "depthwise": ((12, 1, 3, 3), {"pads": [1, 1, 1, 1], "group": 12}),
    "multiplied": ((24, 1, 5, 5), {"pads": [2, 2, 2, 2], "group": 12, "strides": [2, 2]}),
}


@pytest.mark.parametrize("opt_level", [0, 2])
@pytest.mark.parametrize("name", WINDOWS)
def test_a_convolution_pads_with_its_zero_point(name, opt_level):
    shape, window = WINDOWS[name]
    net = Net()
    x = net.input("x", [2, 12, 9, 10], U8)
    y = net.ConvInteger(x, codes(S8, *shape), U8(201), codes(S8, shape[0]), **window)
    assert_right(net.model(y), {"x": codes(U8, 2, 12, 9, 10)}, opt_level=opt_level)


@each_target
def test_convolutions_of_every_pair_of_signs(target):
    net = Net()
    x, outputs = both_signs(net, [1, 12, 7, 6]), []
    names = ["padded", "grouped", "depthwise", "strided"]
    for (left, right), name in zip(SIGNS, names, strict=True):
        shape, window = WINDOWS[name]
        outputs.append(net.ConvInteger(x[left], codes(right, *shape), left(99), right(3), **window))
    assert_right(net.model(*outputs), of_both_signs(1, 12, 7, 6), target=target)


@pytest.mark.parametrize(("channels", "limit"), [(3, 128), (3, 64), (33, 128), (32, 64)])
def test_a_convolution_of_symbolic_size(channels, limit):
    net = Net()
    x, w = net.input("x", ["n", channels, "h", "w"], U8), codes(S8, 17, channels, 3, 3, limit=limit)
    model = net.model(net.ConvInteger(x, w, net.input("zero", [], U8), pads=[1] * 4))
    sizes = [(0, 3, 3), (1, 1, 1), (2, 5, 14), (1, 23, 19)]
    samples = ({"x": codes(U8, n, channels, h, w), "zero": codes(U8, seed=h)} for n, h, w in sizes)
    assert_right(model, *samples, threads=2)


@pytest.mark.parametrize("size", [(20,), (6, 7), (4, 3, 5)], ids=str)
def test_a_convolution_of_any_rank_whose_weights_come_at_run_time(size):
    inputs = {"x": codes(S8, 1, 5, *size), "w": codes(U8, 9, 5, *[3] * len(size))}
    inputs |= {"x_zero": codes(S8), "w_zero": codes(U8, 9)}
    net = Net()
    names = [net.input(name, x.shape, x.dtype) for name, x in inputs.items()]
    assert_right(net.model(net.ConvInteger(*names, pads=[1, 1] * len(size))), inputs)


def test_a_deep_convolution_never_saturates():
    net = Net()
    x = net.input("x", [1, 1024, 6, 6], U8)
    filters = [np.tile(S8([n, -n]).reshape(2, 1, 1, 1), (60, 1024, 3, 3)) for n in (64, 127)]
    model = net.model(*(net.ConvInteger(x, w, U8(1), pads=[1] * 4) for w in filters))
    assert_right(model, {"x": np.full((1, 1024, 6, 6), 255, U8)}, threads=2)


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"target": "aarch64+i8mm"}], ids=str)
def test_qlinear_conv(options):
    net = Net()
    x, outputs = both_signs(net, [1, 12, 8, 9]), []
    for dtype, name, scale in [(U8, "padded", 0.9), (S8, "depthwise", 0.3)]:
        shape, window = WINDOWS[name]
        filters = codes(S8, *shape), (noise(shape[0]) + 2) / 100, np.zeros(shape[0], S8)
        rest = F(scale), dtype(60), codes(np.int32, shape[0], limit=20000)
        outputs.append(net.QLinearConv(x[dtype], F(0.02), dtype(90), *filters, *rest, **window))
    assert_right(net.model(*outputs), of_both_signs(1, 12, 8, 9), **options)


@pytest.mark.parametrize("target", ["host", "x86-64-v2", "aarch64"])
@pytest.mark.parametrize("window", [(3, 3), (1, 3)])
def test_winograds_method_is_exact(target, window):
    w = codes(np.int8, 72, 96, *window)
    w[0], w[1] = 127, -128
    net = Net()
    x = net.input("x", [2, 96, 13, "width"], np.uint8)
    model = net.model(net.ConvInteger(x, w, np.uint8(7), pads=[1, 1, 1, 1]))
    images = codes(np.uint8, 2, 96, 13, 17), np.full((2, 96, 13, 4), 255, np.uint8)
    assert_right(model, *({"x": image} for image in images), target=target)
    assert window != (3, 3) or "winograd" in stage(model, "host", target="x86-64-v3")
